"""What is to be scored, as a label table whose labels and patients may be blank."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from octdl.data.cells import Source
from octdl.data.pattern import scan_files
from octdl.data.table import LabelTable, read_label_table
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
    elif paths[1:] or not any((paths[0] / f"labels{suffix}").exists() for suffix in _TABLES):
        return _table_of(paths, scanner, stacks)
    needs: dict[str, Any] = dict.fromkeys(("needs_patients", "needs_files", "needs_labels"), False)
    table = read_label_table(Source.of(paths[0], pattern, labels), **needs | table_options)
    table.rows["scanner"] = table.rows["scanner"].replace("", scanner)
    return table


def _table_of(paths: list[Path], scanner: str, stacks: bool) -> LabelTable:
    files = []
    for path in paths:
        inside = [path / name for name in scan_files(path)] if path.is_dir() else []
        files += [file.parent for file in inside] if stacks and inside else inside or [path]
    names = list(dict.fromkeys(file.as_posix() for file in files))
    rows = pd.DataFrame(WHOLE | {"path": names, "scanner": scanner, "label": "", "split": ""})
    rows = rows.assign(**dict.fromkeys(("file", "place", "patient", "area", "volume"), names))
    nothing = pd.DataFrame(columns=["path", "patient", "reason"], dtype=str)
    return LabelTable(rows, rows[["label"]], nothing, [], has_patients=False, root=Path())
