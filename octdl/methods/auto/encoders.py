"""The frozen part of `auto`: a timm backbone, cut off after one layer."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from octdl.code_digests import digest_of_users_code
from octdl.errors import InputError
from octdl.methods.modules import FromPixels
from octdl.networks.backbones import Backbone, Size, digest_of_weights
from octdl.networks.detectors import Encoder

_USUAL_STRIDE_PX = 16


def middle_layer(strides_px: Sequence[int]) -> int:
    """Pick the middle of the layers with patches nearest to 16 px. Later ones have lost texture."""
    distances = np.abs(np.log(np.divide(strides_px, _USUAL_STRIDE_PX)))
    nearest = np.flatnonzero(distances == distances.min())
    return int(nearest[(len(nearest) - 1) // 2])


class Encoders:
    """Makes and keeps one encoder for each input size."""

    def __init__(self, backbone: Backbone, layer: int | None) -> None:
        self.backbone, self._wanted_layer = backbone, layer
        self._pretrained: dict[Size, tuple[FromPixels, str]] = {}

    @cached_property
    def layer(self) -> int:
        layer, count = self._wanted_layer, len(self._strides_px)
        if layer is not None and layer >= count:
            raise InputError(f"method.layer={layer}: {self.backbone.name} has 0 to {count - 1}.")
        return middle_layer(self._strides_px) if layer is None else layer

    @property
    def stride_px(self) -> int:
        return self._strides_px[self.layer]

    def create(self, layer: int, size: Size, *, pretrained: bool = False) -> FromPixels:
        create = self.backbone.create_pretrained if pretrained else self.backbone.create
        options = {} if self.backbone.is_plain else {"features_only": True, "out_indices": [layer]}
        return FromPixels(Encoder(create(size, **options), size), size).eval().requires_grad_(False)

    def pretrained(self, size: Size) -> tuple[FromPixels, str]:
        """Return the encoder, and a name that only an encoder with the same results has."""
        if size not in self._pretrained:
            layer, code = self.layer, digest_of_users_code(*self.backbone.code_sources())
            torch.manual_seed(0)  # without pretrained weights, all folds share the random ones
            encoder = self.create(layer, size, pretrained=True)
            digest = digest_of_weights(
                encoder, repr((self.backbone.name, layer, size)) + (code or "")
            )
            self._pretrained[size] = encoder, f"encoder-{digest}"
        return self._pretrained[size]

    @cached_property
    def _strides_px(self) -> list[int]:
        return self.backbone.strides_px()
