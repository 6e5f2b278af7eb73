"""Files that commit 982b1ca wrote, which every later release must open. They never change."""

from pathlib import Path

import mxcast
import mxcast.torch
import torch
from safetensors.torch import load_file
from support import assert_same

RELEASED = Path(__file__).with_name("released")


def test_saved_values_decode_as_they_did():
    saved = torch.load(RELEASED / "values.pt", weights_only=True)
    assert len(saved) == 9
    for value, decoded in saved.values():
        assert_same(value.dequantize(), decoded)
    assert saved["built"][0].scheme == "nvfp4_torchao"
    assert isinstance(saved["parameter"][0], torch.nn.Parameter)


def test_a_calibration_file_gives_the_bytes_that_it_did(tmp_path):
    source, calibration = RELEASED / "layer.safetensors", RELEASED / "layer.calibration"
    mxcast.convert(source, tmp_path / "out", "nvfp4", calibration=calibration)
    expected = load_file(RELEASED / "layer.calibrated.safetensors")
    for name, found in load_file(tmp_path / "out").items():
        assert_same(found.view(torch.uint8), expected.pop(name).view(torch.uint8))
    assert not expected
