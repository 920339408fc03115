"""Fitting, running and saving torch modules."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback
from safetensors.torch import save
from torch import nn

from octdl.data.crops import Cutout, resize_and_scale, to_images
from octdl.data.datamodule import OCTDataModule
from octdl.files import write_bytes
from octdl.methods.base import FitContext, Graph
from octdl.training.callbacks import History
from octdl.training.classifier import OCTClassifier
from octdl.training.hardware import in_cached_parts, plain_float32
from octdl.training.trainer import fit_classifier
from octdl.transforms import Augment


class FromPixels(nn.Module):
    """A network behind the resizing and scaling of its ROIs. `forward` is what ONNX gets."""

    def __init__(self, network: nn.Module, size: tuple[int, int]) -> None:
        super().__init__()
        self.network, self.size = network, size

    def forward(self, rois: torch.Tensor, limits: torch.Tensor) -> torch.Tensor:
        return self.network(resize_and_scale(rois, limits[0], limits[1], self.size))

    def run(
        self, cutouts: Sequence[Cutout], augment: Augment = (), dtype: torch.dtype = torch.float32
    ) -> np.ndarray:
        """Do the same for cutouts of any sizes, in batches that fit on the network's device."""
        try:
            with plain_float32():
                device = next(self.parameters()).device
                parts = in_cached_parts(to_images(cutouts, self.size, device, augment))
                return torch.cat([self.network(x).to(dtype) for x in parts]).cpu().numpy()
        except torch.OutOfMemoryError:
            if len(cutouts) == 1:
                raise
        parts, half = (), len(cutouts) // 2  # which frees the images
        return np.concatenate(
            [self.run(x, augment, dtype) for x in (cutouts[:half], cutouts[half:])]
        )

    def graph(self, file: Path, output: str) -> Graph:
        examples = {"rois": torch.rand(2, 1, 45, 77), "range": torch.tensor([0.0, 1.0])}
        return Graph(file, self, examples, {0: "count", 2: "rows", 3: "columns"}, output)


def fit_network(
    network: nn.Module,
    data: OCTDataModule,
    trainer_arguments: Mapping[str, Any],
    context: FitContext,
    callbacks: Sequence[Callback] = (),
    **recipe: Any,
) -> list[dict[str, float]]:
    """Train a network, and return its learning curves.

    `recipe` has the method's arguments for `OCTClassifier`, which the user's choices replace.
    """
    chosen = {x: built for x in ("optimizer", "scheduler", "loss") if (built := context.build(x))}
    history = History(context.progress)
    fit_classifier(
        OCTClassifier(network, data.classes, **recipe | chosen),
        data,
        trainer_arguments,
        context.checkpoint,
        callbacks=[*(context.build("callbacks") or ()), *callbacks, history],
        logger=list(context.loggers) or False,
        default_root_dir=context.folder,
    )
    return history.curves


def save_weights(module: nn.Module, file: Path) -> None:
    """Save as safetensors, without making the file private as `save_file` would."""
    state = module.state_dict().items()
    write_bytes(file, save({name: x.cpu().contiguous().clone() for name, x in state}))
