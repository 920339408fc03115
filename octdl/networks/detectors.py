"""A frozen backbone that describes each patch of a tile, and small heads that search them."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

from octdl.networks.backbones import Normalised

_DROPOUT = 0.2


class Encoder(Normalised):
    """From grey images in [0, 1] to patches `[image, row, column, channel]`."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        patches = self.features(images).permute(0, 2, 3, 1)
        return F.layer_norm(patches, patches.shape[-1:])


class PatchBatch(NamedTuple):
    patches: torch.Tensor
    """Standardised `[tile, patch, channel]` of several B-scans in a row."""
    is_tile: torch.Tensor
    """`[scan, place]`. A scan's tiles take the first places of its row."""
    pairs: torch.Tensor
    """Which heads are to score which B-scans, as places in the flattened `[scan, head]`."""


class Heads(nn.Module):
    """Each head has linear detectors, and weighs the strongest response of each in the B-scan."""

    mean: torch.Tensor
    sd: torch.Tensor
    logit_scale: torch.Tensor
    offsets: torch.Tensor

    def __init__(
        self,
        channels: int,
        class_count: int,
        heads: int,
        detectors: int,
        pooling: str,
        channel_dropout: float,
    ) -> None:
        super().__init__()
        self.pooling, self.channel_dropout = pooling, channel_dropout
        self.detectors = nn.Linear(channels, heads * detectors)
        self.weight = nn.Parameter(torch.zeros(heads, detectors, class_count))
        self.bias = nn.Parameter(torch.zeros(heads, class_count))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("sd", torch.ones(channels))
        self.register_buffer("logit_scale", torch.tensor(1.0))
        self.register_buffer("offsets", torch.zeros(class_count))

    def forward(self, batch: PatchBatch) -> torch.Tensor:
        """Return the logits `[pair, class]`. In training, it overwrites the batch's patches."""
        patches = batch.patches
        if self.training:
            ones = patches.new_ones(len(patches), 1, len(self.mean))
            patches *= F.dropout(ones, self.channel_dropout)
        if not torch.is_autocast_enabled(patches.device.type):
            patches = patches.to(self.weight.dtype)
        by_tile, is_tile = self._pooled(self.detectors(patches)).float(), batch.is_tile[..., None]
        by_place = by_tile[is_tile.flatten().cumsum(0) - 1].unflatten(0, is_tile.shape[:2])
        if self.pooling == "max":
            by_scan = self._pooled(by_place.where(is_tile, -torch.inf))
        else:
            by_scan = (by_place * is_tile).sum(dim=1) / is_tile.sum(dim=1)
        return self._weighed(by_scan).flatten(0, 1)[batch.pairs]

    def calibrated(self, logits: torch.Tensor) -> torch.Tensor:
        return (self.logit_scale * logits + self.offsets).softmax(dim=-1)

    def standardised(self, patches: torch.Tensor) -> torch.Tensor:
        return (patches - self.mean) / self.sd

    def logits(self, patches: torch.Tensor) -> torch.Tensor:
        """Return `[view, head, class]` for one B-scan's `[view, tile, row, column, channel]`."""
        return self._weighed(self._pooled(self.detectors(self.standardised(patches).flatten(1, 3))))

    def probabilities(self, patches: torch.Tensor) -> torch.Tensor:
        """Return `[view, class]`, the calibrated mean of the heads' logits."""
        return self.calibrated(self.logits(patches).mean(dim=1))

    def _pooled(self, responses: torch.Tensor) -> torch.Tensor:
        return responses.max(dim=-2).values if self.pooling == "max" else responses.mean(dim=-2)

    def _weighed(self, pooled: torch.Tensor) -> torch.Tensor:
        found = F.dropout(F.gelu(pooled), _DROPOUT, self.training)
        return (found.unflatten(1, (len(self.weight), -1, 1)) * self.weight).sum(dim=2) + self.bias


class Ensemble(nn.Module):
    """The graph that is exported: from one view's patches to `[1, class]`."""

    def __init__(self, heads: Heads) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        return self.heads.probabilities(patches[None])
