"""The settings of `auto`, and the rules that fill in those left open."""

import json
from collections.abc import Iterator, Sequence
from math import sqrt
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, SerializeAsAny

from octdl.data.crops import Cutter
from octdl.data.layouts import Band, Layout, Side
from octdl.data.scans.bscan import Bscan, LabelledScans, hash_keys
from octdl.data.scans.profile import IntensityRule
from octdl.data.splits.stratify import assign_folds
from octdl.imaging.intensity import IntensityMap
from octdl.methods.rois import HasLayout
from octdl.transforms import View

# Other acquisitions of the same tissue. Exported models depend on these very numbers.
VIEWS = (
    View(),
    View(flip=True),
    View(False, 0.85, 1.08, 0.04, -0.02, 1.15, 1.10),
    View(True, 1.15, 0.92, 0.03, 0.02, 0.87, 0.88),
    View(False, 1.10, 1.05, -0.05, 0.03, 1.08, 0.85),
    View(True, 0.90, 0.95, -0.02, -0.03, 0.92, 1.15),
)
NO_HEAD = -1

_MAX_ZOOM = 2
_MAX_PATCHES = 2**19  # to learn from, in one view
_MIN_COST_PATCHES = 64  # a smaller tile is no quicker
_SQUEEZE = 2  # columns are averaged this much more than rows, since layers lie along them
_VIEWS_OF_MANY = 2

ViewCount = Annotated[int, Field(ge=1, le=len(VIEWS))]


class AutoSettings(HasLayout):
    """`conf/method/auto.yaml` describes each setting."""

    roi: SerializeAsAny[Layout] = Band()
    intensity_range: IntensityRule = "percentiles"
    backbone: str = "vit_small_patch14_dinov2.lvd142m"
    pretrained: bool = True
    weights: Path | None = None
    layer: NonNegativeInt | None = None
    most_patches: Annotated[int, Field(ge=1, le=8192)] = 256
    input_size: tuple[Side, Side] | None = None
    most_tiles: PositiveInt | None = None
    views: ViewCount | None = None
    heads: Annotated[int, Field(ge=2, le=50)] = 5
    detectors: Annotated[int, Field(ge=1, le=1024)] = 24
    pooling: Literal["max", "mean"] = "max"
    channel_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.3
    calibrate: bool = True
    batch_size: Annotated[int, Field(ge=1, le=1024)] = 16
    learning_rate: PositiveFloat = 3e-3


class Plan(HasLayout):
    """One fold's values for the settings that may be left open."""

    roi: SerializeAsAny[Layout] = Band()
    layer: NonNegativeInt
    input_size: tuple[Side, Side]
    most_tiles: PositiveInt
    views: ViewCount

    def __str__(self) -> str:
        """The plan as settings for the command line."""
        values = self.model_dump(mode="json")
        values |= {f"roi.{key}": value for key, value in values.pop("roi").items()}
        words = [f"roi={values.pop('roi.kind')}"]
        words += [f"method.{key}={json.dumps(x).replace(' ', '')}" for key, x in values.items()]
        return " ".join(words)


def candidate_plans(
    settings: AutoSettings,
    scans: Sequence[Bscan],
    intensity: IntensityMap,
    layer: int,
    stride_px: int,
) -> Iterator[tuple[Plan, np.ndarray]]:
    """Yield each plan worth trying, with the number of tiles that it gives each scan."""
    for layout in settings.roi.candidates(scans):
        sides = np.divide(layout.shape_px(scans), [1, _SQUEEZE])
        zoom = min(stride_px * sqrt(settings.most_patches / sides.prod()), _MAX_ZOOM)
        rows, columns = (max(round(side * zoom / stride_px), 1) * stride_px for side in sides)
        size = settings.input_size or (rows, columns)
        patches = max(size[0] * size[1] // stride_px**2, _MIN_COST_PATCHES)
        tiles = settings.most_tiles or _MAX_PATCHES // patches
        counts = np.array([len(rois) for rois in map(Cutter(layout, intensity).rois, scans)])
        views = settings.views or (_VIEWS_OF_MANY if counts.sum() > tiles else len(VIEWS))
        yield Plan(layer=layer, roi=layout, input_size=size, most_tiles=tiles, views=views), counts


def rows_to_learn_from(data: LabelledScans, tile_counts: np.ndarray, max_tiles: int) -> np.ndarray:
    """Pick scans with up to `max_tiles` in all. Classes take turns, and so do their patients."""
    rows = pd.DataFrame({"label": data.labels, "patient": data.units["patient"]})
    rows = rows.iloc[hash_keys(data.scans).argsort(kind="stable")]
    rows = rows[tile_counts[rows.index] > 0]
    for group in (["label", "patient"], ["label"]):
        rows = rows.iloc[rows.groupby(group).cumcount().argsort(kind="stable")]
    count = max(int((tile_counts[rows.index].cumsum() <= max_tiles).sum()), rows["label"].nunique())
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
