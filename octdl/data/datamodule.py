"""The training and validation sides of one fold. Test scans never enter it."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from octdl.data.crops import FLIP, SCAN, CropDataset, Crops, Preprocessing, flipped, in_batches
from octdl.data.samplers import TrainingSampler
from octdl.data.scans.bscan import LabelledScans
from octdl.errors import InputError
from octdl.imaging.intensity import IntensityMap

_MAX_RESIDENT_BYTES = 2 << 30


class _Rows(NamedTuple):
    """A batch of images that are on the device already."""

    rows: np.ndarray
    flip: np.ndarray
    scan: np.ndarray


class _RowFinder:
    """Stands in for a `CropDataset` whose boxes are all resident."""

    def __init__(self, boxes: np.ndarray) -> None:
        self._row_of = {tuple(box): row for row, box in enumerate(boxes[:, :FLIP].tolist())}

    def __getitem__(self, boxes: np.ndarray) -> _Rows:
        rows = [self._row_of[tuple(box)] for box in boxes[:, :FLIP].tolist()]
        return _Rows(np.array(rows), boxes[:, FLIP].astype(bool), boxes[:, SCAN].copy())


class FoldDataModule(LightningDataModule):
    """Feeds every method.

    A method that works on whole B-scans reads `train`, `val` and `intensity`. A network first
    calls `serve_crops`; its batches are then images `[box, 1, rows, columns]` and class numbers.
    ROIs that never move are resized once and stay on the device, if they are few enough.
    """

    def __init__(
        self,
        train: LabelledScans,
        val: LabelledScans,
        classes: Sequence[str],
        *,
        positive: int,
        seed: int,
        workers: int = 0,
    ) -> None:
        super().__init__()
        self.train = train.take(np.flatnonzero([not scan.flaw for scan in train.scans]))
        self.val, self.classes, self.positive = val, classes, positive
        self.seed, self._workers = seed, workers
        if missing := set(range(len(classes))) - set(self.train.labels.tolist()):
            flaws = {x.flaw for x in train.take(np.flatnonzero(train.labels == min(missing))).scans}
            raise InputError(
                f"No training scan of the class {classes[min(missing)]} can be used: "
                f"{'; '.join(sorted(flaws))}. findings.csv lists them."
            )
        self.intensity = IntensityMap.fit((s.scale, s.low, s.high) for s in self.train.scans)

    def serve_crops(
        self,
        preprocessing: Preprocessing,
        input_size: tuple[int, int],
        *,
        batch_size: int,
        oversample: bool,
        flip: bool,
    ) -> None:
        self._input_size, self._batch_size = input_size, batch_size
        # One dataset for both sides: a box's scan number then also finds its label.
        self._crops = CropDataset([*self.train.scans, *self.val.scans], preprocessing)
        labels = np.concatenate([self.train.labels, self.val.labels])
        self._labels = torch.from_numpy(labels)
        for_training = self._crops.boxes[:, SCAN] < len(self.train.scans)
        self._train_boxes = self._crops.boxes[for_training]
        self._val_boxes = self._crops.boxes[~for_training]
        self.train_counts = np.bincount(
            labels[self._train_boxes[:, SCAN]], minlength=len(self.classes)
        )
        if not self.train_counts.all() or not len(self._val_boxes):
            empty = self.classes[int(self.train_counts.argmin())]
            side = "validation" if self.train_counts.all() else f"training class {empty}"
            raise InputError(
                f"No ROI is left for {side}: its scans are blank or too small for method.roi."
            )
        self.sampler = TrainingSampler(
            self._crops,
            self._train_boxes,
            labels,
            batch_size=batch_size,
            oversample=oversample,
            flip=flip,
            seed=self.seed,
        )
        self._flip, self._resident = flip, None
        shape = len(self._crops.boxes), 1, *input_size
        if not (
            preprocessing.layout.moves or self._workers or 4 * prod(shape) > _MAX_RESIDENT_BYTES
        ):
            self._resident = torch.empty(shape)
            for rows in in_batches(np.arange(shape[0]), batch_size):
                self._resident[rows] = self._crops[self._crops.boxes[rows]].images(input_size)

    def train_dataloader(self) -> DataLoader[Crops]:
        return self._loader(self.sampler)

    def val_dataloader(self) -> DataLoader[Crops]:
        return self._loader(in_batches(self._val_boxes, self._batch_size))

    def plain_training_images(self) -> Iterable[torch.Tensor]:
        """Every training ROI once, without augmentation."""
        if self._resident is not None:
            return self._resident[: len(self._train_boxes)].split(self._batch_size)
        batches = in_batches(self._train_boxes, self._batch_size)
        return (self._crops[boxes].images(self._input_size) for boxes in batches)

    def on_after_batch_transfer(
        self, batch: Any, dataloader_idx: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self._labels = self._labels.to(batch.scan.device)
        if self._resident is None:
            return batch.images(self._input_size), self._labels[batch.scan]
        self._resident = self._resident.to(batch.scan.device)
        images = self._resident.index_select(0, batch.rows)
        return flipped(images, batch.flip) if self._flip else images, self._labels[batch.scan]

    def teardown(self, stage: str) -> None:
        """Lightning's cycles of references would keep the images into later folds."""
        self._resident = None

    def _loader(self, batches: Iterable[np.ndarray]) -> DataLoader[Crops]:
        return DataLoader(
            self._crops if self._resident is None else _RowFinder(self._crops.boxes),  # type: ignore[arg-type]
            batch_size=None,
            sampler=batches,
            num_workers=self._workers,
            persistent_workers=self._workers > 0,
            multiprocessing_context="spawn" if self._workers else None,
            generator=torch.Generator(),  # or starting an epoch would disturb dropout's stream
        )
