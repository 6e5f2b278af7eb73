"""Makes vLLM 0.35.0 believe that it has a GPU, so that it chooses kernels and loads weights.

Only the card's identity and the presence of compiled kernels are made up. Tensors stay on the CPU.
"""

import os
import sys
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import torch

EXTENSIONS = [
    "vllm._C_stable_libtorch",
    "vllm._moe_C_stable_libtorch",
    "vllm.vllm_flash_attn._vllm_fa2_C",
    "vllm.vllm_flash_attn._vllm_fa3_C",
]
ENVIRONMENT = {
    # Nothing leaves this computer.
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    # With this, vLLM imports Triton although no driver answers.
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_LOGGING_LEVEL": "CRITICAL",
}
# What vLLM asks its CUDA extension, and the compute capabilities for which a release says yes.
COMPILED_FOR = {
    "cutlass_scaled_mm_supports_fp8": range(89, 130),
    "cutlass_scaled_mm_supports_block_fp8": range(90, 130),
    "cutlass_group_gemm_supported": range(90, 110),
    "cutlass_scaled_mm_supports_fp4": range(100, 130),
    "mxfp4_experts_quant_supported": range(100, 130),
}


def constant(value):
    return lambda *_, **__: value


def pretend(sm):
    """Call it once in a process, before vLLM is imported."""
    os.environ.update(ENVIRONMENT)
    sys.modules.update({name: ModuleType(name) for name in EXTENSIONS})
    card = describe_card(sm)
    torch.cuda.get_device_properties = constant(card)
    torch.cuda.get_device_capability = constant((card.major, card.minor))
    torch.cuda.get_device_name = constant(card.name)
    torch.cuda.Stream = torch.cuda.Event = MagicMock
    allocate_on_cpu()
    choose_platform()
    claim_kernels(card)


def describe_card(sm):
    """It has the fields that PyTorch reports, and those that Humming does."""
    major, minor = divmod(sm, 10)
    for_torch = {
        "major": major,
        "minor": minor,
        "multi_processor_count": 108,
        "total_memory": 80 * 2**30,
        "shared_memory_per_block_optin": 163 * 2**10,
        "is_integrated": False,
    }
    for_humming = {"sm_version": sm, "sm_major": major, "sm_minor": minor, "sm_count": 108}
    return SimpleNamespace(name=f"sm{sm}", index=0, is_ppu=False, **for_torch, **for_humming)


def allocate_on_cpu():
    """Blackwell's latent attention makes a workspace on "cuda" as it is imported."""
    empty = torch.empty

    def empty_on_cpu(*size, device=None, **options):
        return empty(*size, device="cpu" if device == "cuda" else device, **options)

    torch.empty = empty_on_cpu


def choose_platform():
    from vllm import platforms
    from vllm.platforms.cuda import NonNvmlCudaPlatform

    class CudaOnCpu(NonNvmlCudaPlatform):
        device_type, dist_backend = "cpu", "gloo"
        device_count = staticmethod(constant(1))
        is_pin_memory_available = staticmethod(constant(False))

    platforms.current_platform = platforms._current_platform = CudaOnCpu()


def claim_kernels(card):
    # vLLM's modules copy these functions as they are imported, so the order matters.
    from vllm.utils import import_utils

    import_utils.has_deep_gemm = import_utils.has_humming = constant(True)

    from vllm.utils import flashinfer

    for name in vars(flashinfer):
        if name.startswith("has_flashinfer") and "b12x" not in name:  # That one is for sm120.
            setattr(flashinfer, name, constant(True))

    from humming.device import DeviceInfo
    from vllm import _custom_ops

    DeviceInfo._get_value = constant(card)
    for question, capabilities in COMPILED_FOR.items():
        setattr(_custom_ops, question, capabilities.__contains__)


def stand_in_for_operators():
    """Layers look up their CUDA operators as they are built. Call it once vLLM is imported."""
    compiled = torch.ops._C

    class Operators:
        def __getattr__(self, name):
            return getattr(compiled, name, MagicMock(name=name))

    torch.ops._C = Operators()
