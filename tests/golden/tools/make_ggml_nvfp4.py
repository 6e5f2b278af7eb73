"""Blocks of ggml's NVFP4 with every scale byte but 0xff, and what `gguf` decodes them to.

usage: python make_ggml_nvfp4.py OUTPUT_FILE
"""

import sys

import gguf
import numpy as np
from safetensors.numpy import save_file

blocks = np.random.default_rng(1).integers(0, 256, (64, 36), dtype=np.uint8)
blocks[:, :4] = (np.arange(256) % 255).reshape(64, 4)
blocks = blocks.reshape(32, 72)
decoded = gguf.dequantize(blocks, gguf.GGMLQuantizationType.NVFP4)
save_file({"bytes": blocks, "dequantized": decoded.astype(np.float32)}, sys.argv[1])
