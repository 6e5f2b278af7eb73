"""What is installed, and what the docs say of it."""

import ctypes
import doctest
import re
import subprocess
import sys
from pathlib import Path

import mxcast
import transformers

ROOT = Path(__file__).parents[2]


def test_it_imports_nothing_else():
    script = "import mxcast, sys; sys.exit(bool({'numpy', 'torch', 'jax'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_it_has_types_and_exports_no_driver_symbol():
    assert {"py.typed", "_native.pyi"} <= {path.name for path in Path(*mxcast.__path__).iterdir()}
    native = ctypes.CDLL(mxcast._native.__file__)
    assert hasattr(native, "PyInit__native") and not hasattr(native, "cuInit")


def test_the_docstrings_examples():
    modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "mxcast"]
    failed, attempted = map(sum, zip(*map(doctest.testmod, modules), strict=True))
    assert failed == 0 and attempted >= 10


def test_the_manuals_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A folder of this name stands for the model on the Hub, which is too large for a dev build.
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1, **sizes))
    model.save_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    for page in [
        "README.md",
        "python/README.md",
        "docs/python.md",
        "docs/matmul.md",
        "docs/training.md",
        "docs/pytorch.md",
        "docs/calibration.md",
    ]:
        examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        assert examples, page
        exec("\n".join(examples), {})
