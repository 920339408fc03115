"""Batches of patches that stay on the device, for training all heads at once."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from octdl.data.datamodule import FoldDataModule
from octdl.data.scans.bscan import LabelledScans
from octdl.evaluation.aggregation import balanced_weights
from octdl.networks.detectors import PatchBatch

_DRAWS_PER_EPOCH = 128, 1024  # the number of B-scans, within these bounds
_VALIDATION_SCANS = 32


class PatchDataModule(FoldDataModule):
    """Each head trains on the patients that it does not leave out, and is validated on the rest."""

    def __init__(
        self,
        fold: FoldDataModule,
        scans: LabelledScans,
        patches: torch.Tensor,
        tile_counts: np.ndarray,
        is_left_out: np.ndarray,
        batch_size: int,
    ) -> None:
        """`patches` is `[view, tile, patch, channel]`, and `is_left_out` is `[scan, head]`."""
        options: dict[str, Any] = {"seed": fold.seed, "batch_size": batch_size}
        super().__init__(scans, fold.val, fold.classes, positive=fold.positive, **options)
        self._patches, self._tile_counts, self._is_left_out = patches, tile_counts, is_left_out
        self._first_tiles = tile_counts.cumsum() - tile_counts
        self._chances = balanced_weights(scans.units["patient"], scans.labels)
        self._rng = np.random.default_rng(fold.seed)

    def setup(self, stage: str | None = None) -> None:
        """Do nothing, since the ROIs are already cut and encoded."""

    def train_dataloader(self) -> DataLoader[Any]:
        draws = np.clip(len(self._chances), *_DRAWS_PER_EPOCH)
        steps: Any = range(-(-draws // self.batches.batch_size))
        return DataLoader(steps, batch_size=None, collate_fn=self._training_batch)

    def val_dataloader(self) -> DataLoader[Any]:
        """Serve a fixed sample, which is enough for the learning curve and for callbacks."""
        keys = np.random.default_rng(self.seed).exponential(1 / self._chances)
        scans = np.array([x for x in keys.argsort() if self._is_left_out[x].any()], int)
        batches: Any = [scans[:_VALIDATION_SCANS]] if len(scans) else []
        generator = torch.Generator()  # or validating would disturb dropout's stream
        return DataLoader(batches, None, collate_fn=self._validation_batch, generator=generator)

    def teardown(self, stage: str) -> None:
        self._patches = torch.empty(0)

    def _training_batch(self, step: Any) -> tuple[PatchBatch, torch.Tensor]:
        scans = self._rng.choice(len(self._chances), self.batches.batch_size, p=self._chances)
        views = self._rng.integers(len(self._patches), size=len(scans))
        return self._batch(scans, views, ~self._is_left_out[scans])

    def _validation_batch(self, scans: Any) -> tuple[PatchBatch, torch.Tensor]:
        return self._batch(scans, 0 * scans, self._is_left_out[scans])

    def _batch(
        self, scans: np.ndarray, views: np.ndarray, is_scored: np.ndarray
    ) -> tuple[PatchBatch, torch.Tensor]:
        """There is one label for each pair of a scan and a head that `is_scored`."""
        counts = self._tile_counts[scans]
        starts = self._first_tiles[scans] + self._patches.shape[1] * views
        tiles = np.concatenate([x + np.arange(n) for x, n in zip(starts, counts, strict=True)])
        rows = torch.from_numpy(tiles).to(self._patches.device, non_blocking=self._patches.is_cuda)
        patches = self._patches.flatten(0, 1).index_select(0, rows)
        labels = self.train.labels[scans].repeat(is_scored.sum(axis=1))
        pairs = torch.from_numpy(np.flatnonzero(is_scored))
        is_tile = torch.from_numpy(np.arange(counts.max()) < counts[:, None])
        return PatchBatch(patches, is_tile, pairs), torch.from_numpy(labels)
