"""A frozen backbone that describes each patch of a tile, and small heads that search them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

_DROPOUT = 0.2


class Encoder(nn.Module):
    """From grey images in [0, 1] to patches `[image, row, column, channel]`."""

    mean: torch.Tensor
    sd: torch.Tensor

    def __init__(self, backbone: Any) -> None:
        """`backbone` is a timm model made with `features_only=True` and one of `out_indices`."""
        super().__init__()
        self.backbone = backbone
        self.register_buffer("mean", torch.tensor(backbone.pretrained_cfg["mean"]).view(-1, 1, 1))
        self.register_buffer("sd", torch.tensor(backbone.pretrained_cfg["std"]).view(-1, 1, 1))
        self.eval().requires_grad_(False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        (patches,) = self.backbone((images - self.mean) / self.sd)
        if getattr(self.backbone, "output_fmt", None) != "NHWC":
            patches = patches.permute(0, 2, 3, 1)
        return F.layer_norm(patches, patches.shape[-1:])


class Heads(nn.Module):
    """Each head has linear detectors, and weighs the strongest response of each in the B-scan."""

    mean: torch.Tensor
    sd: torch.Tensor
    sharpness: torch.Tensor
    offsets: torch.Tensor

    def __init__(
        self, channels: int, class_count: int, *, heads: int, detectors: int, pooling: str
    ) -> None:
        super().__init__()
        self.pooling = pooling
        self.detectors = nn.Linear(channels, heads * detectors)
        self.weight = nn.Parameter(torch.zeros(heads, detectors, class_count))
        self.bias = nn.Parameter(torch.zeros(heads, class_count))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("sd", torch.ones(channels))
        self.register_buffer("sharpness", torch.tensor(1.0))
        self.register_buffer("offsets", torch.zeros(class_count))

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        """One B-scan's `[tile, row, column, channel]` to its probabilities `[1, class]`."""
        return self.calibrated(self.logits(patches).mean(dim=0, keepdim=True))

    def calibrated(self, logits: torch.Tensor) -> torch.Tensor:
        return (self.sharpness * logits + self.offsets).softmax(dim=-1)

    def standardised(self, patches: torch.Tensor) -> torch.Tensor:
        return (patches - self.mean) / self.sd

    def logits(self, patches: torch.Tensor) -> torch.Tensor:
        """One B-scan's `[head, class]`."""
        responses = self.detectors(self.standardised(patches).flatten(0, 2))
        return self._weighed(self._pooled(responses)[None])[0]

    def batch_logits(self, standardised: torch.Tensor, tile_counts: Sequence[int]) -> torch.Tensor:
        """`[scan, head, class]` from the `[tile, patch, channel]` of several B-scans in a row."""
        by_tile = self._pooled(self.detectors(standardised)).float()
        return self._weighed(torch.stack([self._pooled(x) for x in by_tile.split(tile_counts)]))

    def _pooled(self, responses: torch.Tensor) -> torch.Tensor:
        return responses.max(dim=-2).values if self.pooling == "max" else responses.mean(dim=-2)

    def _weighed(self, pooled: torch.Tensor) -> torch.Tensor:
        found = F.dropout(F.gelu(pooled), _DROPOUT, self.training)
        return (found.unflatten(1, (len(self.weight), -1, 1)) * self.weight).sum(dim=2) + self.bias
