"""Codes that stand for patients and paths on a page that gets passed around."""

import re

import pandas as pd

from octdl.data.sheet import identity
from octdl.files import digest_of_value

_PATH = re.compile(r"\S*[/\\]\S*\.\w{2,5}\b|\S*[/\\]\S+[/\\]\S*|\b[^\s/\\]+\.[a-zA-Z]\w{1,3}\b")
_WORD = re.compile(r"[^\W_]+")
_MOST_WORDS_IN_AN_ID = 6


class Codes:
    def __init__(self, rows: pd.DataFrame, secret: str) -> None:
        """`rows` has `patient` and `path`. The `secret` hides the order of the ids."""
        key = rows[["patient", "path"]].drop_duplicates()
        names = {name: identity(name) for name in key["patient"].unique()}
        order = sorted(set(names.values()), key=lambda name: digest_of_value([secret, name]))
        codes = {name: f"#{n:0{len(str(len(order)))}}" for n, name in enumerate(order, 1)}
        self.of_patient = {name: codes[same] for name, same in names.items()}
        patient = key["patient"].map(self.of_patient)
        scan = patient + "/" + (key.groupby(patient).cumcount() + 1).astype(str)
        self.key = key.assign(patient_code=patient, scan_code=scan)[
            ["patient_code", "patient", "scan_code", "path"]
        ].sort_values("patient_code", kind="stable")
        self._of_scan = dict(zip(zip(key["patient"], key["path"], strict=True), scan, strict=True))
        # An id such as 2 or A is more likely an ordinary word.
        self._of_words = {
            "".join(_WORD.findall(name)): code
            for name, code in codes.items()
            if not re.fullmatch(r"\d{0,2}|\D{0,2}", name)
        }

    def of_scan(self, patient: str, path: str) -> str:
        return self._of_scan[patient, path]

    def in_text(self, text: str) -> str:
        """Free text, with codes for the ids in it and without anything that looks like a path."""
        text = _PATH.sub("[a file]", text)
        words, parts, done = list(_WORD.finditer(text)), [], 0
        for index, first in enumerate(words):
            for last in reversed(words[index : index + _MOST_WORDS_IN_AN_ID]):
                candidate = "".join(_WORD.findall(identity(text[first.start() : last.end()])))
                if first.start() >= done and candidate in self._of_words:
                    parts += [text[done : first.start()], self._of_words[candidate]]
                    done = last.end()
        return "".join(parts) + text[done:]
