"""Read labels and patients from the names of folders and files."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import pandas as pd

from octdl.data.scans.store import CACHE_TAG
from octdl.errors import InputError
from octdl.io.readers import format_of
from octdl.outputs import files_written_in

_TOKEN = re.compile(r"(\{\w+\}|\*\*/|\*|\?)")
_WILDCARDS = {"**/": "(?:[^/]+/)*", "*": "[^/]*", "?": "[^/]"}
_SYSTEM_FOLDERS = ("__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_STUDY_FOLDERS = ("cache", "fits", "report_figures", "earlier_results")


def pattern_fields(pattern: str) -> list[str]:
    return list(dict.fromkeys(name.lower() for name in re.findall(r"\{(\w+)\}", pattern)))


def matches(folder: Path, pattern: str) -> tuple[pd.DataFrame, list[str]]:
    """Return the `path` and fields of each matching scan or frame folder, and unmatched scans."""
    expression = _compile(pattern)
    rows, unmatched = {}, []
    for file in scan_files(folder):
        for path in (file, PurePosixPath(file).parent.as_posix()):
            if path != "." and (match := expression.fullmatch(unicodedata.normalize("NFC", path))):
                rows[path] = {name: text.strip() for name, text in match.groupdict().items()}
                break
        else:
            unmatched.append(file)
    if not rows:
        example = f" One is {unmatched[0]}." if unmatched else ""
        raise InputError(f"No scan in {folder} matches --pattern {pattern}.{example}")
    table = pd.DataFrame(list(rows.values()), list(rows), dtype=str)
    return table.assign(path=list(rows)), unmatched


def _compile(pattern: str) -> re.Pattern[str]:
    """Compile a pattern to a case-insensitive regex, with lazy fields and a greedy `*`."""
    # Windows' cmd leaves single quotes in an argument.
    text = unicodedata.normalize("NFC", pattern.strip("'").replace("\\", "/"))
    parts, seen = [], set()
    for token in _TOKEN.split(text.removeprefix("./").rstrip("/")):
        if name := "".join(re.findall(r"^\{([^\W\d]\w*)\}$", token.lower())):
            parts.append(f"(?P={name})" if name in seen else f"(?P<{name}>[^/]+?)")
            seen.add(name)
        elif re.search("[{}]", token):
            raise InputError(f"--pattern {pattern} has a stray brace. A field is like {{patient}}.")
        else:
            parts.append(_WILDCARDS.get(token, re.escape(token)))
    return re.compile("".join(parts), re.IGNORECASE)


def scan_files(folder: Path) -> Iterator[str]:
    """Yield the relative path of each scan in a folder, except hidden files and octdl's output."""

    def fail(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}.")

    folder = folder.resolve()
    results = files_written_in(folder.parent)  # `folder` may be the `pictures` of a result
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        here = Path(parent)
        loops = here.is_symlink() and here.parent.resolve().is_relative_to(here.resolve())
        if loops or CACHE_TAG in files:
            folders.clear()
            continue
        results |= files_written_in(here) if any(x.startswith(".") for x in files) else set()
        is_study = "study.json" in files and "sources.csv" in files
        skipped = (*_SYSTEM_FOLDERS, *_STUDY_FOLDERS) if is_study else _SYSTEM_FOLDERS
        folders[:] = sorted(x for x in folders if not x.startswith(".") and x not in skipped)
        for file in (here / name for name in sorted(files) if not name.startswith(".")):
            if file not in results and format_of(file):
                yield file.relative_to(folder).as_posix()
