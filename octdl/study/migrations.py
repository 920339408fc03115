"""What studies of format 1 lack, filled in as they are read. Their files stay as they are."""

from typing import Any

import pandas as pd

DESCRIPTION: dict[str, Any] = {
    "has_patients": True,
    "pixel_um": [None, None],
    "resampled_to": None,
    "data_root": ".",
    "data_settings": {"resample": False},
    "typical": {},
}

_ADDED_COLUMNS: dict[str, dict[str, Any]] = {
    "sources.csv": {"lateral_um": 0.0, "scanner": ""},
    "scans.csv": {"scanner": ""},
}


def with_added_columns(name: str, table: pd.DataFrame) -> pd.DataFrame:
    added = _ADDED_COLUMNS.get(name, {})
    return table.assign(**{column: x for column, x in added.items() if column not in table})


def without_unused_additions(sources: pd.DataFrame) -> pd.DataFrame:
    """So that the same data keep the digest that their fits were made for."""
    added = _ADDED_COLUMNS["sources.csv"]
    return sources.drop(columns=[name for name, x in added.items() if (sources[name] == x).all()])


def record(content: dict[str, Any]) -> dict[str, Any]:
    content["fit"]["settings"].setdefault("data.surface.rule", "otsu")
    if content["fit"]["settings"].get("method") == "resnet":
        content["fit"]["settings"].setdefault("method.weights", None)
    return {"summary": "", "citation": "", "config": None, "is_calibrated": False} | content
