"""Writing files whole, and CSV that keeps users' text as text."""

import hashlib
import json
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import orjson
import pandas as pd

from octdl.errors import DamagedFileError, first_line

# A spreadsheet would run such a cell as a formula. Leading apostrophes are part of the match, so
# that adding one can be undone.
_FORMULA = re.compile(r"'*(?![+-]\d*\Z)[=+\-@\t\r]")
_CELLS_AT_ONCE = 1 << 20
_WINDOWS_DEVICES = r"con|prn|aux|nul|com\d|lpt\d"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `target` only if the block finishes."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid4().hex[:12]}.part")
    try:
        yield draft
        move_over(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def move_over(draft: Path, target: Path) -> None:
    """Replace `target` by `draft`, keeping the permissions that `target` had."""
    with suppress(OSError):  # there is no target yet, or its file system has no modes
        shutil.copymode(target, draft)
    draft.replace(target)


def remove_drafts(folder: Path, older_than_s: float = 0) -> None:
    """Delete the half-written files that a killed process has left."""
    for draft in folder.glob(f".{'[0-9a-f]' * 12}.part"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime >= older_than_s:
                draft.unlink()


def write_text(target: Path, text: str) -> None:
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def write_bytes(target: Path, content: bytes) -> None:
    with replacing(target) as draft:
        draft.write_bytes(content)


def write_json(target: Path, content: Any, indent: int | None = 1) -> None:
    write_text(target, json.dumps(content, indent=indent))


def read_json(source: Path) -> Any:
    try:
        return json.loads(source.read_bytes())
    except ValueError as error:
        raise DamagedFileError(f"{source} is damaged. Restore it from a copy.") from error


def read_cached_json(source: Path) -> Any:
    """Read JSON that can be computed again, or return None if it is missing or damaged."""
    with suppress(FileNotFoundError, DamagedFileError):
        return read_json(source)


def write_csv(target: Path, table: pd.DataFrame) -> None:
    """Write UTF-8 CSV, with an apostrophe before text that a spreadsheet would run."""
    step = _CELLS_AT_ONCE // max(table.shape[1], 1) + 1
    with replacing(target) as draft, draft.open("wb") as file:
        file.write(b",".join(_quoted(str(name)) for name in table) + b"\n")
        for start in range(0, len(table), step):
            lines = map(b",".join, zip(*_cells(table.iloc[start : start + step]), strict=True))
            file.write(b"\n".join(line or b'""' for line in lines) + b"\n")


def read_csv(source: Path, text: tuple[str, ...] | None) -> pd.DataFrame:
    """Undo `write_csv`. The `text` columns, or all, stay strings, so `NA` and `007` survive."""
    try:
        columns = pd.read_csv(source, nrows=0).columns
        strings = [column for column in columns if text is None or column in text]
        table = pd.read_csv(
            source,
            dtype=dict.fromkeys(strings, str),
            na_values={column: [""] for column in columns.difference(strings)},
            keep_default_na=False,
        )
    except ValueError as error:
        raise DamagedFileError(f"{source} is damaged ({first_line(error)}).") from error
    for name in strings:
        guarded = [x for x in table[name].unique() if x.startswith("'") and _FORMULA.match(x)]
        if guarded:
            table[name] = table[name].mask(table[name].isin(guarded), table[name].str[1:])
    return table


def _cells(table: pd.DataFrame) -> Iterator[list[bytes]]:
    """Yield each column as text, with NaN as an empty cell. Adjacent floats come as one column."""
    for dtype, run in groupby(enumerate(table.dtypes), key=lambda column: column[1]):
        block = table.iloc[:, [number for number, _ in run]]
        if dtype.kind == "f" and not np.isinf(numbers := block.to_numpy()).any():
            # orjson formats numbers ten times as fast as pandas.
            rows = orjson.dumps(np.ascontiguousarray(numbers), option=orjson.OPT_SERIALIZE_NUMPY)
            yield rows[2:-2].replace(b"null", b"").split(b"],[")
            continue
        for _, column in block.items():
            codes, distinct = column.factorize()
            texts = [str(x).lower() if dtype.kind == "b" else str(x) for x in distinct]
            if dtype.kind != "f":
                texts = [f"'{text}" if _FORMULA.match(text) else text for text in texts]
            yield np.array([*map(_quoted, texts), b""], object)[codes].tolist()


def _quoted(text: str) -> bytes:
    return ('"' + text.replace('"', '""') + '"' if re.search('[",\r\n]', text) else text).encode()


def numeric_order(name: str) -> list[int | str]:
    """Return a key that sorts `scan2` before `scan10`."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def safe_name(name: str, *, keep_end: bool = False) -> str:
    """A file name that is valid, and differs for different names, on every file system."""
    if re.fullmatch(r"[a-z0-9_]{1,40}", name) and not re.fullmatch(_WINDOWS_DEVICES, name):
        return name
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower())
    plain = (plain[-40:] if keep_end else plain[:40]).strip("_")
    return f"{plain}-{digest_of_value(name)[:6]}"


def marks_of(files: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """Return each file's name, size and dates, which change whenever its content does."""
    stats = ((file.name, file.stat()) for file in files)
    return [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats]


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def digest_of_value(value: Any) -> str:
    return digest_of_bytes(json.dumps(value, sort_keys=True).encode())


def digest_of_bytes(content: bytes) -> str:
    """Hash bytes as `digest_of_file` would hash a file that holds them."""
    return hashlib.sha256(content).hexdigest()[:32]
