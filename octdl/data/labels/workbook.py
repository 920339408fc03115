"""Read the cells of an Excel workbook as the text that Excel would save to a CSV file."""

import posixpath
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree
from zipfile import ZipFile

from octdl.data.labels.spelling import identity
from octdl.errors import InputError

UNCALCULATED = "#FORMULA!"
"""Stands for a formula that was saved without its result, as programs other than Excel do."""

_MAX_CELLS = 20_000_000


def unpacked_bytes(file: Path) -> int:
    with ZipFile(file) as archive:
        return sum(member.file_size for member in archive.infolist())


def read_tabs(file: Path, wanted: str | None) -> dict[str, Iterator[list[str]]]:
    """Return the rows of the `wanted` tab, or else of each visible tab, by tab name."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    tabs = {}
    with ZipFile(file) as archive, CalamineWorkbook.from_path(file) as workbook:
        members = _members_by_tab(archive)
        for tab in workbook.sheets_metadata:
            shown = tab.typ == SheetTypeEnum.WorkSheet and tab.visible == SheetVisibleEnum.Visible
            if not (identity(tab.name) == identity(wanted) if wanted else shown):
                continue
            with archive.open(members[tab.name]) as xml:
                errors = _error_cells(xml)
            sheet = workbook.get_sheet_by_name(tab.name, load_merged_cells=True)
            rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
            for (row, column), error in errors.items():
                rows += [[] for _ in range(row + 1 - len(rows))]
                rows[row] += [""] * (column + 1 - len(rows[row]))
                rows[row][column] = error
            # A cell that is merged downwards holds its value for each of those rows.
            for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                for cells in rows[top + 1 : bottom + 1]:
                    cells[left : left + 1] = rows[top][left : left + 1]
            tabs[tab.name] = iter(rows)
        if wanted and not tabs:
            raise InputError(f"{file} has no tab {wanted}: {', '.join(workbook.sheet_names)}.")
    return tabs


def _members_by_tab(archive: ZipFile) -> dict[str, str]:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    paths = {link.get("Id"): posixpath.join("/xl", link.attrib["Target"])[1:] for link in links}
    return {
        tab.attrib["name"]: paths[value]
        for tab in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for key, value in tab.attrib.items()
        if key.endswith("}id")
    }


def _error_cells(xml: IO[bytes]) -> dict[tuple[int, int], str]:
    """Find errors and uncalculated formulas by row and column, as calamine reads them as empty.

    It also refuses a far-off value, since calamine makes room for every cell up to it.
    """
    errors, row, width = {}, -1, 0
    for _, element in ElementTree.iterparse(xml):
        if not element.tag.endswith("}row"):
            continue
        row, column, space = int(element.get("r", row + 2)) - 1, -1, element.tag[: -len("row")]
        for cell in element:
            column = _column_number(cell.attrib["r"]) if "r" in cell.attrib else column + 1
            if len(cell) and (row + 1) * (width := max(width, column + 1)) > _MAX_CELLS:
                raise ValueError("it has a value far below and to the right of its table")
            value, kind = cell.findtext(f"{space}v"), cell.get("t")
            if kind == "e":
                errors[row, column] = value or UNCALCULATED
            elif not value and kind != "str" and cell.find(f"{space}f") is not None:
                errors[row, column] = UNCALCULATED
        element.clear()
    return errors


def _column_number(reference: str) -> int:
    """Return the column of a cell reference: 0 for `A7`, and 26 for `AA7`."""
    return _number_of(reference.rstrip("0123456789$").lstrip("$").upper())


@cache
def _number_of(letters: str) -> int:
    return sum((ord(x) - ord("A") + 1) * 26**n for n, x in enumerate(reversed(letters))) - 1


def _text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
