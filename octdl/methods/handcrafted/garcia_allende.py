"""`morphology` and its texture baselines: Garcia-Allende et al. (2011)."""

from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt
from scipy.spatial import KDTree

from octdl import features as feature
from octdl.data.scans.bscan import Bscan
from octdl.imaging.outlines import Outlines, along, below
from octdl.imaging.ribbon import flattened_tissue, ribbon_surface
from octdl.methods.handcrafted.base import Arrays, HandcraftedMethod, mean_and_sd
from octdl.settings import Settings

if TYPE_CHECKING:
    from octdl.data.datamodule import FoldDataModule

_Family = Literal["morphology", "dft", "csac", "sgldm"]
_RANK_TOLERANCE = 1e-9  # a smaller share of the largest variance is only float32 rounding


class GarciaAllendeSettings(Settings):
    features: Annotated[list[_Family], Field(min_length=1)] = ["morphology"]
    ribbon_rows: PositiveInt = 10
    median_px: PositiveInt = 15
    regions: Annotated[int, Field(ge=1, le=64)] = 2
    texture_rows: PositiveInt = 128
    levels: Annotated[int, Field(ge=2, le=256)] = 32


class GarciaAllende(HandcraftedMethod[GarciaAllendeSettings]):
    """A one-nearest-neighbour classifier with the Mahalanobis distance."""

    settings_type = GarciaAllendeSettings
    summary = (
        "a nearest-neighbour classifier on morphological or texture features of the flattened "
        "tissue"
    )
    citation = (
        "Garcia-Allende et al. (2011). Morphological analysis of optical coherence tomography "
        "images for automated classification of gastrointestinal tissues. Biomedical Optics "
        "Express. doi:10.1364/BOE.2.002821"
    )
    feature_settings = set(GarciaAllendeSettings.model_fields)

    def features_of(self, scan: Bscan) -> pd.Series:
        settings = self.settings
        tissue = flattened_tissue(
            self.pixels_of(scan), ribbon_rows=settings.ribbon_rows, median_px=settings.median_px
        )
        roi = tissue[: settings.texture_rows]
        compute = {
            "morphology": lambda: feature.morphology(tissue, settings.regions),
            "dft": lambda: feature.dft(roi),
            "csac": lambda: feature.csac(roi),
            "sgldm": lambda: feature.sgldm(roi, settings.levels),
        }
        return pd.concat([compute[name]() for name in dict.fromkeys(settings.features)])

    def outlines(self, scan: Bscan) -> Outlines:
        settings, pixels = self.settings, self.pixels_of(scan)
        columns, rows = ribbon_surface(pixels, settings.ribbon_rows, settings.median_px)
        depth_px = len(pixels) if "morphology" in settings.features else settings.texture_rows
        return Outlines(surface := along(rows, columns), [below(surface, depth_px)])

    def learn(self, features: pd.DataFrame, data: "FoldDataModule") -> Arrays:
        return fit_neighbour(features.to_numpy(np.float64), data.train.labels)

    def probabilities(self, features: pd.DataFrame) -> np.ndarray:
        distances = nearest_distances(self.model, features.to_numpy(np.float64))
        others = [np.delete(distances, c, axis=1).min(axis=1) for c in range(distances.shape[1])]
        other = np.column_stack(others)
        total = distances + other
        scores = np.divide(other, total, out=np.full_like(total, 0.5), where=total > 0)
        return scores / scores.sum(axis=1, keepdims=True)

    def remarks(self) -> dict[str, float | str]:
        return {"separability J": self.model["separability"].item()}


def fit_neighbour(features: np.ndarray, labels: np.ndarray) -> Arrays:
    """Whiten by the covariance's pseudo-inverse, after which Mahalanobis distance is Euclidean."""
    mean, sd = mean_and_sd(features)
    standardised = (features - mean) / sd
    variances, axes = np.linalg.eigh(standardised.T @ standardised / len(features))
    kept = variances > _RANK_TOLERANCE * variances.max()
    whitening = axes / np.sqrt(np.where(kept, variances, np.inf)) / sd[:, None]
    return {
        "mean": mean,
        "whitening": whitening,
        "points": (features - mean) @ whitening,
        "labels": labels,
        "separability": np.array(feature.separability(standardised, labels)),
    }


def nearest_distances(model: Arrays, features: np.ndarray) -> np.ndarray:
    """Return the distance `[row, class]` to each class's nearest training scan."""
    points = (features - model["mean"]) @ model["whitening"]
    trees = (KDTree(model["points"][model["labels"] == c]) for c in np.unique(model["labels"]))
    return np.column_stack([tree.query(points, workers=-1)[0] for tree in trees])
