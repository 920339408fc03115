"""What the neural methods share: fitting with Lightning, and saving."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any, Literal
from weakref import WeakSet

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pytorch_lightning import Callback
from safetensors.torch import load_file
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from octdl.data.datamodule import FoldDataModule
from octdl.data.scans.bscan import Bscan, LabelledScans
from octdl.errors import InputError
from octdl.files import write_json
from octdl.methods.base import FitContext, Graph, Method
from octdl.methods.bundle import GRAPH, read_manifest, read_seen
from octdl.methods.calibration import fit_scaling, log_of
from octdl.methods.modules import FromPixels, fit_network, save_weights
from octdl.methods.rois import FORMAT_2_ROI, RoiScorer, ScoringSettings
from octdl.progress import ProgressCallback, progress_between
from octdl.settings import Fraction, Settings, flattened
from octdl.training.callbacks import BestWeights, LastEpoch, Patience
from octdl.training.classifier import warmup_cosine
from octdl.training.hardware import best_memory_format
from octdl.training.trainer import device_of
from octdl.transforms import Flip

_RELATIVE_RATE = 0.004  # Adam moves each weight by about its learning rate, whatever its size
_MIN_EPOCHS, _MAX_EPOCHS = 10, 100  # of a fit whose length follows from its `min_steps`
_trained_layers: "WeakSet[nn.Module]" = WeakSet()


class Plateau(Settings):
    epochs: PositiveInt = 5
    factor: Fraction = 0.2
    min_learning_rate: NonNegativeFloat = 1e-8

    def scheduler(self, optimizer: torch.optim.Optimizer, idle_epochs: int) -> ReduceLROnPlateau:
        options: dict[str, Any] = {"threshold": 0, "eps": 0, "min_lr": self.min_learning_rate}
        scheduler = ReduceLROnPlateau(optimizer, "min", self.factor, self.epochs - 1, **options)
        scheduler.cooldown_counter = idle_epochs
        return scheduler


class NeuralSettings(ScoringSettings):
    """`conf/method/resnet.yaml` describes each setting."""

    weights: Path | None = None
    balance: Literal["oversample", "weights", "none"] = "weights"
    learning_rate: PositiveFloat | None = 5e-5
    l2: NonNegativeFloat = 1e-5
    patience: PositiveInt | None = 20
    plateau: Plateau | None = None
    min_steps: NonNegativeInt = 0
    cosine: bool = False
    calibrate: bool = False
    shrink_threshold: bool = True


class NeuralMethod[SettingsT: NeuralSettings](RoiScorer, Method[SettingsT]):
    """A subclass supplies the network and its input size."""

    settings_type = NeuralSettings
    uses_trainer = needs_validation = True
    format_2_settings = Method.format_2_settings | {
        **dict(flattened(FORMAT_2_ROI, "method.roi.")),
        "method.roi.min_sharpness": 0.0,
        "method.min_steps": 0,
        "method.cosine": False,
        "method.calibrate": False,
        "method.shrink_threshold": True,
    }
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
        self._curves = self._train(data, context)
        self._move_to(device)
        self.network.eval()
        if settings.calibrate and self.class_count > 2:  # two classes get a threshold instead
            self._calibrate(data.val, context.progress)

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
        about |= {"roi": self.cutter.layout.model_dump()}
        write_json(folder / "model.json", about | self.saved_scaling())

    def load(self, folder: Path) -> None:
        self.restore(folder)
        self.network = self.build_network(self.class_count).eval()
        self.network.load_state_dict(load_file(folder / "model.safetensors"))
        self._move_to(device_of(self.trainer_arguments))

    def graphs(self, folder: Path) -> Iterator[Graph]:
        self.network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        yield self._scoring.graph(folder / GRAPH, "probabilities")

    def _train(self, data: FoldDataModule, context: FitContext) -> list[dict[str, float]]:
        settings, arguments = self.settings, dict(self.trainer_arguments)
        min_epochs = ceil(settings.min_steps / ceil(len(data.sampler) / settings.batch_size))
        callbacks: list[Callback] = []
        epochs = min(max(min_epochs, _MIN_EPOCHS), _MAX_EPOCHS)
        if settings.patience:
            callbacks = [Patience(settings.patience, min_epochs), BestWeights()]
            epochs = _MAX_EPOCHS
        if arguments.get("max_epochs", 0) is None and "max_steps" not in arguments:
            arguments["max_epochs"] = epochs
        if context.checkpoint:
            callbacks.append(LastEpoch(context.checkpoint, data.seed))
        scheduler: Any = warmup_cosine if settings.cosine else None
        if settings.plateau:
            scheduler = partial(settings.plateau.scheduler, idle_epochs=min_epochs)
        weights = class_weights(data.train_counts) if settings.balance == "weights" else None
        return fit_network(
            self.network,
            data,
            arguments,
            context,
            callbacks,
            learning_rate=settings.learning_rate or _RELATIVE_RATE * weight_size(self.network),
            l2=settings.l2,
            class_weights=weights,
            scheduler=scheduler,
        )

    def _calibrate(self, val: LabelledScans, progress: ProgressCallback) -> None:
        scores = self.score(val.scans, progress_between(progress, 1, 1)).without_flawed(val.scans)
        kept = ~np.isnan(scores.augmented[:, 0])
        logits = log_of(scores.augmented[kept])
        self.scaling = fit_scaling(logits, val.labels[kept], val.units["patient"][kept])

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


def weight_size(network: nn.Module) -> float:
    """Return the root mean square of the median layer's weights."""
    kernels = [x for x in network.parameters() if x.ndim > 1]
    return float(np.median([x.square().mean().sqrt().item() for x in kernels]))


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
