"""The frozen part of `auto`: a timm backbone, cut off after one layer."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch

from octdl.errors import InputError, first_line
from octdl.methods.backbones import Backbone
from octdl.methods.modules import FromPixels
from octdl.networks.detectors import Encoder

_Size = tuple[int, int]

_USUAL_STRIDE_PX = 16


def middle_layer(strides_px: Sequence[int]) -> int:
    """Of those with patches nearest to 16 px. Later ones know objects, and have lost texture."""
    distances = np.abs(np.log(np.divide(strides_px, _USUAL_STRIDE_PX)))
    nearest = np.flatnonzero(distances == distances.min())
    return int(nearest[(len(nearest) - 1) // 2])


class Encoders:
    """One for each input size."""

    def __init__(self, backbone: Backbone, layer: int | None) -> None:
        self._backbone, self._wanted_layer = backbone, layer
        self._started: dict[_Size, tuple[FromPixels, str]] = {}

    @cached_property
    def layer(self) -> int:
        layer, count = self._wanted_layer, len(self._strides_px)
        if layer is not None and layer >= count:
            raise InputError(f"method.layer={layer}: {self._backbone.name} has 0 to {count - 1}.")
        return middle_layer(self._strides_px) if layer is None else layer

    @property
    def stride_px(self) -> int:
        return self._strides_px[self.layer]

    def blank(self, layer: int, size: _Size) -> FromPixels:
        """To load saved weights into."""
        return self._made(self._backbone.create, layer, size)

    def started(self, size: _Size) -> tuple[FromPixels, str]:
        """With its starting weights, and a name that only one with the same results has."""
        if size not in self._started:
            layer = self.layer
            torch.manual_seed(0)  # without pretrained weights, all folds share the random ones
            encoder = self._made(self._backbone.started, layer, size)
            digest = hashlib.sha256(repr((self._backbone.name, layer, size)).encode())
            for weights in encoder.state_dict().values():
                digest.update(weights.numpy().tobytes())
            self._started[size] = encoder, f"encoder-{digest.hexdigest()[:12]}"
        return self._started[size]

    @cached_property
    def _strides_px(self) -> list[int]:
        return self._backbone.strides_px()

    def _made(self, create: Callable[..., torch.nn.Module], layer: int, size: _Size) -> FromPixels:
        try:
            encoder = Encoder(create(size, features_only=True, out_indices=[layer]))
            encoder(torch.zeros(1, 1, *size))
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{self._backbone.name} gives no patches for {size[0]}×{size[1]} images "
                f"({first_line(error)}). Try another method.input_size or method.backbone."
            ) from error
        return FromPixels(encoder, size)
