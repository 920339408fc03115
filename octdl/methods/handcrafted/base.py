"""What the handcrafted methods share: cached features, and models that are plain arrays."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save

from octdl.data.scans.bscan import Bscan
from octdl.data.scans.feature_cache import FeatureCache
from octdl.files import read_json, write_bytes, write_json
from octdl.imaging.intensity import IntensityMap
from octdl.methods.base import FitContext, Method
from octdl.methods.scorer import Scores
from octdl.progress import ProgressCallback
from octdl.settings import Settings

if TYPE_CHECKING:
    from octdl.data.datamodule import FoldDataModule

Arrays = dict[str, np.ndarray]
"""All that was learnt. Arrays load without pickle, and in any version of any library."""


class HandcraftedMethod[SettingsT: Settings](Method[SettingsT]):
    """A subclass says what a scan's features are, and how to learn from them."""

    feature_settings: ClassVar[Collection[str]]
    """The settings that change the features. Variants that differ only in others share them."""

    model: Arrays
    about: dict[str, int] = {}
    """What decides a fit's features besides the settings. It is saved with the model."""

    @abstractmethod
    def features_of(self, scan: Bscan) -> pd.Series:
        """The scan's named features, from `self.pixels_of(scan)`."""

    @abstractmethod
    def learn(self, features: pd.DataFrame, data: "FoldDataModule") -> Arrays:
        """Fit to the features of `data.train`, one row per B-scan."""

    @abstractmethod
    def probabilities(self, features: pd.DataFrame) -> np.ndarray:
        """`[row, class]`, with the decision that training chose at 0.5."""

    def plan(self, scans: Sequence[Bscan]) -> dict[str, int]:
        """Return `about` for these training scans."""
        return {"revision": self.revision}

    @property
    def is_first_revision(self) -> bool:
        """Whether the model was saved in format 2, whose features `first_revision` has."""
        return not self.about

    def pixels_of(self, scan: Bscan) -> np.ndarray:
        """The scan on a scale of 0 to 1, with NaN for white padding."""
        low, high = self.intensity.range_of(scan.scale)
        pixels = (scan.pixels() - np.float32(low)) / np.float32(high - low)
        pixels[scan.padding()] = np.nan
        return pixels

    def feature_table(self, scans: Sequence[Bscan]) -> pd.DataFrame:
        recipe = {
            "method": type(self).__name__,
            "code": self.code_digest,
            "about": self.about,
            "settings": self.settings.model_dump(include=set(self.feature_settings)),
            "intensity": self.intensity.to_json(),
        }
        cache = self.shared.get("features")
        if cache is None or cache.recipe != recipe:
            unfitted = type(self)(self.settings, self.trainer_arguments)  # small enough to send
            unfitted.intensity, unfitted.about = self.intensity, self.about
            self.shared["features"] = cache = FeatureCache(recipe, unfitted.features_of)
        return cache.table(scans)

    def fit(self, data: "FoldDataModule", context: FitContext) -> None:
        # Folds agree on a rounded range, so they can share features that none was fitted for.
        self.intensity = data.intensity.rounded()
        self.about = self.plan(data.train.scans)
        context.progress(0, "fitting")
        features = self.feature_table(data.train.scans)
        self.model = self.learn(features, data)

    def score(self, scans: Sequence[Bscan], progress: ProgressCallback) -> Scores:
        return self.scores_of(self.feature_table(scans))

    def scores_of(self, features: pd.DataFrame) -> Scores:
        return Scores.of(self.probabilities(features))

    def save(self, folder: Path) -> None:
        arrays = {name: np.array(array, order="C") for name, array in self.model.items()}
        write_bytes(folder / "model.safetensors", save(arrays))
        write_json(folder / "model.json", {"intensity": self.intensity.to_json()} | self.about)

    def load(self, folder: Path) -> None:
        self.about = read_json(folder / "model.json")
        self.intensity = IntensityMap.from_json(self.about.pop("intensity"))
        self.model = load_file(folder / "model.safetensors")


def add_prefix(prefix: Any, model: Arrays) -> Arrays:
    """Prefix the names of a model's arrays, to make it part of a larger model."""
    return {f"{prefix}/{name}": array for name, array in model.items()}


def strip_prefix(prefix: Any, model: Arrays) -> Arrays:
    """Undo `add_prefix`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): x for name, x in model.items() if name.startswith(start)}


def mean_and_sd(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and SD. A constant column gets an infinite SD, to silence it."""
    mean = features.mean(axis=0, dtype=np.float64).astype(features.dtype)
    centred = features - mean
    sd = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(features))
    return mean, np.where(sd > 1e-6 * np.abs(mean) + 1e-12, sd, np.inf)


def contrasts(class_count: int, positive: int) -> list[int]:
    """The classes that get a model against the rest. With two, the disease class suffices."""
    return [positive] if class_count == 2 else list(range(class_count))


def combine_one_vs_rest(against_the_rest: list[np.ndarray], classes: Sequence[int]) -> np.ndarray:
    """Probabilities `[row, class]` from those of the `contrasts`."""
    if len(classes) == 1:
        disease = against_the_rest[0]
        return np.column_stack([1 - disease, disease] if classes[0] else [disease, 1 - disease])
    shares = np.column_stack(against_the_rest) + np.finfo(np.float64).tiny
    return shares / shares.sum(axis=1, keepdims=True)
