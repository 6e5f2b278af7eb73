#!/usr/bin/env bash
# Makes the environment of vllm_check.py in the folder that is named. It needs uv.
set -euo pipefail
environment=${1:?usage: install_vllm.sh FOLDER}
python=$environment/bin/python

uv venv --allow-existing "$environment"
uv pip install --python "$python" --no-deps vllm==0.35.0 humming-kernels==0.1.20 "$(dirname "$0")/../../python"

# What vLLM requires, less the libraries that only a GPU, sound or video needs.
"$python" <<'END' | uv pip install --python "$python" tabulate --requirement -
from importlib.metadata import requires

UNNEEDED = """apache-tvm fastsafetensors flashinfer humming instanttensor nvidia- pynvvideo quack
tilelang tokenspeed torchaudio torchcodec""".split()
for requirement in requires("vllm"):
    if "extra ==" not in requirement and not requirement.lower().startswith(tuple(UNNEEDED)):
        print(requirement)
END
