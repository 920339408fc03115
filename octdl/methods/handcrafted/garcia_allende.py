"""`morphology` and its texture baselines: Garcia-Allende et al. (2011)."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt
from scipy.spatial import KDTree

from octdl import features as feature
from octdl.data.scans.bscan import Bscan
from octdl.imaging.outlines import Outlines, along, below
from octdl.imaging.ribbon import find_tissue, flattened_tissue
from octdl.methods.handcrafted.base import Arrays, HandcraftedMethod, mean_and_sd
from octdl.settings import Settings

if TYPE_CHECKING:
    from octdl.data.datamodule import FoldDataModule

_Family = Literal["morphology", "dft", "csac", "sgldm"]
Distance = Literal["mahalanobis", "euclidean", "cityblock"]
_RANK_TOLERANCE = 1e-9  # a smaller share of the largest variance is only float32 rounding


class GarciaAllendeSettings(Settings):
    features: Annotated[list[_Family], Field(min_length=1)] = ["morphology"]
    surface: Literal["shared", "ribbon"] = "shared"
    denoise: bool = True
    ribbon_rows: PositiveInt = 10
    median_px: PositiveInt = 15
    regions: Annotated[int, Field(ge=1, le=64)] = 2
    texture_rows: PositiveInt = 128
    levels: Annotated[int, Field(ge=2, le=256)] = 32
    neighbours: PositiveInt = 1
    distance: Distance = "mahalanobis"


class GarciaAllende(HandcraftedMethod[GarciaAllendeSettings]):
    """A nearest-neighbour classifier."""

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
    feature_settings = set(GarciaAllendeSettings.model_fields) - {"neighbours", "distance"}
    revision = 2

    def features_of(self, scan: Bscan) -> pd.Series:
        settings, pixels = self.settings, self.pixels_of(scan)
        denoise = settings.denoise and not self.is_first_revision
        tissue = flattened_tissue(pixels, **self._preprocessing(scan), denoise=denoise)
        roi = tissue[: settings.texture_rows]

        def morphology() -> pd.Series:
            # A mass of zeros would be a region of its own, and would tie the starting centres.
            signal = np.where(tissue == 0, np.nan, tissue) if denoise else tissue
            area_px = None if self.is_first_revision else int((~np.isnan(pixels)).sum())
            return feature.morphology(signal, settings.regions, area_px)

        compute = {
            "morphology": morphology,
            "dft": lambda: feature.dft(roi),
            "csac": lambda: feature.csac(roi),
            "sgldm": lambda: feature.sgldm(roi, settings.levels),
        }
        return pd.concat([compute[name]() for name in dict.fromkeys(settings.features)])

    def outlines(self, scan: Bscan) -> Outlines:
        settings, pixels = self.settings, self.pixels_of(scan)
        columns, rows, _ = find_tissue(pixels, **self._preprocessing(scan))
        depth_px = len(pixels) if "morphology" in settings.features else settings.texture_rows
        return Outlines(surface := along(rows, columns), [below(surface, depth_px)])

    def learn(self, features: pd.DataFrame, data: "FoldDataModule") -> Arrays:
        return fit_neighbour(
            features.to_numpy(np.float64), data.train.labels, self.settings.distance
        )

    def probabilities(self, features: pd.DataFrame) -> np.ndarray:
        settings, values = self.settings, features.to_numpy(np.float64)
        distances = nearest_distances(self.model, values, settings.neighbours, settings.distance)
        return neighbour_scores(distances)

    def remarks(self) -> dict[str, float | str]:
        return {"separability J": self.model["separability"].item()}

    def _preprocessing(self, scan: Bscan) -> dict[str, Any]:
        is_shared = self.settings.surface == "shared" and not self.is_first_revision
        sizes = self.settings.model_dump(include={"ribbon_rows", "median_px"})
        return sizes | {"surface": scan.surface() if is_shared else None}


def fit_neighbour(
    features: np.ndarray, labels: np.ndarray, distance: Distance = "mahalanobis"
) -> Arrays:
    """Standardise. Mahalanobis distance is Euclidean after whitening, with the pseudo-inverse."""
    mean, sd = mean_and_sd(features)
    standardised, whitening = (features - mean) / sd, np.diag(1 / sd)
    if distance == "mahalanobis":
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


def nearest_distances(
    model: Arrays, features: np.ndarray, count: int = 1, distance: Distance = "mahalanobis"
) -> np.ndarray:
    """Return the distances `[row, class, rank]` to each class's nearest training scans."""
    points = (features - model["mean"]) @ model["whitening"]
    norm = 1 if distance == "cityblock" else 2
    ranks = range(1, min(count, max(len(model["labels"]) // 2, 1)) + 1)
    trees = (KDTree(model["points"][model["labels"] == c]) for c in np.unique(model["labels"]))
    return np.stack([tree.query(points, ranks, p=norm, workers=-1)[0] for tree in trees], axis=1)


def neighbour_scores(distances: np.ndarray) -> np.ndarray:
    """Return each class's share of the nearest scans' votes, given `nearest_distances`.

    The very nearest scan's vote is shared out by distance, so that one neighbour gives a ROC curve.
    """
    rows, classes, count = distances.shape
    nearest = distances[..., 0]
    other = np.column_stack([np.delete(nearest, c, axis=1).min(axis=1) for c in range(classes)])
    total = nearest + other
    shared = np.divide(other, total, out=np.full_like(total, 0.5), where=total > 0)
    voters = distances.reshape(rows, -1).argsort(axis=1, kind="stable")[:, 1:count] // count
    votes = np.eye(classes)[voters].sum(axis=1)
    return (shared / shared.sum(axis=1, keepdims=True) + votes) / count
