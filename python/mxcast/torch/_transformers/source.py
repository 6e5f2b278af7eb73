"""A checkpoint as transformers sees it: a plain one, whose weights are packed as they are read."""

import json
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from transformers.modeling_utils import load_state_dict

from ... import _native
from ..._arguments import name_of
from ..._blocks import quantize
from ..._checkpoints import Entry, Reader
from .._packed import PackedWeight
from .._packer import Candidate, Options, Packer
from .._rearranging import Arrangement
from .config import MxcastConfig

Read = Callable[[], Tensor]


class Unread:
    """transformers reads a weight by slicing it, and lets it go once it has been merged."""

    def __init__(self, read: Read) -> None:
        self.read = read

    def __getitem__(self, everything: object) -> Tensor:
        return self.read()


class Source:
    def __init__(self, config: MxcastConfig, dtype: torch.dtype) -> None:
        self.config, self.dtype = config, dtype
        self.reads: dict[str, Read] = {}
        self.listed: list[Candidate] = []
        # Those of the weights that are or will be quantized.
        self.schemes: dict[str, str] = {}
        # Those of activations and the cache, which a model that runs here has no use for.
        self.scales: dict[str, Tensor] = {}
        self.declared: dict[str, Any] | None = None
        self.folder = ""
        self.shards: list[str] = []
        self.packed_elements = 0
        # Some versions of transformers read on several threads.
        self.lock = threading.RLock()

    def add_files(self, files: list[str], weights_only: bool) -> None:
        self.folder = str(Path(files[0]).parent)
        if not all(str(file).endswith(".safetensors") for file in files):
            for file in files:
                self.add_tensors(load_state_dict(file, weights_only=weights_only))
            return
        self.shards = [str(Path(file).absolute()) for file in files]
        reader = Reader(_native.Checkpoint(self.folder, self.shards), "torch")
        leftovers = set(reader.checkpoint.leftovers())
        for entry in reader.entries:
            if entry.name not in leftovers:
                self.reads[entry.name] = partial(self.read, reader, entry)
                self.listed.append(Candidate(entry.name, entry.shape, entry.dtype))
            elif "scale" in entry.name.rpartition(".")[2]:
                self.scales[entry.name] = reader.read(entry)[0]
            if entry.scheme is not None:
                self.schemes[entry.name] = entry.scheme
        self.declared = json.loads(reader.checkpoint.quantization() or "null")

    def add_tensors(self, tensors: dict[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            self.reads[name] = tensor.detach
            self.listed.append(Candidate(name, tensor.shape, name_of(tensor.dtype)))
            if isinstance(tensor, PackedWeight):
                self.schemes[name] = tensor._arrangement.pieces[0].scheme

    def plan(self, model_config: Any) -> None:
        """Has the weights that the command would take packed, if a scheme is asked for."""
        scheme, rule, calibration = (
            self.config.scheme,
            self.config.scale_rule,
            self.config.calibration,
        )
        if scheme is not None and self.schemes:
            is_same = _native.packing_recipe(scheme, None)[0] in self.schemes.values()
            if not is_same or rule is not None or calibration is not None:
                found = ", ".join(sorted(set(self.schemes.values())))
                raise ValueError(
                    f"the checkpoint is already in {found}: "
                    "load it with MxcastConfig(), or convert it with --requantize"
                )
        elif scheme is not None:
            text, plain = model_config.to_json_string(), dict(self.reads)
            options = Options(scheme, rule, calibration, config=text, source=self.folder)
            packer = Packer(self.listed, options, lambda name: plain[name]().cpu())
            waiting: dict[str, Arrangement] = {}
            for group, members in enumerate(packer.groups):
                for member in members:
                    self.reads[member.name] = partial(
                        self.pack, packer, group, member.name, waiting
                    )
                    self.schemes[member.name] = member.scheme
            self.declared = packer.quantization
        if model_config.get_text_config(decoder=True).model_type == "llama4_text":
            stack_experts(self.reads)

    def tensors(self, may_map: bool) -> dict[str, Unread]:
        """Plain weights are mapped from their files, as transformers would have them."""
        reads = dict(self.reads)
        for file in self.shards if may_map else ():
            mapped = safe_open(file, "pt")
            plain = (name for name in mapped.keys() if name in reads and name not in self.schemes)
            reads |= {name: partial(mapped.get_tensor, name) for name in plain}
        return {name: Unread(read) for name, read in reads.items()}

    def read(self, reader: Reader, entry: Entry) -> Tensor:
        pieces = tuple(reader.read(entry))
        if entry.scheme is None:
            return pieces[0]
        if len(entry.shape) not in (2, 3):
            return pieces[0].dequantize("float32")
        return self.weight(Arrangement(pieces, self.dtype, entry.transposed))

    def pack(
        self, packer: Packer, group: int, name: str, waiting: dict[str, Arrangement]
    ) -> Tensor:
        with self.lock:
            if name not in waiting:
                waiting |= packer.pack(group, self.dtype)
            return self.weight(waiting.pop(name))

    def weight(self, arrangement: Arrangement) -> Tensor:
        if self.config.dequantize:
            return arrangement.decoded()
        weight = PackedWeight(arrangement)
        with self.lock:
            self.packed_elements += weight.numel()
        return weight


@cache
def element_size(scheme: str) -> float:
    """The bytes that a weight takes for each element, with its scales."""
    sample = torch.empty(1024, 1024, device="meta")
    return quantize(sample, scheme).nbytes / 1024**2


def stack_experts(reads: dict[str, Read]) -> None:
    """Other tools store Llama 4's experts as linear layers, which transformers does not merge."""

    def stacked(*projections: list[Read]) -> Tensor:
        stacks = [torch.stack([read() for read in experts]) for experts in projections]
        return torch.cat(stacks, 1).mT.contiguous()

    for first in [name for name in reads if name.endswith(".experts.0.down_proj.weight")]:
        module, count = first.removesuffix(".0.down_proj.weight"), 0
        while f"{module}.{count}.down_proj.weight" in reads:
            count += 1
        gate, up, down = (
            [reads.pop(f"{module}.{expert}.{name}_proj.weight") for expert in range(count)]
            for name in ("gate", "up", "down")
        )
        reads[f"{module}.gate_up_proj"] = partial(stacked, gate, up)
        reads[f"{module}.down_proj"] = partial(stacked, down)
