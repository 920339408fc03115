"""Getting the most from whichever device there is."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from math import prod
from typing import Any, Literal
from unittest.mock import patch

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from octdl.errors import first_line

_ASKS_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
_CACHED_PIXELS = 3 << 17
_MIN_ROWS = 32  # for which handing a product to oneDNN pays


def driver_problem() -> str:
    """Return why torch cannot start CUDA although it counts cards, or an empty string."""
    if not torch.cuda.device_count():
        return ""
    try:
        with warnings.catch_warnings(action="ignore"):  # of cards that `gpu_problems` names
            torch.cuda.init()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return first_line(error)
    return ""


@contextmanager
def dead_cuda_hidden() -> Iterator[None]:
    """Lightning has torch ask NVML whether CUDA is available, so even work on the CPU starts it."""
    if os.environ.get(_ASKS_NVML) != "1" or not driver_problem():
        yield
        return
    with patch.dict(os.environ, {_ASKS_NVML: "0"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "CUDA initialization")
        yield


def gpu_problems() -> list[str]:
    """For each CUDA card, why torch cannot compute on it, or an empty string."""
    problem = driver_problem()
    return [problem or _lack_of_kernels(card) for card in range(torch.cuda.device_count())]


def _lack_of_kernels(card: int) -> str:
    """Explain why this torch has no kernels for the card, or return an empty string."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    capability = torch.cuda.get_device_capability(card)
    # A binary runs on later cards of its own generation, and PTX on all later cards.
    if not built or any(  # ROCm names its targets otherwise
        (int(major), int(minor)) <= capability
        and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    ):
        return ""
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(card)}, of "
        f"compute capability {capability[0]}.{capability[1]}; pytorch.org has other builds"
    )


def best_precision(device: torch.device) -> Literal["bf16-mixed", "32-true"]:
    """Choose bf16 where the hardware computes it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return "bf16-mixed" if native else "32-true"


def best_memory_format(device: torch.device) -> torch.memory_format:
    return torch.channels_last if device.type in ("cpu", "cuda") else torch.contiguous_format


def in_cached_parts(images: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Split a batch for scoring. A CPU is faster on parts whose activations stay in its cache."""
    return images.split(max(_CACHED_PIXELS // images[0].numel(), 1) if images.is_cpu else 64)


@contextmanager
def repeatable_kernels() -> Iterator[None]:
    """Have cuDNN add up in a fixed order, so that a seed gives the same weights on every run."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True):
        yield


@contextmanager
def plain_float32() -> Iterator[None]:
    """Run inference in float32. A GPU's convolutions would otherwise round to TF32."""
    with (
        torch.inference_mode(),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        LinearByOneDnn() if _mkl_is_slow() else nullcontext(),
    ):
        yield


class LinearByOneDnn(TorchFunctionMode):
    """Takes the CPU's float32 linear layers from MKL, for inference."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is linear and args and _suits_one_dnn(args[0]):
            return linear(args[0].to_mkldnn(), *args[1:], **(kwargs or {})).to_dense()
        return func(*args, **(kwargs or {}))


def _suits_one_dnn(x: torch.Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and prod(x.shape[:-1]) >= _MIN_ROWS


@cache
def _mkl_is_slow() -> bool:
    """On AMD's CPUs with AVX-512, MKL multiplies matrices at half the rate of oneDNN."""
    features = torch.cpu.get_capabilities()
    wanted = ("sse4a", "avx512_f")  # only AMD has the first
    return all(map(features.get, wanted)) and torch.backends.mkldnn.is_available()
