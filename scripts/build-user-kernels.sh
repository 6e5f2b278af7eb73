#!/usr/bin/env bash
# usage: build-user-kernels.sh FOLDER
#
# Compiles examples/kernel and tests/kernel to FOLDER/example-TARGET.ptx and FOLDER/tests-TARGET.ptx, for
# a target of each generation, and the tests also to tests-portable.ptx, without the `nvptx` feature.
# Targets that are named compute_* are compiled by libnvvm, as rust-cuda's are.
# It needs rust-src, and the packages of scripts/requirements.txt.
set -euo pipefail
mkdir -p "$1"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."

# A user sets the target in RUSTFLAGS. Here only the crates that look at it get it, so that `core` is
# compiled once.
build() {
    local crate=$1 output=$2 flags=$3
    shift 3
    RUSTC_BOOTSTRAP=1 CARGO_ENCODED_RUSTFLAGS="" "${CARGO:-cargo}" rustc --quiet --release \
        --manifest-path "$crate/Cargo.toml" --target nvptx64-nvidia-cuda --target-dir "$out/build" \
        -Zbuild-std=core -Zprofile-rustflags \
        --config "profile.release.package.mxcast-kernels.rustflags=[$(printf "'%s'," $flags)]" \
        "$@" -- -Dwarnings $flags "--emit=$output"
}

with_rustc() {
    build "$1" "asm=$out/$2-$3.ptx" "-Ctarget-cpu=$4" "${@:5}"
}

# rust-cuda sets a feature for its target, and for each older one that it includes.
with_libnvvm() {
    local flags="-Aexplicit_builtin_cfgs_in_flags" feature
    for feature in compute_{80,89,90,100} "$3"; do flags+=" --cfg=target_feature=\"$feature\""; done
    build "$1" "llvm-ir=$out/$2-$3.ll" "$flags" "${@:4}"
    python3 scripts/nvvm.py "$3" "$out/$2-$3.ll"
}

with_rustc tests/kernel tests portable sm_75
for target in sm_75 sm_80 sm_90 sm_90a sm_100a; do
    with_rustc examples/kernel example "$target" "$target"
    with_rustc tests/kernel tests "$target" "$target" --features nvptx
done
for target in compute_100 compute_120f; do
    with_libnvvm examples/kernel example "$target"
    with_libnvvm tests/kernel tests "$target" --features nvptx
done
