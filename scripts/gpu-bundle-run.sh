#!/usr/bin/env bash
# usage: run [tests] [verify] [python] [pytorch] [exhaustive-1 ... exhaustive-11] [digests] [sanitize] [bench]
#            [widths] [fused] [shapes] [peers] [matmul]
#        (default: tests verify bench)
#
# Logs go to $OUT, or else to ./gpu-results. A part that fails does not stop the others.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
out=${OUT:-gpu-results}
mkdir -p "$out"
unset MXCAST_TEST_CPU_ONLY
export MXCAST_REQUIRE_GPU=${MXCAST_REQUIRE_GPU:-1} MXCAST_BINARY=$here/mxcast
export MXCAST_USER_KERNELS=$here/user-kernels MXCAST_TEST_EVERY_TIER=1

tests() {
    local status=0
    "$here/conformance" || status=1
    "$here/math" || status=1
    "$here/large" || status=1
    "$here/user_kernels" --ignored || status=1
    "$here/cli" the_gpu_writes_the_same_files || status=1
    return $status
}

verify() {
    "$here/mxcast" verify --device cuda
}

python() {
    local status=0 library
    local -x PYTHONPATH=$here/python
    python3 "$here/python-tests.py" PyTorch || status=1
    for library in CuPy Jax; do
        if python3 -c "import ${library,,}" 2>/dev/null; then
            python3 "$here/python-tests.py" "$library" || status=1
        else
            echo "NOT TESTED: ${library,,} is not installed"
        fi
    done
    python3 "$here/peers/package.py" --device cuda:0 || status=1
    return $status
}

pytorch() {
    local status=0 left_out=() need
    local -x PYTHONPATH=$here/python MXCAST_TEST_DEVICE=${MXCAST_TEST_DEVICE:-cuda}
    for need in transformers:packed accelerate,transformers:calibrate torchao:torchao; do
        if ! python3 -c "import ${need%:*}" 2>/dev/null; then
            echo "NOT TESTED: test_${need#*:}.py needs ${need%:*}"
            left_out+=(--ignore "$here/pytorch-tests/test_${need#*:}.py")
        fi
    done
    python3 -m pytest --quiet -p no:cacheprovider "${left_out[@]}" "$here/pytorch-tests" || status=1
    python3 "$here/peers/packed.py" --device "$MXCAST_TEST_DEVICE" || status=1
    python3 "$here/peers/train.py" --device "$MXCAST_TEST_DEVICE" || status=1
    return $status
}

# The suites come in runs of two, three and six, which a prime number of parts deals out evenly.
exhaustive() {
    "$here/mxcast" verify --device cuda --exhaustive --part "$1/11" --json
}

digests() {
    "$here/digests" --ignored on_the_gpu
}

sanitize() {
    local status=0 tool
    for tool in memcheck initcheck synccheck racecheck; do
        compute-sanitizer --tool "$tool" --error-exitcode 1 "$here/conformance" kernels:: matmul::every_back mixes::on_each rows:: || status=1
        compute-sanitizer --tool "$tool" --error-exitcode 1 "$here/math" anywhere slices_have || status=1
    done
    return $status
}

bench() {
    CUDA_CACHE_DISABLE=1 "$here/launch" && "$here/mxcast" bench --device cuda --runs 5
}

# Odd widths leave rows at every alignment. FP8 by row has a kernel for each range of widths.
widths() {
    local status=0 cols
    local bench=("$here/mxcast" bench --device cuda --runs 3 --dtype bf16 --dtype f16)
    for cols in 16383 16380; do
        "${bench[@]}" --cols $cols --operation quantize --operation both --operation search \
            --operation weighted \
            --operation dequantize --scheme mxfp4 --scheme mxfp8 --scheme nvfp4 --scheme fp8_1x128 \
            --scheme fp8_128x128 || status=1
    done
    for cols in 63 64 200 1024 1031 4096 16383 32768 65536 65537 1048576 8388608; do
        "${bench[@]}" --rows $((2 ** 28 / cols)) --cols $cols --scheme fp8_row \
            --operation quantize --operation quantize-sr --operation dequantize || status=1
    done
    return $status
}

fused() {
    "$here/fused"
}

shapes() {
    "$here/mxcast" bench --device cuda --launch-shapes --runs 3 --dtype bf16 --dtype f32 \
        --scheme mxfp4 --scheme mxfp8 --scheme nvfp4 --scheme fp8_1x128
}

peers() {
    python3 "$here/peers/gpu.py" --json "$out/peers.json"
}

matmul() {
    python3 "$here/peers/matmul.py" --cuda
}

(($#)) || set -- tests verify bench
failed=()
for part in "$@"; do
    case $part in
    exhaustive-[1-9] | exhaustive-1[01]) exhaustive "${part#*-}" 2>&1 | tee "$out/$part.log" || failed+=("$part") ;;
    tests | verify | python | pytorch | digests | sanitize | bench | widths | fused | shapes | peers | matmul)
        "$part" 2>&1 | tee "$out/$part.log" || failed+=("$part")
        ;;
    *) echo "unknown part: $part" >&2 && exit 2 ;;
    esac
done
if ((${#failed[@]})); then
    echo "failed: ${failed[*]}"
    exit 1
fi
echo "passed: $*"
