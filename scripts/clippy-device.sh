#!/usr/bin/env bash
# Lints kernels/src/device, which only a build for the GPU compiles. It needs rust-src.
set -euo pipefail
cd "$(dirname "$0")/.."

# Only the rustc that ptx/manifest.txt names builds the templates, so the crate's oldest does not matter here.
RUSTC_BOOTSTRAP=1 cargo clippy --locked -p mxcast-kernels --features math -Zbuild-std=core \
    --target nvptx64-nvidia-cuda --target-dir target/device -- -D warnings -A clippy::incompatible_msrv --cfg mxcast_ptx
# And what a user's kernel gets of it.
RUSTC_BOOTSTRAP=1 cargo clippy --locked -p mxcast-kernels --features math,nvptx -Zbuild-std=core \
    --target nvptx64-nvidia-cuda --target-dir target/device -- -D warnings
