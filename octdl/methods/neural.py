"""What the neural methods share: fitting with Lightning, scoring ROIs, and saving."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from octdl.data.crops import Crops, Preprocessing
from octdl.data.datamodule import FoldDataModule
from octdl.data.layouts import Layout
from octdl.errors import InputError
from octdl.files import read_json, write_json
from octdl.imaging.intensity import IntensityMap
from octdl.methods.base import Graph, Method, Monitor
from octdl.methods.bundle import GRAPH, read_manifest, read_seen
from octdl.methods.hardware import best_memory_format, in_cached_parts, plain_float32
from octdl.methods.modules import FromPixels, save_weights
from octdl.methods.scorer import RoiScorer
from octdl.methods.trainer import build_trainer, device_of, run_trainer
from octdl.methods.training import Recipe, Training

_SHAPING = ("backbone", "separable")
_trained_layers: "WeakSet[nn.Module]" = WeakSet()


class NeuralSettings(Recipe):
    roi: Layout
    weights: Path | None


NeuralSettingsT = TypeVar("NeuralSettingsT", bound=NeuralSettings)


class NeuralMethod(RoiScorer, Method[NeuralSettingsT]):
    """A subclass supplies the network and its input size."""

    uses_trainer = needs_validation = True
    network: nn.Module

    def __init__(self, settings: NeuralSettingsT, trainer: Mapping[str, Any]) -> None:
        super().__init__(settings, trainer)
        self.tta_draws, self.tta_flip = settings.tta_draws, settings.flip
        self.batch_size = settings.batch_size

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
        """The network, with random weights."""

    def initialise(self, data: FoldDataModule) -> None:
        """Give `self.network` its starting point."""

    def prepare(self) -> None:
        super().prepare()
        if self.exported_start:
            self._take_over(self.exported_start, self.build_network(class_count=2), [])

    def seen_files(self) -> set[str]:
        return set(read_seen(self.exported_start)) if self.exported_start else set()

    def fit(self, data: FoldDataModule, monitor: Monitor) -> None:
        settings = self.settings
        self._adopt(len(data.classes), data.intensity)
        data.serve_crops(
            self.preprocessing,
            self.input_size,
            batch_size=settings.batch_size,
            oversample=settings.balance == "oversample",
            flip=settings.flip,
        )
        trainer = build_trainer(
            self.trainer_arguments, logger=monitor.logger, default_root_dir=monitor.logger.log_dir
        )
        torch.manual_seed(data.seed)
        self.network = self.build_network(self.class_count)
        if self.exported_start:
            self._take_over(self.exported_start, self.network, list(data.classes))
        self.initialise(data)
        _claim(self.network)
        self._move_to(trainer.strategy.root_device)
        training = Training(self.network, settings, data.train_counts, monitor, data.seed)
        last = monitor.checkpoint if monitor.checkpoint and _is_whole(monitor.checkpoint) else None
        options = {"datamodule": data, "ckpt_path": last, "weights_only": True}
        run_trainer(trainer, training, self.trainer_arguments, **options)
        self._curves = training.curves
        self._move_to(trainer.strategy.root_device)

    def probabilities(self, batches: Iterable[Crops]) -> np.ndarray:
        self.network.eval()
        with plain_float32():
            images = (x.images(self.input_size, self._device) for x in batches)
            logits = [self.network(part) for x in images for part in in_cached_parts(x)]
        return torch.cat(logits).softmax(dim=1).cpu().double().numpy()

    def learning_curves(self) -> list[dict[str, float]]:
        return self._curves

    def save(self, folder: Path) -> None:
        save_weights(self.network, folder / "model.safetensors")
        about = {"class_count": self.class_count, "intensity": self.intensity.to_json()}
        write_json(folder / "model.json", about)

    def load(self, folder: Path) -> None:
        saved = read_json(folder / "model.json")
        self._adopt(saved["class_count"], IntensityMap.from_json(saved["intensity"]))
        self.network = self.build_network(self.class_count)
        self.network.load_state_dict(load_file(folder / "model.safetensors"))
        self._move_to(device_of(self.trainer_arguments))

    def graphs(self, folder: Path) -> Iterator[Graph]:
        self.network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        scoring = FromPixels(nn.Sequential(self.network, nn.Softmax(dim=1)), self.input_size)
        yield scoring.graph(folder / GRAPH, "probabilities")

    def _adopt(self, class_count: int, intensity: IntensityMap) -> None:
        self.class_count, self.intensity = class_count, intensity
        self.preprocessing = Preprocessing(self.settings.roi, intensity)

    def _take_over(self, model: Path, network: nn.Module, classes: list[str]) -> None:
        """The weights of an exported model's first fold. Its head only if the classes are its."""
        manifest = read_manifest(model)
        state = load_file(model / f"fold{manifest.folds[0]}" / "model.safetensors")
        own = network.state_dict()
        if classes != manifest.classes:
            state |= {name: x for name, x in own.items() if name.startswith("head.")}
        if {name: x.shape for name, x in state.items()} != {k: x.shape for k, x in own.items()}:
            shape = [
                f"method.{k}={manifest.settings[k]}" for k in _SHAPING if k in manifest.settings
            ]
            raise InputError(
                f"method.weights={model} holds another network than this method's. "
                f"It is method={' '.join([manifest.method, *shape])}."
            )
        network.load_state_dict(state)

    def _move_to(self, device: torch.device) -> None:
        self._device = device
        self.network.to(device, torch.float32, memory_format=best_memory_format(device))  # type: ignore[call-overload]


def _is_whole(checkpoint: Path) -> bool:
    """If not, training starts anew."""
    try:
        with ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except (OSError, BadZipFile):
        return False


def _claim(network: nn.Module) -> None:
    """Refuse a layer that an earlier fit has trained, as one that a module or a class keeps."""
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
