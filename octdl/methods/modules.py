"""Saving torch modules, and leading raw pixels into them."""

from pathlib import Path

import torch
from safetensors.torch import save
from torch import nn

from octdl.data.crops import network_input
from octdl.files import write_bytes
from octdl.methods.base import Graph


class FromPixels(nn.Module):
    """A network behind the resizing and scaling of its ROIs."""

    def __init__(self, network: nn.Module, size: tuple[int, int]) -> None:
        super().__init__()
        self.network, self.size = network, size

    def forward(self, rois: torch.Tensor, limits: torch.Tensor) -> torch.Tensor:
        return self.network(network_input(rois, limits[0], limits[1], self.size))

    def graph(self, file: Path, output: str) -> Graph:
        examples = {"rois": torch.rand(2, 1, 45, 77), "range": torch.tensor([0.0, 1.0])}
        return Graph(file, self, examples, {0: "count", 2: "rows", 3: "columns"}, output)


def save_weights(module: nn.Module, file: Path) -> None:
    """Not by `save_file`, which makes the file readable by its owner alone."""
    write_bytes(file, save({name: x.cpu().contiguous() for name, x in module.state_dict().items()}))
