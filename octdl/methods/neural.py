"""What the neural methods share: fitting with Lightning, scoring ROIs, and saving."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from pytorch_lightning.utilities import move_data_to_device
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from safetensors.torch import load_file, save_file
from torch import nn

from octdl.data.crops import SCAN, CropDataset, Preprocessing
from octdl.data.datamodule import FoldDataModule
from octdl.data.layouts import Layout
from octdl.data.samplers import in_batches, tta_boxes
from octdl.data.scans import Bscan
from octdl.errors import InputError, first_line
from octdl.evaluation.aggregation import mean_by_unit
from octdl.files import read_json, write_json
from octdl.imaging.intensity import IntensityMap
from octdl.imaging.outlines import Outlines, along
from octdl.methods.base import Method, Monitor, Scores
from octdl.methods.hardware import best_memory_format, reusing_memory
from octdl.methods.trainer import build_trainer, quiet_lightning
from octdl.methods.training import Recipe, Training
from octdl.progress import Report


class NeuralSettings(Recipe):
    roi: Layout


NeuralSettingsT = TypeVar("NeuralSettingsT", bound=NeuralSettings)


class NeuralMethod(Method[NeuralSettingsT]):
    """A subclass supplies the network and its input size."""

    uses_trainer = True
    network: nn.Module

    @property
    @abstractmethod
    def input_size(self) -> tuple[int, int]:
        """The rows and columns that every ROI is resized to."""

    @abstractmethod
    def build_network(self, class_count: int) -> nn.Module:
        """The network, with random weights."""

    def initialise(self, data: FoldDataModule) -> None:
        """Give `self.network` its starting point."""

    def fit(self, data: FoldDataModule, monitor: Monitor) -> None:
        settings = self.settings
        self._class_count = len(data.classes)
        self._preprocessing = Preprocessing(settings.roi, data.intensity, self.input_size)
        data.serve_crops(
            self._preprocessing,
            batch_size=settings.batch_size,
            oversample=settings.balance == "oversample",
            flip=settings.flip,
        )
        trainer = build_trainer(
            self.trainer_arguments, logger=monitor.logger, default_root_dir=monitor.logger.log_dir
        )
        torch.manual_seed(data.seed)
        self.network = self.build_network(self._class_count)
        self.initialise(data)
        self._move_to(trainer.strategy.root_device)
        training = Training(self.network, settings, data.train_counts, monitor)
        with quiet_lightning(), reusing_memory():
            try:
                trainer.fit(training, datamodule=data)
            except SystemExit as signalled:  # Lightning's answer to SIGTERM has the status 0
                raise KeyboardInterrupt from signalled
            except (MisconfigurationException, ValueError) as error:
                # Some arguments are wrong only for this many batches.
                if blamed := [key for key in self.trainer_arguments if key in str(error)]:
                    raise InputError(f"trainer.{blamed[0]}: {first_line(error)}.") from error
                raise
        self._curves = training.curves
        if training.best_state:
            self.network.load_state_dict(training.best_state)
        self._move_to(trainer.strategy.root_device)

    def score(self, scans: Sequence[Bscan], report: Report) -> Scores:
        dataset = CropDataset(scans, self._preprocessing)
        plain = augmented = dataset.boxes
        if self.settings.tta_draws:
            augmented = tta_boxes(dataset, draws=self.settings.tta_draws, flip=self.settings.flip)
        # A scan no wider than the window has only two distinct crops, however many are drawn.
        distinct, where = np.unique(np.concatenate([augmented, plain]), axis=0, return_inverse=True)
        by_box = self._probabilities(dataset, distinct, report)[where.ravel()]

        def by_scan(boxes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
            scores = np.full((len(scans), self._class_count), np.nan)
            scores[np.unique(boxes[:, SCAN])] = mean_by_unit(probabilities, boxes[:, SCAN])
            return scores

        cut = len(augmented)
        return Scores(by_scan(augmented, by_box[:cut]), by_scan(plain, by_box[cut:]))

    def outlines(self, scan: Bscan) -> Outlines:
        layout, (black, _) = self.settings.roi, self._preprocessing.intensity.range_of(scan.scale)
        rois = [layout.outline(scan, roi) for roi in layout.fixed(scan, black)]
        return Outlines(along(scan.surface()), rois)

    def learning_curves(self) -> list[dict[str, float]]:
        return self._curves

    def save(self, folder: Path) -> None:
        state = {name: x.cpu().contiguous() for name, x in self.network.state_dict().items()}
        save_file(state, folder / "model.safetensors")
        ranges = self._preprocessing.intensity.to_json()
        write_json(folder / "model.json", {"class_count": self._class_count, "intensity": ranges})

    def load(self, folder: Path) -> None:
        saved = read_json(folder / "model.json")
        intensity = IntensityMap.from_json(saved["intensity"])
        self._class_count = saved["class_count"]
        self._preprocessing = Preprocessing(self.settings.roi, intensity, self.input_size)
        self.network = self.build_network(self._class_count)
        self.network.load_state_dict(load_file(folder / "model.safetensors"))
        self._move_to(build_trainer(self.trainer_arguments, logger=False).strategy.root_device)

    def _move_to(self, device: torch.device) -> None:
        self._device = device
        self.network.to(device, torch.float32, memory_format=best_memory_format(device))  # type: ignore[call-overload]

    @torch.inference_mode()
    def _probabilities(self, dataset: CropDataset, boxes: np.ndarray, report: Report) -> np.ndarray:
        """Each box's class probabilities, in float32 whatever precision the training had."""
        self.network.eval()
        parts = [torch.empty(0, self._class_count, device=self._device)]
        batches = in_batches(boxes, self.settings.batch_size)
        with reusing_memory(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            for done, batch in enumerate(batches):
                report(done / len(batches), "scoring")
                crops = move_data_to_device(dataset[batch], self._device)
                parts.append(self.network(crops.images(self.input_size)).softmax(dim=1))
        probabilities = torch.cat(parts).cpu().double().numpy()
        if np.isnan(probabilities).any():
            raise InputError("Training diverged: the scores are NaN. Lower method.learning_rate.")
        return probabilities
