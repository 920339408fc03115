"""The settings of `auto`, and the rules that fill in those left open."""

from collections.abc import Sequence
from math import sqrt
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from octdl.data.bands import VIEWS, Band, OpenBand, hash_keys
from octdl.data.layouts import Side
from octdl.data.scans.bscan import Bscan, LabelledScans
from octdl.data.splits.stratify import assign_folds
from octdl.settings import Settings

NO_HEAD = -1

_MAX_ZOOM = 2
_PATCHES_ON_CPU, _PATCHES_ON_GPU = 2**19, 2**20  # to learn from, in one view
_MIN_COST_PATCHES = 64  # a smaller tile is no quicker
_SQUEEZE = 2  # columns are averaged this much more than rows, since layers lie along them
_VIEWS_OF_MANY = 2

ViewCount = Annotated[int, Field(ge=1, le=len(VIEWS))]


class AutoSettings(Settings):
    backbone: str
    pretrained: bool
    weights: Path | None
    layer: NonNegativeInt | None
    roi: OpenBand
    most_patches: Annotated[int, Field(ge=1, le=8192)]
    input_size: tuple[Side, Side] | None
    most_tiles: PositiveInt | None
    views: ViewCount | None
    heads: Annotated[int, Field(ge=2, le=50)]
    detectors: Annotated[int, Field(ge=1, le=1024)]
    pooling: Literal["max", "mean"]
    channel_dropout: Annotated[float, Field(ge=0, lt=1)]
    calibrate: bool
    batch_size: Annotated[int, Field(ge=1, le=1024)]
    learning_rate: PositiveFloat


class Plan(Settings):
    """One fold's values for the settings that may be left open."""

    layer: NonNegativeInt
    roi: Band
    input_size: tuple[Side, Side]
    most_tiles: PositiveInt
    views: ViewCount

    def __str__(self) -> str:
        values = self.model_dump(mode="json")
        values |= {f"roi.{key}": value for key, value in values.pop("roi").items()}
        return " ".join(f"method.{key}={value}".replace(" ", "") for key, value in values.items())


def candidate_plans(
    settings: AutoSettings, scans: Sequence[Bscan], layer: int, stride_px: int, device_type: str
) -> list[Plan]:
    plans = []
    for band in settings.roi.candidates(scans):
        sides = band.depth_px, band.width_px / _SQUEEZE
        zoom = min(stride_px * sqrt(settings.most_patches / np.prod(sides)), _MAX_ZOOM)
        rows, columns = (max(round(side * zoom / stride_px), 1) * stride_px for side in sides)
        size = settings.input_size or (rows, columns)
        patches = max(size[0] * size[1] // stride_px**2, _MIN_COST_PATCHES)
        budget = _PATCHES_ON_GPU if device_type == "cuda" else _PATCHES_ON_CPU
        most_tiles = settings.most_tiles or budget // patches
        many = sum(map(band.tile_count, scans)) > most_tiles
        views = settings.views or (_VIEWS_OF_MANY if many else len(VIEWS))
        plans.append(
            Plan(layer=layer, roi=band, input_size=size, most_tiles=most_tiles, views=views)
        )
    return plans


def rows_to_learn_from(data: LabelledScans, plan: Plan) -> np.ndarray:
    """Up to `most_tiles`. Classes take turns, and so do the patients within each."""
    rows = pd.DataFrame({"label": data.labels, "patient": data.units["patient"]})
    rows = rows.iloc[hash_keys(data.scans).argsort(kind="stable")]
    for group in (["label", "patient"], ["label"]):
        rows = rows.iloc[rows.groupby(group).cumcount().argsort(kind="stable")]
    tiles = np.cumsum([plan.roi.tile_count(data.scans[row]) for row in rows.index])
    count = max(int((tiles <= plan.most_tiles).sum()), rows["label"].nunique())
    return np.sort(rows.index[:count])


def heads_left_out(data: LabelledScans, heads: int, seed: int) -> np.ndarray:
    """For each B-scan, the one head that does not learn from its patient.

    A class's only patient has `NO_HEAD`, since no head could do without it.
    """
    _, patient = np.unique(data.units["patient"], return_inverse=True)
    has_class = pd.crosstab(patient, data.labels).to_numpy() > 0
    head = assign_folds(has_class, heads, np.random.default_rng(seed))
    head[has_class[:, has_class.sum(axis=0) == 1].any(axis=1)] = NO_HEAD
    return head[patient]
