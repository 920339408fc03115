"""What is to be scored, as a label table whose labels and patients may be blank."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from octdl.data.labels.pattern import scan_files
from octdl.data.labels.source import Source, label_tables_in
from octdl.data.labels.table import LabelTable, located, read_label_table
from octdl.deploy.frames import WHOLE
from octdl.errors import InputError

_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")


def read_inputs(
    inputs: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    scanner: str = "",
    stacks: bool = False,
    pattern: str | None = None,
    labels: str | PathLike[str] | None = None,
    **table_options: Any,
) -> LabelTable:
    """Each file in a folder is a volume of its own, unless the folders are `stacks` of frames."""
    paths = [Path(x) for x in ([inputs] if isinstance(inputs, str | PathLike) else inputs)]
    if not paths:
        raise InputError("Name a scan, a folder or a label table to score.")
    if pattern or labels or any(path.suffix.lower() in _TABLES for path in paths):
        if len(paths) > 1:
            raise InputError("Give one label table or one folder with a pattern, and nothing else.")
    elif paths[1:] or not label_tables_in(paths[0]):
        return _table_of(paths, scanner, stacks)
    needs: dict[str, Any] = dict.fromkeys(("needs_patients", "needs_files", "needs_labels"), False)
    table = read_label_table(Source.of(paths[0], pattern, labels), **needs | table_options)
    table.rows["scanner"] = table.rows["scanner"].replace("", scanner)
    return table if pattern or not paths[0].is_dir() else _with_unlisted(table, scanner, stacks)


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


def _table_of(paths: list[Path], scanner: str, stacks: bool) -> LabelTable:
    files = []
    for path in paths:
        inside = [path / name for name in scan_files(path)] if path.is_dir() else []
        files += [file.parent for file in inside] if stacks and inside else inside or [path]
    rows = _rows_of([file.as_posix() for file in files], scanner)
    nothing = pd.DataFrame(columns=["path", "patient", "reason"], dtype=str)
    return LabelTable(
        rows, rows[["label"]], nothing, [], has_patients=False, root=Path(), file=Path()
    )
