"""What the neural methods share: fitting with Lightning, and saving."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal
from weakref import WeakSet

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from safetensors.torch import load_file
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from octdl.data.datamodule import FoldDataModule
from octdl.data.scans.bscan import Bscan
from octdl.errors import InputError
from octdl.files import write_json
from octdl.methods.base import FitContext, Graph, Method
from octdl.methods.bundle import GRAPH, read_manifest, read_seen
from octdl.methods.modules import FromPixels, fit_network, save_weights
from octdl.methods.rois import RoiScorer, ScoringSettings
from octdl.settings import Fraction, Settings
from octdl.training.callbacks import BestWeights, LastEpoch, Patience
from octdl.training.hardware import best_memory_format
from octdl.training.trainer import device_of
from octdl.transforms import Flip

_trained_layers: "WeakSet[nn.Module]" = WeakSet()


class Plateau(Settings):
    epochs: PositiveInt = 5
    factor: Fraction = 0.2
    min_learning_rate: NonNegativeFloat = 1e-8

    def scheduler(self, optimizer: torch.optim.Optimizer) -> ReduceLROnPlateau:
        options: dict[str, Any] = {"threshold": 0, "eps": 0, "min_lr": self.min_learning_rate}
        return ReduceLROnPlateau(optimizer, "min", self.factor, self.epochs - 1, **options)


class NeuralSettings(ScoringSettings):
    """`conf/method/resnet.yaml` describes each setting."""

    weights: Path | None = None
    balance: Literal["oversample", "weights", "none"] = "weights"
    learning_rate: PositiveFloat = 5e-5
    l2: NonNegativeFloat = 1e-5
    patience: PositiveInt = 20
    plateau: Plateau | None = None


class NeuralMethod[SettingsT: NeuralSettings](RoiScorer, Method[SettingsT]):
    """A subclass supplies the network and its input size."""

    settings_type = NeuralSettings
    uses_trainer = needs_validation = True
    network: nn.Module

    @property
    def exported_start(self) -> Path | None:
        """The exported model that training starts from."""
        weights = self.settings.weights
        return weights if weights and weights.is_dir() else None

    @property
    @abstractmethod
    def input_size(self) -> tuple[int, int]:
        """The rows and columns that every ROI is resized to."""

    @abstractmethod
    def build_network(self, class_count: int) -> nn.Module:
        """Make the network, with random weights."""

    def initialise(self, data: FoldDataModule) -> None:
        """Give `self.network` its starting point."""

    def prepare(self) -> None:
        super().prepare()
        if self.exported_start:
            self._load_exported(self.exported_start, self.build_network(class_count=2), [])

    def seen_files(self) -> set[str]:
        return set(read_seen(self.exported_start)) if self.exported_start else set()

    def fit(self, data: FoldDataModule, context: FitContext) -> None:
        settings, device = self.settings, device_of(self.trainer_arguments)
        data.augment = [Flip(), *data.augment] if settings.flip else data.augment
        data.configure(
            roi=settings.roi,
            input_size=self.input_size,
            intensity_range=settings.intensity_range,
            oversample=settings.balance == "oversample",
            batch_size=settings.batch_size,
        )
        data.device = device
        data.setup()
        self.cutter, self.intensity = data.cutter, data.cutter.intensity
        self.class_count = len(data.classes)
        torch.manual_seed(data.seed)
        self.network = self.build_network(self.class_count)
        if self.exported_start:
            self._load_exported(self.exported_start, self.network, data.classes)
        self.initialise(data)
        _check_untrained(self.network)
        self._move_to(device)
        callbacks = [Patience(settings.patience), BestWeights()]
        callbacks += [LastEpoch(context.checkpoint, data.seed)] if context.checkpoint else []
        weights = class_weights(data.train_counts) if settings.balance == "weights" else None
        self._curves = fit_network(
            self.network,
            data,
            self.trainer_arguments,
            context,
            callbacks,
            learning_rate=settings.learning_rate,
            l2=settings.l2,
            class_weights=weights,
            scheduler=settings.plateau and settings.plateau.scheduler,
        )
        self._move_to(device)
        self.network.eval()

    def embed(self, scans: Sequence[Bscan]) -> np.ndarray:
        """Average the input of the last linear or convolutional layer over a scan's ROIs."""
        layers = [x for x in self.network.modules() if isinstance(x, nn.Linear | nn.Conv2d)]
        run, rows = FromPixels(_LastInput(self.network, layers), self.input_size).run, []
        for scan in scans:
            cutouts = self.cutter.cut([scan], self.views(scan)[0])
            rows.append(run(cutouts).mean(axis=0) if cutouts else np.full(1, np.nan))
        return np.stack(np.broadcast_arrays(*rows))

    def learning_curves(self) -> list[dict[str, float]]:
        return self._curves

    def save(self, folder: Path) -> None:
        save_weights(self.network, folder / "model.safetensors")
        about = {"class_count": self.class_count, "intensity": self.intensity.to_json()}
        write_json(folder / "model.json", about | {"roi": self.cutter.layout.model_dump()})

    def load(self, folder: Path) -> None:
        self.restore(folder)
        self.network = self.build_network(self.class_count).eval()
        self.network.load_state_dict(load_file(folder / "model.safetensors"))
        self._move_to(device_of(self.trainer_arguments))

    def graphs(self, folder: Path) -> Iterator[Graph]:
        self.network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        yield self._scoring.graph(folder / GRAPH, "probabilities")

    def _load_exported(self, model: Path, network: nn.Module, classes: list[str]) -> None:
        """Take the weights of an exported model's first fold, and its head if the classes agree."""
        manifest = read_manifest(model)
        state = load_file(model / f"fold{manifest.folds[0]}" / "model.safetensors")
        fresh = network.state_dict()
        if classes != manifest.classes:
            state |= {name: x for name, x in fresh.items() if name.startswith("head.")}
        if {name: x.shape for name, x in state.items()} != {k: x.shape for k, x in fresh.items()}:
            raise InputError(
                f"method.weights={model} holds another network than this method's. "
                f"It is method={manifest.method}, with the settings in its model.json."
            )
        network.load_state_dict(state)

    def _move_to(self, device: torch.device) -> None:
        layout = best_memory_format(device)
        self.network.to(device, torch.float32, memory_format=layout)  # type: ignore[call-overload]
        self._scoring = FromPixels(nn.Sequential(self.network, nn.Softmax(dim=1)), self.input_size)
        self.forward = self._scoring.run


class _LastInput(nn.Module):
    """Runs a network, and returns the input of whichever of the `layers` it calls last."""

    def __init__(self, network: nn.Module, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.network, self._layers = network, layers

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        last = {"input": images}
        with ExitStack() as hooks:
            for layer in self._layers:
                hook = layer.register_forward_pre_hook(lambda _, x: last.update(input=x[0]))
                hooks.enter_context(hook)
            self.network(images)
        return last["input"].reshape(*last["input"].shape[:2], -1).mean(dim=2)


def class_weights(counts: np.ndarray) -> np.ndarray:
    """Return weights that give each class the same total, and average 1 over the examples."""
    return counts.sum() / (len(counts) * counts)


def _check_untrained(network: nn.Module) -> None:
    """Refuse a layer that an earlier fit has trained, such as one kept in a global variable."""
    layers = [
        layer
        for layer in network.modules()
        if any(x.requires_grad for x in layer.parameters(recurse=False))
        or getattr(layer, "track_running_stats", False)
    ]
    if any(layer in _trained_layers for layer in layers):
        raise InputError(
            "build_network gave layers that an earlier fit has trained, perhaps on this fold's "
            "test patients. Make the layers in build_network or __init__, not once for all."
        )
    _trained_layers.update(layers)
