"""A timm backbone with a linear head."""

from typing import Any

import torch
from torch import nn


class BackboneClassifier(nn.Module):
    """Copies grey to three channels and normalises them as the backbone's weights expect."""

    mean: torch.Tensor
    sd: torch.Tensor

    def __init__(self, backbone: Any, class_count: int, input_size: tuple[int, int]) -> None:
        """`backbone` is a timm model made with `num_classes=0`, so it returns pooled features."""
        super().__init__()
        self.backbone = backbone
        self.register_buffer("mean", torch.tensor(backbone.pretrained_cfg["mean"]).view(-1, 1, 1))
        self.register_buffer("sd", torch.tensor(backbone.pretrained_cfg["std"]).view(-1, 1, 1))
        with torch.no_grad():
            _, features = backbone.eval()(torch.zeros(1, len(self.mean), *input_size)).shape
        self.head = nn.Linear(features, class_count)
        self.train()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.backbone((images - self.mean) / self.sd))
