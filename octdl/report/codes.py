"""Replace patient ids and file paths by codes, so that a report can be shared."""

import re
from collections import Counter
from pathlib import PurePosixPath

import pandas as pd

from octdl.data.labels.spelling import identity, patient_keys, without_accents
from octdl.files import digest_of_value

_PATH = re.compile(r"\S*[/\\]\S*\.\w{2,5}\b|\S*[/\\]\S+[/\\]\S*|\b[^\s/\\]+\.[a-zA-Z]\w{1,3}\b")
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_WORD = re.compile(r"[^\W_]+(?:[-_./:'][^\W_]+)*")
_MAX_TOKENS_IN_AN_ID = 8
_MIN_NAME_LETTERS = 4  # a shorter name is not recognised inside a longer word


class Codes:
    def __init__(self, rows: pd.DataFrame, secret: str) -> None:
        """Assign codes to each `patient` and `path` in `rows`, in an order hidden by `secret`."""
        key = rows[["patient", "path"]].drop_duplicates()
        names = patient_keys(key["patient"])
        order = sorted(set(names.values()), key=lambda name: digest_of_value([secret, name]))
        codes = {name: f"#{n:0{len(str(len(order)))}}" for n, name in enumerate(order, 1)}
        self.of_patient = {name: codes[same] for name, same in names.items()}
        patient = key["patient"].map(self.of_patient)
        scan = patient + "/" + (key.groupby(patient).cumcount() + 1).astype(str)
        table = key.assign(patient_code=patient, scan_code=scan)
        columns = ["patient_code", "patient", "scan_code", "path"]
        self.key = table[columns].sort_values("patient_code", kind="stable")
        self._code_by_scan = dict(
            zip(zip(key["patient"], key["path"], strict=True), scan, strict=True)
        )
        stems = Counter(identity(PurePosixPath(path).stem) for path in key["path"].unique())
        unique_stems = {stem for stem, count in stems.items() if count == 1 and len(stem) > 4}
        self._stems = unique_stems - set(map(identity, names))
        # An id such as 2 or A is more likely an ordinary word.
        self._code_by_id = _codes_by_word(self.of_patient) | {
            _match_key(name): code
            for name, code in self.of_patient.items()
            if not re.fullmatch(r"\d{0,2}|\D", name)
        }

    def of_scan(self, patient: str, path: str) -> str:
        return self._code_by_scan[patient, path]

    def in_text(self, text: str, most_digits: int = 0) -> str:
        """Remove paths from free text, and replace patient ids by their codes.

        Any other word with more than `most_digits` digits may be an id too, and is hidden.
        """

        def hide_numbers(word: re.Match[str]) -> str:
            return "[number]" if sum(map(str.isdigit, word[0])) > most_digits else word[0]

        text = _PATH.sub("[a file]", text)
        text = _WORD.sub(lambda x: "[a file]" if identity(x[0]) in self._stems else x[0], text)
        tokens, parts, done = list(_TOKEN.finditer(text)), [], 0
        for index, first in enumerate(tokens):
            for last in reversed(tokens[index : index + _MAX_TOKENS_IN_AN_ID]):
                start = first.start()
                if start >= done and (code := self._find_code(text[start : last.end()])):
                    parts += [_WORD.sub(hide_numbers, text[done:start]), code]
                    done = last.end()
        return "".join(parts) + _WORD.sub(hide_numbers, text[done:])

    def _find_code(self, text: str) -> str | None:
        """Return the code of the id that `text` spells or, like `JSmith`, contains as a name."""
        if text.isdigit() and len(text) < 3:
            return None
        key = _match_key(text)
        inner = range(len(key) + 1) if text.isalpha() and len(text) < 64 else ()
        parts = (key[a:b] for a in inner for b in inner[a + _MIN_NAME_LETTERS :])
        return next(
            (self._code_by_id[part] for part in (key, *parts) if part in self._code_by_id), None
        )


def _codes_by_word(code_of: dict[str, str]) -> dict[str, str]:
    """Map each word of ids like `Anna Schmidt` to a code, skipping prefixes like `Patient`."""
    words = [
        (_match_key(word), code)
        for name, code in code_of.items()
        for word in _TOKEN.findall(name)
        if len(word) > 2 and word.isalpha()
    ]
    counts = Counter(word for word, _ in set(words))
    return {
        word: code if counts[word] == 1 else "[name]"
        for word, code in words
        if counts[word] <= max(len(code_of) / 4, 2)
    }


def _match_key(text: str) -> str:
    """Reduce text to its letters and numbers, without leading zeros."""
    tokens = _TOKEN.findall(without_accents(identity(text)))
    return "".join(token.lstrip("0") or "0" for token in tokens)
