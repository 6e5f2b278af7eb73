#!/usr/bin/env bash
# Builds gpu-bundle/, which tests and times mxcast on a GPU machine with no Rust and no network.
# Building it needs rust-src, xz, and the packages of scripts/requirements.txt.
set -euo pipefail
cd "$(dirname "$0")/.."

bundle=gpu-bundle
limit_kb=39000
rm -rf "$bundle"
mkdir -p "$bundle/peers"

cargo test --release --no-run --locked --message-format=json-render-diagnostics \
    -p mxcast -p mxcast-cli --test conformance --test math --test large --test digests --test cli \
    --test templates --test capture --test user_kernels --bench launch --bench fused >"$bundle/artifacts.json"
# Cargo names a test's binary NAME-HASH.
sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' "$bundle/artifacts.json" | while read -r binary; do
    name=$(basename "$binary")
    strip -o "$bundle/${name%-*}" "$binary"
done
rm "$bundle/artifacts.json"
scripts/build-user-kernels.sh "${CARGO_TARGET_DIR:-target}/user-kernels"
mkdir "$bundle/user-kernels"
cp "${CARGO_TARGET_DIR:-target}"/user-kernels/*.ptx "$bundle/user-kernels"
cargo build --release --locked -p mxcast-peers
strip -o "$bundle/peers/libmxcast_peers.so" "${CARGO_TARGET_DIR:-target}/release/libmxcast_peers.so"
cp benches/peers/*.py "$bundle/peers"
cp scripts/bundle/* "$bundle"
cp "${CARGO_TARGET_DIR:-target}/release/deps/libmxcast_sim_library.so" "$bundle"

# The wheel, unpacked, since a GPU machine may have no pip.
wheels=${CARGO_TARGET_DIR:-target}/bundle-wheel
rm -rf "$wheels"
maturin build --release --manifest-path python/Cargo.toml --out "$wheels"
python3 -m zipfile --extract "$wheels"/*.whl "$bundle/python"
cp python/tests/gpu.py "$bundle"
mkdir "$bundle/pytorch-tests"
cp --recursive python/tests/pytorch/{*.py,released} "$bundle/pytorch-tests"
python3 -m pip install --quiet --no-compile --target "$bundle/python" \
    $(grep ^pytest python/tests/requirements.txt)

# Each binary holds all the PTX, which a dictionary that spans several of them stores once.
tar --create "$bundle" | xz --lzma2=preset=2,dict=64MiB >"$bundle.tar.xz"
size_kb=$(du -k "$bundle.tar.xz" | cut -f1)
if ((size_kb > limit_kb)); then
    echo "$bundle.tar.xz takes $size_kb KiB, over its limit of $limit_kb" >&2
    exit 1
fi
echo "Built $bundle.tar.xz ($size_kb KiB). Unpack it on a GPU machine and start $bundle/run."
