#!/usr/bin/env bash
# Builds the GPU bundle, and runs it and the tests that need an optimized build. It needs what
# gpu-bundle.sh does, and 11 GiB of memory, but no GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/gpu-bundle.sh
gpu-bundle/large --ignored
gpu-bundle/digests --ignored on_the_cpu
gpu-bundle/mxcast verify --device cpu --exhaustive --only encode/e2m1/rne --only abs/f32
OUT=target/gpu-results MXCAST_REQUIRE_GPU=0 gpu-bundle/run templates capture tests
echo "All passed, in $SECONDS s."
