#!/usr/bin/env bash
# Lints kernels/src/device, which only a build for the GPU compiles. It needs rust-src.
set -euo pipefail
cd "$(dirname "$0")/.."
for tiers in sm_75 "sm_90 blackwell"; do
    flags=()
    for tier in $tiers; do flags+=(--cfg "mxcast_tier=\"$tier\""); done
    RUSTC_BOOTSTRAP=1 cargo clippy --locked -p mxcast-kernels -Zbuild-std=core \
        --target nvptx64-nvidia-cuda --target-dir target/device -- -D warnings \
        --cfg mxcast_ptx --cfg 'mxcast_value="bf16"' \
        "${flags[@]}"
done
