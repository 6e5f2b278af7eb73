#!/usr/bin/env bash
# usage: build-user-kernels.sh FOLDER
#
# Compiles examples/kernel and tests/kernel to FOLDER/example-TARGET.ptx and FOLDER/tests-TARGET.ptx, for
# a target of each generation, and the tests also to tests-portable.ptx, without the `nvptx` feature.
# It needs rust-src.
set -euo pipefail
mkdir -p "$1"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."

# A user sets the target in RUSTFLAGS. Here only the crates that look at it get it, so that `core` is
# compiled once.
build() {
    local crate=$1 name=$2 target=$3
    shift 3
    RUSTC_BOOTSTRAP=1 CARGO_ENCODED_RUSTFLAGS="" "${CARGO:-cargo}" rustc --quiet --release \
        --manifest-path "$crate/Cargo.toml" --target nvptx64-nvidia-cuda --target-dir "$out/build" \
        -Zbuild-std=core -Zprofile-rustflags \
        --config "profile.release.package.mxcast-kernels.rustflags=['-Ctarget-cpu=$target']" \
        "$@" -- -Dwarnings "-Ctarget-cpu=$target" "--emit=asm=$out/$name.ptx"
}

build tests/kernel tests-portable sm_75
for target in ${TARGETS:-sm_75 sm_80 sm_90 sm_90a sm_100a}; do
    build examples/kernel "example-$target" "$target"
    build tests/kernel "tests-$target" "$target" --features nvptx
done
