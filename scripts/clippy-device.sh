#!/usr/bin/env bash
# Lints kernels/src/device, which only a build for the GPU compiles. It needs rust-src.
set -euo pipefail
cd "$(dirname "$0")/.."

# Takes the features, and then the tiers.
lint() {
    local flags=()
    for tier in "${@:2}"; do flags+=(--cfg "mxcast_tier=\"$tier\""); done
    RUSTC_BOOTSTRAP=1 cargo clippy --locked -p mxcast-kernels --features "$1" -Zbuild-std=core \
        --target nvptx64-nvidia-cuda --target-dir target/device -- -D warnings \
        --cfg mxcast_ptx --cfg 'mxcast_value="bf16"' \
        "${flags[@]}"
}

lint "" sm_75
lint "" sm_90 blackwell
lint math sm_75
