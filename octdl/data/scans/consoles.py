"""Which marks each scanner's console has drawn on its frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from octdl.imaging.marks import MIN_FRAMES, Marks
from octdl.imaging.window import without_window

type MarksByScanner = Mapping[str, Sequence[Marks]]
"""It names every scanner, or is empty if nothing is to be removed."""
type Cleaning = Marks | Window

_MAX_FRAMES, _MAX_PIXELS = 24, 2**24


@dataclass(frozen=True)
class Window:
    """Stands in for `Marks` where none are known."""

    digest = "window"
    removed_from = staticmethod(without_window)


def find_marks(rows: pd.DataFrame) -> dict[str, list[Marks]]:
    """Compare one frame of each patient, among the stored `entry` of one scanner and size."""
    found: dict[str, list[Marks]] = {scanner: [] for scanner in sorted(set(rows["scanner"]))}
    is_image = np.array([not entry.has_ascans for entry in rows["entry"]])
    rows = rows[is_image & (rows["split"] != "test")].sort_values("digest")
    rows = rows.assign(shape=[entry.shape[1:] for entry in rows["entry"]])
    rows = rows.drop_duplicates("digest").drop_duplicates(["scanner", "shape", "patient"])
    for (scanner, (depth, width)), entries in rows.groupby(["scanner", "shape"])["entry"]:
        if len(entries) >= MIN_FRAMES:
            count = np.clip(_MAX_PIXELS // (depth * width), MIN_FRAMES, _MAX_FRAMES)
            frames = np.stack([x.pixels()[x.shape[0] // 2] for x in entries.iloc[:count]])
            if marks := Marks.find(frames):
                found[scanner].append(marks)
    return found


def cleaning_of(shape: tuple[int, ...], scanner: str, known: MarksByScanner) -> Cleaning | None:
    """Return the marks of such frames, or else what removes a border that one frame shows."""
    otherwise = Window() if known else None
    return next((marks for marks in known.get(scanner, ()) if marks.shape == shape), otherwise)
