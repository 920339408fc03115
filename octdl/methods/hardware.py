"""Getting the most from whichever device there is."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from math import prod
from typing import Any, Literal

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

_CACHED_PIXELS = 3 << 17
_LEAST_ROWS = 32  # for which handing a product to oneDNN pays


def best_precision(device: torch.device) -> Literal["bf16-mixed", "32-true"]:
    """bf16 where the hardware computes it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return "bf16-mixed" if native else "32-true"


def best_memory_format(device: torch.device) -> torch.memory_format:
    return torch.channels_last if device.type in ("cpu", "cuda") else torch.contiguous_format


def in_cached_parts(images: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """For scoring. A CPU is faster on parts whose activations stay in its cache."""
    if images.device.type != "cpu":
        return (images,)
    return images.split(max(_CACHED_PIXELS // images[0].numel(), 1))


@contextmanager
def plain_float32() -> Iterator[None]:
    """For scoring. A GPU's convolutions would otherwise round to TF32."""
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
    return x.is_cpu and x.dtype == torch.float32 and prod(x.shape[:-1]) >= _LEAST_ROWS


@cache
def _mkl_is_slow() -> bool:
    """On AMD's CPUs with AVX-512 it multiplies matrices at half the rate of oneDNN."""
    features = torch.cpu.get_capabilities()
    wanted = ("sse4a", "avx512_f")  # only AMD has the first
    return all(map(features.get, wanted)) and torch.backends.mkldnn.is_available()
