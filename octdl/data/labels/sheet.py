"""Read the cells of a CSV, TSV or Excel file, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import chardet

from octdl.data.labels.spelling import title_key
from octdl.data.labels.workbook import read_tabs, unpacked_bytes
from octdl.errors import InputError, first_line
from octdl.io.readers import READERS

_DELIMITERS = ",;\t"
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")  # Excel writes these
_MAX_TITLE_ROWS = 50
_MAX_MEGABYTES = 200
_UNCLOSED = "\0"  # this marks a row whose quote runs to the end of the file
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"))


class Sheet(NamedTuple):
    header: list[str]
    body: dict[int, list[str]]
    """The cells of each non-empty row below the header, by row number."""


def read_sheet(file: Path, expected: Collection[str], tab: str | None = None) -> Sheet:
    """Read a table, choosing the header row and delimiter or tab by the most `expected` titles."""
    if not file.is_file():
        raise InputError(f"{file} does not exist.")
    _check_size(file, file.stat().st_size)
    wanted, is_workbook = set(map(title_key, expected)), file.suffix.lower() in (".xlsx", ".xlsm")
    try:
        if is_workbook:
            _check_size(file, unpacked_bytes(file))
        as_saved = read_tabs(file, tab) if is_workbook else _read_delimited(file)
        candidates = {name: (list(map(_clean, x)) for x in rows) for name, rows in as_saved.items()}
        tops = {name: list(islice(rows, _MAX_TITLE_ROWS)) for name, rows in candidates.items()}
        headers = {
            (name, index): len(wanted.intersection(map(title_key, row)))
            for name, rows in tops.items()
            for index, row in enumerate(rows)
            if any(row)
        }
        if not headers:
            raise InputError(f"{file} is empty.")
        name, index = max(headers, key=lambda at: (headers[at], -at[1], len(tops[at[0]][at[1]])))
        if not headers[name, index]:  # the fullest row is then the one to show in a message
            name, index = max(headers, key=lambda at: sum(map(bool, tops[at[0]][at[1]])))
        header, *body = *tops[name][index:], *candidates[name]
    except InputError:
        raise
    except Exception as error:  # each parser raises different types
        raise InputError(
            f"{file} is no table that octdl reads ({first_line(error)}). "
            "In Excel, save it as .xlsx or 'CSV UTF-8'."
        ) from error
    tied = sorted({at[0] for at, found in headers.items() if found == headers[name, index] > 1})
    if is_workbook and len(tied) > 1:
        raise InputError(
            f"{file} has a table on {' and '.join(tied)}. Choose with data.sheet=NAME."
        )
    rows = dict(enumerate([header, *body], start=index + 1))
    if not is_workbook and (number := _row_with_open_quote(rows, delimiter=name)):
        raise InputError(
            f'Row {number} of {file} has a cell that starts with a quotation mark (") and does not '
            "end with one, so it would swallow the rows below. Remove or close the quote."
        )
    # Tables that were pasted together repeat their header.
    return Sheet(header, {n: row for n, row in rows.items() if any(row) and row != header})


def _clean(cell: str) -> str:
    """Strip the invisible characters of pasted text, and a text guard such as `="007"`."""
    text = (cell if cell.isascii() else cell.translate(_INVISIBLE)).strip()
    return text[2:-1] if text.startswith('="') and re.fullmatch(r'="[^"]*"', text) else text


def _row_with_open_quote(rows: dict[int, list[str]], delimiter: str) -> int | None:
    """Return the number of the first row with an unclosed quotation mark, or None.

    A later quote may close it by accident. The cell then holds lines that resemble the other rows.
    """
    broken = [
        (number, at, cell)
        for number, row in rows.items()
        for at, cell in enumerate(row)
        if "\n" in cell or cell == _UNCLOSED
    ]
    known = {x for row in rows.values() for x in enumerate(row) if x[1]} if broken else set()
    width = sum(map(bool, next(iter(rows.values()))))
    for number, column, cell in broken:
        lines = [[x.strip() for x in line.split(delimiter)] for line in cell.splitlines()[1:]]
        if cell == _UNCLOSED or any(
            any(x in known for x in enumerate(line) if x[0] != column)
            or (len(line) >= width and any(Path(x).suffix.lower() in READERS for x in line))
            for line in lines
            if line[1:]
        ):
            return number
    return None


def _read_delimited(file: Path) -> dict[str, Iterator[list[str]]]:
    content = file.read_bytes()
    found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)
    text = content.decode(found["encoding"] or "utf-8")
    if "\0" in text:
        raise ValueError("it is not text")

    def rows(delimiter: str) -> Iterator[list[str]]:
        # The added line is a row of its own unless a quote is still open at the end.
        lines = io.StringIO(f"{text}\n{_UNCLOSED}", newline=None)
        try:
            for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
                if row != [_UNCLOSED]:
                    yield [_UNCLOSED] if row and row[-1].endswith(_UNCLOSED) else row
        except csv.Error:  # the cell has outgrown the parser's limit
            yield [_UNCLOSED]

    return {delimiter: rows(delimiter) for delimiter in _DELIMITERS}


def _check_size(file: Path, size_bytes: int) -> None:
    if size_bytes > _MAX_MEGABYTES * 1e6:
        raise InputError(f"{file} is over {_MAX_MEGABYTES} MB, too large for a label table.")
