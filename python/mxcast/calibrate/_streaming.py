"""A language model whose blocks stay on the disk, and are read one at a time as they run."""

import ctypes
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn


def blocks_of(model: nn.Module) -> dict[str, nn.Module]:
    """The members of the list of modules that has the most weights, by their names."""

    def weights(named: tuple[str, nn.Module]) -> int:
        return sum(each.numel() for each in named[1].parameters())

    lists = [each for each in model.named_modules() if isinstance(each[1], nn.ModuleList)]
    name, blocks = max(lists, key=weights, default=("", nn.ModuleList()))
    return {f"{name}.{number}": block for number, block in blocks.named_children()}


def device_map(model: nn.Module, device: str) -> dict[str, str]:
    """The blocks go to the disk, and all else to the device."""
    blocks = blocks_of(model)

    def places(prefix: str, module: nn.Module) -> Iterator[tuple[str, str]]:
        own = chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False))
        yield from ((prefix + name, device) for name, _ in own)
        for name, child in module.named_children():
            if any(block.startswith(f"{prefix}{name}.") for block in blocks):
                yield from places(f"{prefix}{name}.", child)
            else:
                yield prefix + name, "disk" if prefix + name in blocks else device

    return dict(places("", model))


@contextmanager
def resident(block: nn.Module) -> Iterator[None]:
    """Has accelerate read all of a block's offloaded weights now, and keep them meanwhile."""
    hooks = [(module, getattr(module, "_hf_hook", None)) for module in block.modules()]
    hooks = [(module, each) for module, hook in hooks for each in getattr(hook, "hooks", [hook])]
    offloaded: list[Any] = [pair for pair in hooks if getattr(pair[1], "offload", False)]
    with ExitStack() as undo:
        for module, hook in offloaded:
            undo.callback(hook.post_forward, module, None)
            hook.pre_forward(module)
            undo.callback(setattr, hook, "offload", True)
            hook.offload = False
        yield
    # glibc keeps freed pages that lie between small live objects, and each block would add its own.
    if offloaded and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def replacing_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    # accelerate has put a `forward` of its own among the module's attributes.
    attributes = vars(module)
    earlier, attributes["forward"] = attributes.get("forward"), forward
    try:
        yield
    finally:
        del attributes["forward"]
        if earlier is not None:
            attributes["forward"] = earlier


@contextmanager
def whole_blocks(model: nn.Module) -> Iterator[None]:
    """accelerate reads a module's weights as it is called, but a block may use some directly."""
    with ExitStack() as undo:
        for block in blocks_of(model).values():
            undo.enter_context(replacing_forward(block, _with_weights(block, block.forward)))
        yield


def _with_weights(block: nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        with resident(block):
            return forward(*args, **kwargs)

    return run


@contextmanager
def cache_in_files(model: nn.Module, folder: Path) -> Iterator[None]:
    """Keeps the keys and values of `generate` in a folder, since they too grow with the depth."""
    from transformers.cache_utils import Cache, DynamicLayer, DynamicSlidingWindowLayer

    class Filed(DynamicLayer):
        def __init__(self, number: int) -> None:
            super().__init__()
            self.files = [_Appended(folder / f"{kind}-{number}") for kind in ("keys", "values")]

        def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
            self.is_initialized = True
            return self.files[0].append(keys), self.files[1].append(values)

        def get_seq_length(self) -> int:
            return self.files[0].tokens

    def replace_layers(_: nn.Module, __: object, kwargs: dict[str, Any]) -> None:
        cache = next((each for each in kwargs.values() if isinstance(each, Cache)), None)
        layers = getattr(cache, "layers", [])
        kinds = DynamicLayer, DynamicSlidingWindowLayer
        for number, layer in enumerate(layers):
            if type(layer) not in kinds:
                continue
            # A cache that the model makes for itself, as in transformers 5.0, comes a step late.
            tokens = layer.get_seq_length()
            if tokens == 0 or tokens == layer.keys.shape[-2]:
                # A layer's mask keeps it to its window, though the file has all the tokens.
                layers[number] = Filed(number)
                layers[number].is_sliding = layer.is_sliding
                if tokens:
                    layers[number].update(layer.keys, layer.values)

    folder.mkdir(exist_ok=True)
    with model.register_forward_pre_hook(replace_layers, with_kwargs=True):
        yield
    shutil.rmtree(folder)


class _Appended:
    """A tensor of [runs, heads, tokens, channels], in a file that has one token after another."""

    def __init__(self, path: Path) -> None:
        self.path, self.tokens = path, 0
        path.unlink(missing_ok=True)

    def append(self, new: Tensor) -> Tensor:
        """Returns all the tokens, mapped only for as long as the result is held."""
        tokens = new.movedim(-2, 0).contiguous().cpu()
        with self.path.open("ab") as file:
            file.write(tokens.view(torch.uint8).numpy().data)
        self.tokens += len(tokens)
        shape = torch.Size([self.tokens, *tokens.shape[1:]])
        mapped = torch.from_file(str(self.path), size=shape.numel(), dtype=new.dtype)
        return mapped.view(shape).to(new.device).movedim(0, -2)
