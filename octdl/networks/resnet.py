"""The small residual network of Luo et al. (2022)."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

_CHANNELS = (4, 8, 16, 32, 64)
_FEATURES = 128


class StripResNet(nn.Module):
    """For two classes it has 150,545 parameters, or 21,925 if `separable`."""

    mean: torch.Tensor
    sd: torch.Tensor

    def __init__(self, class_count: int, *, separable: bool = False, dropout: float = 0.5) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(0.0))
        self.register_buffer("sd", torch.tensor(1.0))
        self.features = nn.Sequential(
            _conv3(1, _CHANNELS[0], separable=False),
            nn.ReLU(inplace=True),
            *(_Block(inputs, outputs, separable) for inputs, outputs in pairwise(_CHANNELS)),
            _conv3(_CHANNELS[-1], _FEATURES, separable),
            nn.ReLU(inplace=True),
        )
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(_FEATURES, 1 if class_count == 2 else class_count)
        for layer in self.modules():  # as Keras, which the paper used
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.features((images - self.mean) / self.sd).mean(dim=(2, 3))
        logits = self.head(self.dropout(features))
        # The softmax of (0, z) is the paper's sigmoid of z.
        return F.pad(logits, (1, 0)) if self.head.out_features == 1 else logits


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, separable: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _conv3(inputs, outputs, separable),
            nn.ReLU(inplace=True),
            _conv3(outputs, outputs, separable),
            nn.MaxPool2d(2, ceil_mode=True),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Slicing equals a stride of 2, whose channels-last backward pass crashes torch 2.14 on CPU.
        # Done with the channels last, it gives a gradient in that layout too.
        skipped = x.permute(0, 2, 3, 1)[:, ::2, ::2].permute(0, 3, 1, 2)
        return F.relu(self.body(x) + self.shortcut(skipped), inplace=True)


def _conv3(inputs: int, outputs: int, separable: bool) -> nn.Module:
    if not separable:
        return nn.Conv2d(inputs, outputs, 3, padding=1)
    depthwise = nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs, bias=False)
    return nn.Sequential(depthwise, nn.Conv2d(inputs, outputs, 1))
