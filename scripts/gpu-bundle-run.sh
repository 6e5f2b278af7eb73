#!/usr/bin/env bash
# usage: run [tests] [digests] [sanitize] [bench]     (default: tests bench)
#
# Logs go to $OUT, or else to ./gpu-results. A part that fails does not stop the others.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
out=${OUT:-gpu-results}
mkdir -p "$out"
unset MXCAST_TEST_CPU_ONLY
export MXCAST_REQUIRE_GPU=${MXCAST_REQUIRE_GPU:-1} MXCAST_BINARY=$here/mxcast

tests() {
    local status=0
    "$here/conformance" || status=1
    "$here/large" || status=1
    "$here/cli" the_gpu_writes_the_same_files || status=1
    return $status
}

digests() {
    "$here/digests" --ignored on_the_gpu
}

sanitize() {
    local status=0 tool
    for tool in memcheck initcheck synccheck; do
        compute-sanitizer --tool "$tool" --error-exitcode 1 "$here/conformance" shapes:: casts:: || status=1
    done
    return $status
}

bench() {
    "$here/mxcast" bench --device cuda
}

(($#)) || set -- tests bench
failed=()
for part in "$@"; do
    case $part in
    tests | digests | sanitize | bench) "$part" 2>&1 | tee "$out/$part.log" || failed+=("$part") ;;
    *) echo "unknown part: $part" >&2 && exit 2 ;;
    esac
done
if ((${#failed[@]})); then
    echo "failed: ${failed[*]}"
    exit 1
fi
echo "passed: $*"
