"""Writing files whole, and CSV that keeps users' text as text."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

# A spreadsheet would run such a cell as a formula. Leading apostrophes are part of the match, so
# that adding one can be undone.
_FORMULA = r"'*(?![+-]\d*$)[=+\-@\t\r]"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `target` only if the block finishes."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid4().hex[:12]}{target.suffix}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_json(target: Path, content: Any) -> None:
    with replacing(target) as draft:
        draft.write_text(json.dumps(content, indent=1), encoding="utf-8")


def read_json(source: Path) -> Any:
    return json.loads(source.read_bytes())


def write_array(target: Path, array: np.ndarray) -> None:
    with replacing(target) as draft:
        np.save(draft, array)


def write_csv(target: Path, table: pd.DataFrame) -> None:
    """Write UTF-8 CSV, with an apostrophe before text that a spreadsheet would run."""
    with replacing(target) as draft:
        guarded = _substituted(table, f"^(?={_FORMULA})", "'")
        guarded.to_csv(draft, index=False, lineterminator="\n")


def read_csv(source: Path, text: tuple[str, ...]) -> pd.DataFrame:
    """Undo `write_csv`. The `text` columns stay strings, so `NA` and `007` survive."""
    columns = pd.read_csv(source, nrows=0).columns
    table = pd.read_csv(
        source,
        dtype={column: str for column in columns if column in text},
        na_values={column: [""] for column in columns if column not in text},
        keep_default_na=False,
    )
    return _substituted(table, f"^'(?={_FORMULA})", "")


def _substituted(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    expression = re.compile(pattern)
    changed = {}
    for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
        hits = [text for text in column.dropna().unique() if expression.match(text)]
        if hits:
            changed[name] = column.replace({hit: expression.sub(replacement, hit) for hit in hits})
    return table.assign(**changed)


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def digest_of_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
