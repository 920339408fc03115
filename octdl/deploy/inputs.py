"""What is to be scored, as a label table whose labels and patients may be blank."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from octdl.data.labels.pattern import scan_files
from octdl.data.labels.source import Source, Table, label_tables_in
from octdl.data.labels.table import LabelTable, located, read_label_table
from octdl.deploy.frames import WHOLE
from octdl.errors import InputError
from octdl.io.volume import Volume, as_volume, is_in_memory

_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
type Scans = Table | np.ndarray | Volume | Sequence[str | PathLike[str] | np.ndarray | Volume]


def read_inputs(
    inputs: Scans,
    *,
    scanner: str = "",
    stacks: bool = False,
    pattern: str | None = None,
    labels: Table | None = None,
    in_order: bool = False,
    **table_options: Any,
) -> LabelTable:
    """List the scans. Each file is a volume, unless folders are `stacks` of frames.

    A table's rows are sorted by patient and path. `in_order` keeps a DataFrame's own order.
    """
    is_one = isinstance(inputs, str | PathLike | pd.DataFrame) or is_in_memory(inputs)
    items: list[Any] = [inputs] if is_one else list(inputs)  # type: ignore[arg-type]
    if not items:
        raise InputError("Name a scan, a folder or a label table to score.")
    if not all(isinstance(x, str | PathLike) or is_in_memory(x) for x in items):
        items = [as_volume(items)]  # nested lists of numbers
    is_table = isinstance(first := items[0], pd.DataFrame)
    paths = [Path(x) for x in items if isinstance(x, str | PathLike)]
    if is_table or pattern or labels is not None or any(x.suffix.lower() in _TABLES for x in paths):
        if len(items) > 1:
            raise InputError("Give one label table or one folder with a pattern, and nothing else.")
    elif items[1:] or not paths or not label_tables_in(paths[0]):
        return _table_of(items, scanner, stacks)
    needs: dict[str, Any] = dict.fromkeys(("needs_patients", "needs_files", "needs_labels"), False)
    table = read_label_table(Source.of(first, pattern, labels), **needs | table_options)
    if in_order and is_table:
        table = replace(table, rows=table.rows.sort_values("line"))
    table.rows["scanner"] = table.rows["scanner"].replace("", scanner)
    is_folder = not is_table and not pattern and paths[0].is_dir()
    return _with_unlisted(table, scanner, stacks) if is_folder else table


def _with_unlisted(table: LabelTable, scanner: str, stacks: bool) -> LabelTable:
    """Add the scans of the table's folder that it does not mention, without a label."""
    listed = {*table.rows["file"], *located(table.root, table.left_out["path"])}
    unlisted = [
        Path(name).parent.as_posix() if stacks else name
        for name in scan_files(table.root)
        if listed.isdisjoint(str((table.root / x).resolve()) for x in (name, Path(name).parent))
    ]
    if not unlisted:
        return table
    rows = _rows_of(unlisted, scanner)
    rows["file"] = located(table.root, rows["path"])
    return replace(table, rows=pd.concat([table.rows, rows], ignore_index=True))


def _rows_of(paths: list[str], scanner: str) -> pd.DataFrame:
    names = list(dict.fromkeys(paths))
    rows = pd.DataFrame(WHOLE | {"path": names, "scanner": scanner, "label": "", "split": ""})
    return rows.assign(area="", **dict.fromkeys(("file", "place", "patient", "volume"), names))


def _table_of(items: list[Any], scanner: str, stacks: bool) -> LabelTable:
    scans: dict[str, str | Volume] = {}
    for number, item in enumerate(items):
        if is_in_memory(item):
            scans[f"scan {number:06}"] = as_volume(item)
            continue
        inside = (
            [Path(item, name) for name in scan_files(Path(item))] if Path(item).is_dir() else []
        )
        for file in [x.parent for x in inside] if stacks and inside else inside or [Path(item)]:
            scans[file.as_posix()] = file.as_posix()
    rows = _rows_of(list(scans), scanner).assign(file=list(scans.values()))
    nothing = pd.DataFrame(columns=["path", "patient", "reason"], dtype=str)
    return LabelTable(rows, rows[["label"]], nothing, [], False, root=Path(), file=Path())
