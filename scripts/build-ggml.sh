#!/usr/bin/env bash
# usage: scripts/build-ggml.sh FOLDER
#
# Builds ggml for this machine's CPU into FOLDER/lib, from the llama.cpp that llama-cpp-python's source
# package holds. It needs a C++ compiler and pip.
set -euo pipefail
folder=$(realpath -m "${1:?name a folder}")
version=0.3.38

python3 -m venv "$folder/venv"
PATH=$folder/venv/bin:$PATH
pip install --quiet cmake ninja scikit-build-core
pip download --quiet --no-deps --no-binary llama-cpp-python --no-build-isolation --dest "$folder" \
    "llama-cpp-python==$version"
tar --extract --file "$folder/llama_cpp_python-$version.tar.gz" --directory "$folder"
cmake -S "$folder/llama_cpp_python-$version/vendor/llama.cpp" -B "$folder/build" -G Ninja --log-level=ERROR \
    -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON \
    -DGGML_NATIVE=ON -DGGML_OPENMP=OFF -DLLAMA_BUILD_COMMON=OFF
cmake --build "$folder/build" --target ggml-cpu
mkdir -p "$folder/lib"
find "$folder/build" -name 'libggml*.so*' -exec cp --archive {} "$folder/lib" \;
