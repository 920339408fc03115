"""The cells of a CSV or TSV file, as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from octdl.errors import InputError

_DELIMITERS = ",;\t"
_MOST_TITLE_ROWS = 50
_MOST_MEGABYTES = 200


def identity(text: str) -> str:
    """What two spellings of one name share, whatever their case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def title_key(title: str) -> str:
    """What `last_frame`, `Last Frame` and `lastFrame` share."""
    return re.sub(r"[ _-]", "", identity(title))


def read_sheet(file: Path, expected: Collection[str]) -> tuple[list[str], dict[int, list[str]]]:
    """Return the header, and the cells of each non-empty row below it by row number.

    The header is the row, and the delimiter the one, that gives most of the `expected` names.
    """
    if file.stat().st_size > _MOST_MEGABYTES * 1e6:
        raise InputError(f"{file} is over {_MOST_MEGABYTES} MB, too large for a label table.")
    wanted = set(map(title_key, expected))
    try:
        text = file.read_text(encoding="utf-8-sig")

        def rows(delimiter: str, most: int | None = None) -> list[list[str]]:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            return [[cell.strip() for cell in row] for row in islice(reader, most)]

        headers = [
            (len(wanted.intersection(map(title_key, row))), -index, len(row), delimiter)
            for delimiter in _DELIMITERS
            for index, row in enumerate(rows(delimiter, _MOST_TITLE_ROWS))
            if any(row)
        ]
        if not headers:
            raise InputError(f"{file} is empty.")
        _, negative_index, _, delimiter = max(headers)
        header, *body = rows(delimiter)[-negative_index:]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(
            f"{file} is not a table in UTF-8 text ({error}). In Excel, save it as 'CSV UTF-8'."
        ) from error
    return header, {n: row for n, row in enumerate(body, start=2 - negative_index) if any(row)}
