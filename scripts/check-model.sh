#!/usr/bin/env bash
# usage: scripts/check-model.sh MODEL
#
# Checks the error on real weights. MODEL is the model.safetensors of HuggingFaceTB/SmolLM2-135M-Instruct.
set -euo pipefail
model=$(realpath "${1:?name the model.safetensors of HuggingFaceTB/SmolLM2-135M-Instruct}")
cd "$(dirname "$0")/.."
cargo build --release --locked -p mxcast-cli --features cuda
mxcast=${CARGO_TARGET_DIR:-target}/release/mxcast
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The bounds in dB are torchao's own figure for the default rules, and a floor for the search.
while read -r scheme rule lowest highest; do
    "$mxcast" quantize "$model" "$scratch/q" --force --scheme "$scheme" --scale-rule "$rule" --exclude '*embed*'
    sqnr=$("$mxcast" compare "$model" "$scratch/q" | awk '/^pooled/ { print $6 }')
    echo "$scheme with $rule: $sqnr dB; expected $lowest to $highest"
    awk "BEGIN { exit !($sqnr >= $lowest && $sqnr <= $highest) }"
done <<'END'
mxfp4 floor 18.59 18.59
mxfp4 search 18.88 99
nvfp4 amax 20.47 20.47
nvfp4 search 21.7 99
END
