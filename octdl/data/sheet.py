"""The cells of a CSV, TSV or Excel file, as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

from bs4 import UnicodeDammit

from octdl.errors import InputError, first_line

Rows = Iterable[list[str]]

_DELIMITERS = ",;\t"
_MOST_TITLE_ROWS = 50
_MOST_MEGABYTES = 200
_MOST_CELLS = 20_000_000


class Sheet(NamedTuple):
    header: list[str]
    body: dict[int, list[str]]
    """The cells of each non-empty row below the header, by row number."""


def identity(text: str) -> str:
    """What two spellings of one name share, whatever their case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def title_key(title: str) -> str:
    """What `last_frame`, `Last Frame` and `lastFrame` share."""
    return re.sub(r"[ _-]", "", identity(title))


def read_sheet(file: Path, expected: Collection[str], tab: str | None = None) -> Sheet:
    """The header is the row, by the delimiter or on the tab, with most of the `expected` titles."""
    if not file.is_file():
        raise InputError(f"{file} does not exist.")
    _check_size(file, file.stat().st_size)
    wanted, is_workbook = set(map(title_key, expected)), file.suffix.lower() in (".xlsx", ".xlsm")
    try:
        readings = _tabs(file, tab) if is_workbook else _delimited(file)
        tops = {name: list(islice(rows, _MOST_TITLE_ROWS)) for name, rows in readings.items()}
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
        header, *body = *tops[name][index:], *readings[name]
    except InputError:
        raise
    except Exception as error:  # each parser has its own types
        raise InputError(
            f"{file} is no table that octdl reads ({first_line(error)}). "
            "In Excel, save it as .xlsx or 'CSV UTF-8'."
        ) from error
    rivals = sorted({at[0] for at, found in headers.items() if found == headers[name, index] > 1})
    if is_workbook and len(rivals) > 1:
        raise InputError(
            f"{file} has a table on {' and '.join(rivals)}. Choose with data.sheet=NAME."
        )
    return Sheet(header, {n: row for n, row in enumerate(body, start=index + 2) if any(row)})


def _delimited(file: Path) -> dict[str, Iterator[list[str]]]:
    encodings = ["utf-8", "windows-1252"]  # after a byte order mark; Excel writes all three
    text = UnicodeDammit(file.read_bytes(), user_encodings=encodings).unicode_markup or ""
    if "\0" in text:
        raise ValueError("it is not text")

    def rows(delimiter: str) -> Iterator[list[str]]:
        lines = io.StringIO(text, newline=None)
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            yield [cell.strip() for cell in row]

    return {delimiter: rows(delimiter) for delimiter in _DELIMITERS}


def _tabs(file: Path, wanted: str | None) -> dict[str, Iterator[list[str]]]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with ZipFile(file) as archive:
        _check_size(file, sum(member.file_size for member in archive.infolist()))
        for member in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+", member):
                _check_extent(archive.read(member))
    tabs = {}
    with CalamineWorkbook.from_path(file) as workbook:
        for about in workbook.sheets_metadata:
            shown = (
                about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
            )
            if identity(about.name) == identity(wanted) if wanted else shown:
                sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=True)
                rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
                # A cell that is merged downwards holds its value for each of those rows.
                for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                    for row in rows[top + 1 : bottom + 1]:
                        row[left : left + 1] = rows[top][left : left + 1]
                tabs[about.name] = iter(rows)
        if wanted and not tabs:
            raise InputError(f"{file} has no tab {wanted}: {', '.join(workbook.sheet_names)}.")
    return tabs


def _check_extent(xml: bytes) -> None:
    """The reader makes room for every cell up to the farthest one that has a value."""
    cells = re.findall(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>/]*>', xml)
    columns = max((len(letters) for letters, _ in cells), default=0)
    if 26**columns * max((int(row) for _, row in cells), default=0) > 26 * _MOST_CELLS:
        raise ValueError("it has a value far below and to the right of its table")


def _text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _check_size(file: Path, size_bytes: int) -> None:
    if size_bytes > _MOST_MEGABYTES * 1e6:
        raise InputError(f"{file} is over {_MOST_MEGABYTES} MB, too large for a label table.")
