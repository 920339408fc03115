"""Lightning DataModules that read scans, split them by patient and serve batches of ROIs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from pydantic import BeforeValidator, NonNegativeInt, PositiveInt
from pytorch_lightning import LightningDataModule, LightningModule, Trainer
from torch.utils.data import DataLoader

from octdl.data.audit.findings import audit
from octdl.data.crops import CropDataset, CropSampler, Cutter, cache_limit_bytes
from octdl.data.labels.source import Source, Table
from octdl.data.labels.table import LabelTable
from octdl.data.layouts import Layout, Side, make_layout
from octdl.data.scans.bscan import LabelledScans
from octdl.data.scans.loading import ScanLoader
from octdl.data.scans.profile import IntensityRule, fit_intensity
from octdl.data.scans.store import Store, temporary_cache
from octdl.data.settings import DataSettings
from octdl.data.splits.folds import SplitSettings, make_splits
from octdl.data.splits.sides import check_fold, copy_links, sides_of_fold
from octdl.errors import InputError
from octdl.settings import Settings, checked
from octdl.transforms import Augment, Flip


def _as_square(size: Any) -> Any:
    return (size, size) if isinstance(size, int) else size


class BatchSettings(Settings):
    """What the loaders serve."""

    roi: Annotated[Layout, BeforeValidator(lambda roi: make_layout(roi))]
    input_size: Annotated[tuple[Side, Side], BeforeValidator(_as_square)]
    intensity_range: IntensityRule
    oversample: bool
    batch_size: PositiveInt
    num_workers: NonNegativeInt
    seed: NonNegativeInt


class OCTDataModule(LightningDataModule):
    """One fold of a label table, as batches `(images[n, 1, rows, columns], labels[n])`.

    The folds are those that `octdl train` makes with the same `seed` and `split`. `data` is a label
    table, as a path or a DataFrame. Other keywords are the `data.*` settings, such as `columns`.
    `docs/python.md` describes each argument.
    """

    train: LabelledScans
    val: LabelledScans
    test: LabelledScans
    device: torch.device | None = None
    """Where images are resized and kept until a Trainer says so."""

    def __init__(
        self,
        data: Table,
        *,
        roi: str | Mapping[str, Any] | Layout = "window",
        input_size: int | tuple[int, int] = (224, 224),
        augment: Augment = (Flip(),),  # noqa: B008
        oversample: bool = True,
        intensity_range: IntensityRule = "extremes",
        batch_size: int = 24,
        num_workers: int = 0,
        fold: int = 0,
        seed: int = 0,
        split: Mapping[str, Any] | None = None,
        cache: str | PathLike[str] | None = None,
        pattern: str | None = None,
        labels: str | PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        options = {name: x for name, x in locals().items() if name in BatchSettings.model_fields}
        self.batches = checked(BatchSettings, options, "")
        self._settings = checked(DataSettings, settings, "")
        self._split = checked(SplitSettings, split or {}, "split.")
        self._source, self._cache = (data, pattern, labels), cache
        self._fold, self.datasets = fold, dict[str, CropDataset]()
        if "positive" in settings or "workers" in settings:
            raise InputError(
                "positive is an argument of evaluate, and workers is num_workers here."
            )
        self.augment = list(augment) if isinstance(augment, Sequence) else [augment]
        for x in self.augment:
            if isinstance(x, type) or not callable(x):
                raise InputError(f"augment takes transforms such as Gain() and functions, not {x}.")

    @property
    def fold(self) -> int:
        """The fold and the seed are fixed. Another fold needs another DataModule."""
        return self._fold

    @property
    def seed(self) -> int:
        return self.batches.seed

    @property
    def batch_size(self) -> int:
        return self.batches.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self.batches = checked(BatchSettings, dict(self.batches) | {"batch_size": size}, "")
        if self.datasets:
            self.sampler.batch_size = size

    @cached_property
    def classes(self) -> list[str]:
        """The names of the classes. A label is a place in this list."""
        return self._table.classes

    def setup(self, stage: str | None = None) -> None:
        """Read, audit and split the scans, and place their ROIs. Later calls do nothing."""
        if self.datasets:
            return
        if not hasattr(self, "train"):
            self._read_and_split()
        batches = self.batches
        layout = batches.roi.candidates(self.train.scans)[0]
        self.cutter = Cutter(layout, fit_intensity(self.train.scans, batches.intensity_range))
        datasets = {
            role: CropDataset(side, role, self.classes, self.cutter, batches.input_size)
            for role, side in (("train", self.train), ("val", self.val), ("test", self.test))
        }
        datasets["train"].augment = self.augment
        self.train_counts = np.bincount(datasets["train"].crop_labels, minlength=len(self.classes))
        if not self.train_counts.all() or (self.val.scans and not datasets["val"]):
            empty = self.classes[int(self.train_counts.argmin())]
            side = "validation" if self.train_counts.all() else f"training class {empty}"
            raise InputError(f"No ROI is left for {side}: its scans are blank or too small.")
        self.datasets = datasets
        self.sampler = CropSampler(
            datasets["train"], batches.batch_size, batches.oversample, self.seed
        )

    def train_dataloader(self) -> DataLoader[Any]:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        return self._loader("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        return self._loader("test")

    def score_table(self, model: LightningModule, trainer: Trainer | None = None) -> pd.DataFrame:
        """Score the validation and test B-scans with `trainer.predict`, for `octdl.evaluate`.

        A B-scan's score is the mean of its ROIs' probabilities.
        """
        trainer = trainer or Trainer(devices=1, logger=False, enable_checkpointing=False)
        columns, parts = [f"p_{name}" for name in self.classes], []
        for role in (x for x in ("val", "test") if self.prepared_dataset(x)):
            dataset = self.datasets[role]
            batches: Any = trainer.predict(model, self._loader(role))
            if len(values := torch.cat(batches).double().cpu().numpy()) != len(dataset):
                raise InputError("This Trainer leaves out batches. Call score_table without it.")
            by_scan = pd.DataFrame(values, columns=columns).groupby(
                np.array([x.scan for x in dataset.crops])
            )
            scans = self.scans.iloc[getattr(self, role).units["bscan"]].reset_index(drop=True)
            parts.append(scans.assign(role=role).join(by_scan.mean()))
        scores = pd.concat(parts).eval("first_frame = frame - position")
        key, others = ["path", "first_frame", "first_column"], self._table.other_columns
        others = self._table.rows[key].join(others.drop(columns=scores.columns, errors="ignore"))
        scores = scores.merge(others, on=key).drop(columns=["position", "first_frame", "split"])
        return scores.assign(seed=self.seed, fold=self.fold, leaky=self._is_leaky)

    def state_dict(self) -> dict[str, Any]:
        """Loader processes draw their first epoch before Lightning tells the sampler its number."""
        return {"next_epoch": self.sampler.next_epoch} if self.datasets else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.setup()
        self.sampler.set_epoch(state_dict["next_epoch"])

    def teardown(self, stage: str) -> None:
        for dataset in self.datasets.values():
            dataset.clear_cache()

    def prepared_dataset(self, role: str) -> CropDataset:
        """Return a side's dataset. ROIs that never change are resized once, if they fit."""
        self.setup()
        dataset, batches = self.datasets[role], self.batches
        if not batches.num_workers:
            dataset.device = self.trainer.strategy.root_device if self.trainer else self.device
            size_bytes = 4 * len(dataset) * prod(dataset.size)
            if (
                dataset.is_fixed
                and role != "test"
                and size_bytes <= cache_limit_bytes(dataset.device)
            ):
                dataset.cache_images()
        return dataset

    def _loader(self, role: str) -> DataLoader[Any]:
        workers = self.batches.num_workers
        return DataLoader(
            self.prepared_dataset(role),  # type: ignore[arg-type]
            batch_size=self.batches.batch_size,
            sampler=self.sampler if role == "train" else None,
            num_workers=workers,
            persistent_workers=workers > 0,
            multiprocessing_context="spawn" if workers else None,
            generator=torch.Generator(),  # or starting an epoch would disturb dropout's stream
        )

    @cached_property
    def _table(self) -> LabelTable:
        table = self._settings.label_table(Source.of(*self._source), self._split.by == "patient")
        table.check_has_two_classes()
        return table

    def _read_and_split(self) -> None:
        table, settings = self._table, self._settings
        store = Store(Path(self._cache) if self._cache else temporary_cache(), settings.surface)
        loaded = ScanLoader(table.rows, store, settings).load()
        self.scans, self.findings = loaded.scans, audit(loaded, table.unmatched)
        links = copy_links(self.findings) if settings.link_copies else []
        used = settings.used_frames(loaded.scans)
        self.splits = make_splits(used, self._split, self.seed, links)
        check_fold(self.fold, self.splits["fold"].nunique())
        roles = self.splits[self.splits["fold"] == self.fold].groupby("patient")["role"]
        self._is_leaky = not table.has_patients or bool(roles.nunique().max() > 1)
        data = loaded.labelled(self.classes)
        train, self.val, self.test = sides_of_fold(data, used, self.splits, self.fold, self._split)
        self.train = train.usable_for_training(self.classes)


class FoldDataModule(OCTDataModule):
    """What a method's `fit` gets: one fold of a study, already read and without its test scans.

    A method that works on whole B-scans reads `train`, `val` and `intensity`. A network first
    says with `configure` which batches it wants.
    """

    is_in_study = True  # which keeps test scans away itself, so no record of seen ones is needed

    def __init__(
        self,
        train: LabelledScans,
        val: LabelledScans,
        classes: Sequence[str],
        *,
        positive: int,
        **options: Any,
    ) -> None:
        super().__init__("", **options)
        self.classes, self.positive = list(classes), positive
        self.train, self.val = train.usable_for_training(classes), val
        self.test = val.take(np.arange(0))
        self.intensity = fit_intensity(self.train.scans, "extremes")

    def configure(self, **options: Any) -> None:
        """Change `roi`, `input_size`, `intensity_range`, `oversample` or `batch_size`."""
        self.batches = checked(BatchSettings, dict(self.batches) | options, "")
        self.datasets = {}
