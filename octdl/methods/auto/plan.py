"""The settings of `auto`, and the rules that fill in those left open."""

from collections.abc import Iterator, Sequence
from math import sqrt
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from octdl.data.bands import VIEWS, Band, OpenBand, lots
from octdl.data.dealing import deal
from octdl.data.layouts import Side
from octdl.data.scans import Bscan, LabelledScans
from octdl.settings import Settings

NO_HEAD = -1

_MOST_ZOOM = 2
_MOST_TILES_ON_CPU, _MOST_TILES_ON_GPU = 2048, 4096
_USUAL_STRIDE_PX = 16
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


def middle_layer(strides_px: Sequence[int]) -> int:
    """Of those with patches nearest to 16 px. Later ones know objects, and have lost texture."""
    distances = np.abs(np.log(np.divide(strides_px, _USUAL_STRIDE_PX)))
    nearest = np.flatnonzero(distances == distances.min())
    return int(nearest[(len(nearest) - 1) // 2])


def candidate_plans(
    settings: AutoSettings, scans: Sequence[Bscan], *, layer: int, stride_px: int, on_gpu: bool
) -> Iterator[Plan]:
    most_tiles = settings.most_tiles or (_MOST_TILES_ON_GPU if on_gpu else _MOST_TILES_ON_CPU)
    for band in settings.roi.candidates(scans):
        sides = band.depth_px, band.width_px / _SQUEEZE
        zoom = min(stride_px * sqrt(settings.most_patches / np.prod(sides)), _MOST_ZOOM)
        rows, columns = (max(round(side * zoom / stride_px), 1) * stride_px for side in sides)
        many = sum(map(band.tile_count, scans)) > most_tiles
        yield Plan(
            layer=layer,
            roi=band,
            input_size=settings.input_size or (rows, columns),
            most_tiles=most_tiles,
            views=settings.views or (_VIEWS_OF_MANY if many else len(VIEWS)),
        )


def rows_to_learn_from(data: LabelledScans, plan: Plan) -> np.ndarray:
    """Up to `most_tiles`. Classes take turns, and so do the patients within each."""
    rows = pd.DataFrame({"label": data.labels, "patient": data.units["patient"]})
    rows = rows.iloc[lots(data.scans).argsort(kind="stable")]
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
    head = deal(has_class, heads, np.random.default_rng(seed))
    head[has_class[:, has_class.sum(axis=0) == 1].any(axis=1)] = NO_HEAD
    return head[patient]
