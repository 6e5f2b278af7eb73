#!/usr/bin/env bash
# usage: scripts/bench-peers.sh [OPTION...]     (--help lists the options)
#
# Times mxcast beside its CPU peers, and writes target/peers/cpu.json. The first run installs them
# under target/peers (6 GB), with pip and micromamba. To use your own, set PEERS_PYTHON to a Python
# that has benches/peers/requirements.txt, or PEERS_GGML to a libggml-base.so.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
target=$(cd "$root" && realpath -m "${CARGO_TARGET_DIR:-target}")
peers=$target/peers

if [ -z "${PEERS_PYTHON:-}" ]; then
    PEERS_PYTHON=$peers/venv/bin/python
    [ -x "$peers/venv/bin/pip" ] || python3 -m venv "$peers/venv"
    "$peers/venv/bin/pip" install --quiet --requirement "$root/benches/peers/requirements.txt"
fi
if [ -z "${PEERS_GGML:-}" ]; then
    PEERS_GGML=$peers/ggml/lib/libggml-base.so
    # The quantizers need none of llama.cpp's dependencies.
    [ -e "$PEERS_GGML" ] || micromamba create --yes --quiet --prefix "$peers/ggml" \
        --channel conda-forge --no-deps llama.cpp=9222
fi
(cd "$root" && cargo build --release --locked -p mxcast-peers)

export OMP_NUM_THREADS=1 TORCHINDUCTOR_CACHE_DIR=${TORCHINDUCTOR_CACHE_DIR:-$peers/inductor}
exec "$PEERS_PYTHON" "$root/benches/peers/cpu.py" --ggml "$PEERS_GGML" \
    --library "$target/release/libmxcast_peers.so" --json "$peers/cpu.json" "$@"
