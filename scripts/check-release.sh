#!/usr/bin/env bash
# Installs the last commit in each way that a user can, outside the checkout and with no CUDA, and
# runs the main job. Then checks it against the last release. Builds are not optimized, to save time.
#
# usage: check-release.sh [PART...]    (default: all of them)
set -euo pipefail
parts=(minimum_rust other_targets git_crate checkpoint_crate gpu_crate cuda_crate packages git_cli git_cli_cuda wheel git_pip
    candle released_rust released_python released_files oldest_pytorch every_module old_ptxas)
last_release=982b1ca
checkout=$(cd "$(dirname "$0")/.." && pwd)
url=file://$checkout
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet "$url" "$scratch/clone"

unset CUDA_LIBRARY_PATH DOCS_RS
export CARGO_TARGET_DIR=$checkout/target/release-check CARGO_TERM_QUIET=true CARGO_INCREMENTAL=0
export CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=0
export MATURIN_PEP517_ARGS="--profile dev" PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$scratch/clone/Cargo.toml")

# The first block of this language on a page of the manual.
example() {
    awk -v fence="^\`\`\`$1" 'on && /^```/ { exit } on; $0 ~ fence { on = 1 }' "$scratch/clone/$2"
}

# Makes a crate here, of a page's example and these `cargo add` arguments.
new_crate() {
    cargo init --vcs none --name user
    example rust "$1" >src/main.rs
    cargo add "${@:2}"
}

# A CUDA folder whose driver is the simulator.
cuda_folder() {
    (cd "$scratch/clone" && cargo build --locked -p mxcast-sim-library)
    mkdir -p cuda/lib64
    cp "$CARGO_TARGET_DIR/debug/libmxcast_sim_library.so" cuda/lib64/libcuda.so
    ln -s libcuda.so cuda/lib64/libcuda.so.1
}

cli_job() {
    local input=$scratch/clone/tests/golden/blocks/nvfp4.safetensors
    bin/mxcast quantize "$input" "$1.safetensors" --scheme mxfp4 --include '*.input' --device "$1"
    bin/mxcast dequantize "$1.safetensors" "$1-back.safetensors" --device "$1"
    bin/mxcast compare "$input" "$1-back.safetensors" | grep pooled
    bin/mxcast verify --only mxfp4/even --device cpu
}

python_job() {
    python3 -m venv venv
    venv/bin/pip install numpy "$1"
    example python README.md | grep '' | venv/bin/python -
}

# Every other part is then a test of it.
minimum_rust() {
    local stated
    stated=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$scratch/clone/Cargo.toml")
    rustc --version | grep "^rustc $stated\." || {
        echo "run this with Rust $stated, the stated minimum: set RUSTUP_TOOLCHAIN=$stated" >&2
        return 1
    }
}

other_targets() {
    cd "$scratch/clone"
    rustup target add aarch64-unknown-linux-gnu thumbv7em-none-eabihf
    cargo build --locked -p mxcast --no-default-features --target aarch64-unknown-linux-gnu
    cargo build --locked -p mxcast-kernels --target thumbv7em-none-eabihf
    cargo build --locked -p mxcast-kernels --all-features --target thumbv7em-none-eabihf
}

git_crate() {
    new_crate README.md mxcast --git "$url"
    cargo run
}

checkpoint_crate() {
    new_crate checkpoint/README.md mxcast mxcast-checkpoint --git "$url"
    cp "$scratch/clone/cli/tests/fixtures/models/fused_pair" --recursive model
    cargo run
}

gpu_crate() {
    new_crate docs/gpu.md mxcast --git "$url" --features gpu
    cuda_folder
    LD_LIBRARY_PATH=$PWD/cuda/lib64 cargo run
}

cuda_crate() {
    new_crate docs/gpu.md mxcast --git "$url" --features cuda
    cuda_folder
    CUDA_LIBRARY_PATH=$PWD/cuda LD_LIBRARY_PATH=$PWD/cuda/lib64 cargo run
}

packages() {
    local crates=(mxcast-kernels mxcast-driver mxcast mxcast-checkpoint mxcast-cli) crate patches=()
    (cd "$scratch/clone" && cargo package --locked --no-verify "${crates[@]/#/--package=}")
    for crate in "${crates[@]}"; do
        # crates.io takes 10 MB.
        (($(stat -c %s "$CARGO_TARGET_DIR/package/$crate-$version.crate") < 10000000))
        tar --extract --touch --file "$CARGO_TARGET_DIR/package/$crate-$version.crate"
        test -s "$crate-$version/LICENSE-MIT"
        patches+=(--config "patch.crates-io.$crate.path='$PWD/$crate-$version'")
    done
    cargo install --debug --root . --path "mxcast-cli-$version" --features cuda "${patches[@]:0:8}"
    cli_job cpu
}

git_cli() {
    cargo install --debug --root . --locked --git "$url" mxcast-cli
    cli_job cpu
}

git_cli_cuda() {
    cargo install --debug --root . --locked --git "$url" mxcast-cli --features cuda
    cli_job cpu
    cuda_folder
    LD_LIBRARY_PATH=$PWD/cuda/lib64 cli_job cuda
    cmp cpu.safetensors cuda.safetensors
}

wheel() {
    python3 -m venv builder
    builder/bin/pip wheel "$scratch/clone/python"
    python_job mxcast-*-abi3-*.whl
}

git_pip() {
    python_job "git+$url#subdirectory=python"
}

candle() {
    local mode
    cargo install --debug --root . --locked --git "$url" mxcast-cli
    bin/mxcast quantize HuggingFaceTB/SmolLM2-135M-Instruct smol-nvfp4 --scheme nvfp4
    cargo clippy --manifest-path "$scratch/clone/examples/candle/Cargo.toml" -- -D warnings
    for mode in "" --decoded; do
        echo "What is the capital of France?" |
            cargo run --manifest-path "$scratch/clone/examples/candle/Cargo.toml" -- smol-nvfp4 --tokens 10 $mode |
            grep Paris
    done
}

# A clone of the last release, here.
released() {
    git clone --quiet --no-checkout "$url" released
    git -C released checkout --quiet "$last_release"
}

# The examples of the last release's manual, and its example programs, on today's crates.
released_rust() {
    local page
    released
    cargo init --vcs none --lib --name user
    cargo add mxcast mxcast-checkpoint mxcast-driver mxcast-kernels --git "$url" \
        --features mxcast/cuda,mxcast/cudarc,mxcast/verify
    cargo add rand@"$(sed -n 's/^rand = .*version = "\([0-9.]*\)".*/\1/p' released/Cargo.toml)"
    cargo add cudarc@0.19 --no-default-features --features std,driver,dynamic-loading,cuda-12000
    for page in $(grep --files-with-matches '^```rust' released/{,docs/,checkpoint/}*.md); do
        echo "#![doc = include_str!(\"../$page\")]"
    done >src/lib.rs
    mkdir examples
    cp released/{,checkpoint/}examples/*.rs examples
    DOCS_RS=1 cargo test
}

# The release's own test runs the examples of its manual, after the steps of the changelog.
released_python() {
    released
    sed --in-place -E 's/(Quantized\(|scheme == )"nvfp4"/\1"nvfp4_torchao"/' released/docs/*.md
    python3 -m venv venv
    venv/bin/pip install "$scratch/clone/python" --requirement released/python/tests/requirements.txt
    JAX_PLATFORMS=cpu venv/bin/python -m pytest --quiet released/python/tests/test_package.py -k manual
    # The release wrote these tests' calibration file, and their file of `torch.save`'s.
    venv/bin/python -m pytest --quiet "$scratch/clone/python/tests/pytorch/test_released.py"
}

# Today's command decodes each kind of file that the release's writes to the values that the release finds.
released_files() {
    local fixtures=$scratch/clone/cli/tests/fixtures input scheme
    released
    # In one build folder, Cargo would take the release's crates for today's.
    DOCS_RS=1 cargo install --debug --root old --locked --path released/cli --target-dir "$CARGO_TARGET_DIR/released"
    cargo install --debug --root new --locked --git "$url" mxcast-cli
    for input in gguf/plain.safetensors gguf/plain.gguf models/fused_pair models/stacked_experts; do
        for scheme in nvfp4 mxfp4 fp8_row; do
            [[ $input == *.gguf && $scheme == fp8_row ]] && continue
            old/bin/mxcast quantize "$fixtures/$input" packed --scheme $scheme >/dev/null
            old/bin/mxcast dequantize packed theirs --dtype f32 >/dev/null
            new/bin/mxcast dequantize packed ours --dtype f32 >/dev/null
            new/bin/mxcast compare theirs ours --json | python3 -c '
import json, sys
report = json.load(sys.stdin)
assert report["identical"] and not any(report[key] for key in report if key not in ("identical", "pooled")), report'
            rm --recursive packed theirs ours
        done
    done
}

# The least versions that the package asks for.
oldest_pytorch() {
    python3 -m venv venv
    venv/bin/pip install "$scratch/clone/python[torch]" pytest \
        $(grep --only-matching -E '(torch|transformers)>=[0-9.]+' "$scratch/clone/python/pyproject.toml" | tr '>' =)
    cp --recursive "$scratch/clone/python/tests/pytorch" tests
    venv/bin/python -m pytest --quiet tests --ignore tests/test_torchao.py --ignore tests/test_fine_tuning.py
}

# Runs scripts/check_ptx.py on the modules that match, and shows only those that fail.
assemble() {
    unset CARGO_PROFILE_DEV_OPT_LEVEL
    python3 -m venv venv
    venv/bin/pip install --requirement "$scratch/clone/scripts/requirements.txt"
    venv/bin/python "$scratch/clone/scripts/check_ptx.py" --quiet "$@"
}

every_module() {
    assemble .
}

# Driver 570 has CUDA 12.8's compiler. Its registers and counts differ, so only acceptance is checked.
old_ptxas() {
    python3 -m pip install --target . nvidia-cuda-nvcc-cu12==12.8.93
    PTXAS=$PWD/nvidia/cuda_nvcc/bin/ptxas assemble --no-budgets --heaviest 'sm_1[02]0a/'
}

for part in "${@:-${parts[@]}}"; do
    [[ " ${parts[*]} " == *" $part "* ]] || { echo "the parts are: ${parts[*]}" >&2 && exit 2; }
    printf '\n-- %s (at %d s)\n' "$part" "$SECONDS"
    mkdir "$scratch/$part"
    (
        cd "$scratch/$part"
        "$part"
    )
done
echo "All passed, in $SECONDS s."
