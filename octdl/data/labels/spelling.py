"""Decide which cells of a label table mean the same, and which mean nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache

import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

SPREADSHEET_ERROR = re.compile(
    r"#(N/A|NV|N/D|N/B|REF|VALUE|NAME|DIV/0|NULL|NUM|SPILL|CALC|ERROR|BEZUG|WERT|VALEUR)[!?]?"
    r"|#{3,}|Err:\d{3}",
    re.IGNORECASE,
)
# pandas, R, MATLAB, databases and people write these in place of an empty cell.
_EMPTY = re.compile(
    r"|n ?[/.]? ?a\.?|-?nan|<(na|missing|undefined)>|\(?(null|none|nil|blank|empty)\)?"
    r"|not applicable|\\n|[-‐‒–—−._/ ]+"
)
_UNDECIDED = re.compile(
    r"\?+|tb[acd]|to ?do|unk|n[/.]d\.?|missing|undefined|unclear|unsure|uncertain|inconclusive"
    r"|un(label+ed|determined|assigned|available|graded|gradable|classified)"
    r"|insufficient|inadequate|non ?diagnostic|excluded?"
    r"|not (yet|(yet )?(known|done|available|label+ed|biopsied|determined|graded|sure))"
    r"|no (label|data|result|biopsy|histology|pathology)( yet)?"
    r"|to be (determined|confirmed|done|label+ed)|(\w+ )?unknown"
    r"|.*\b(pending|awaiting|awaited|waiting)\b.*"
)
_NO = re.compile(
    r"0+([.,]0*)?|n|no|f|false|keep|kept|use|ok|okay|included?|☐|not excluded|no exclusion"
    r"|(do not|don't) exclude|nein|falsch|non|faux|falso|nee|onwaar|否"
)
_DITTO = re.compile(r"[\"'“”„′〃^↑]+|-+\"+-+|ditto|dito|idem|same|(same as|as|see) above|同上")
_WHOLE_NUMBER = re.compile(r"([+-]?)0*(\d+?)([.,]0{1,2})?")
_MIN_REGROUPED_DIGITS = 4


@lru_cache(4096)
def identity(text: str) -> str:
    """Normalise the case, spacing and Unicode form of a name."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def without_accents(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))


def title_key(title: str) -> str:
    """Return a key that is equal for `last_frame`, `Last Frame` and `lastFrame`."""
    return re.sub(r"[ _-]", "", identity(title))


def name_key(name: str) -> str:
    """Return a key that is equal for different spellings of one name.

    It equates `1`, `01` and `1.0`; `low grade` and `Low-grade`; and `tumour` and `tumor`. Signs
    count, so `HER2+` and `HER2-` differ.
    """
    text = identity(name).replace("tumour", "tumor")
    text = text.rstrip(".,; ") or text
    if number := _WHOLE_NUMBER.fullmatch(text):
        return number[1] + number[2]
    return re.sub(r"(?<=[^\W\d_])[ _‐–-]+(?=[^\W_])|(?<=\d)[ _‐–-]+(?=[^\W\d_])", "", text)


def patient_keys(ids: Iterable[str]) -> dict[str, str]:
    """Map each id to a key of letters and numbers that all spellings of that patient share.

    `7`, `7.0` and `007` are one patient, and so are `P001`, `P-001` and `p 1`. `1-12` and `11-2`
    are two, but `123-456` is `123456` if both occur.
    """
    keys = {name: _patient_key(name) for name in dict.fromkeys(ids)}
    patients = DisjointSet(keys.values())
    for name, key in keys.items():
        if " " in key and sum(map(str.isdigit, name)) >= _MIN_REGROUPED_DIGITS:
            joined = _patient_key(re.sub(r"(?<=\d)[\W_]+(?=\d)", "", name))
            if joined in patients:
                patients.merge(joined, key)
    return {name: min(patients.subset(key)) for name, key in keys.items()}


def _patient_key(name: str) -> str:
    text = re.sub(r"^(\d+)(\.0+|,0{1,2})$", r"\1", identity(name))
    text = without_accents(text)
    text = "".join(x if unicodedata.category(x)[0] in "LMN" else " " for x in text)
    words = (word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\d ]+", text))
    # A separator matters only between two numbers.
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(words)) or identity(name)


def unify_spelling(names: pd.Series, key: Callable[[str], str] = name_key) -> pd.Series:
    """Replace each name by the commonest of the spellings that share its `key`."""
    counts = Counter(names)
    chosen: dict[str, str] = {}
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    return names.map({name: chosen.setdefault(key(name), name) for name in ranked})


def is_empty(cell: str) -> bool:
    """Return whether a cell stands for no value at all, as `N/A`, `nan` and `-` do."""
    return bool(_EMPTY.fullmatch(identity(cell)))


@lru_cache(4096)
def is_unknown(cell: str) -> bool:
    """Return whether a cell is empty or says the value is not known, as `pending` and `?` do."""
    words = re.sub(r"[_-]", " ", identity(cell).rstrip("."))
    return is_empty(cell) or bool(_UNDECIDED.fullmatch(words))


@lru_cache(4096)
def is_ditto(cell: str) -> bool:
    """Return whether a cell refers to the row above, which sorting may have changed."""
    return bool(_DITTO.fullmatch(identity(cell).rstrip(".")))


def is_no(cell: str) -> bool:
    """Return whether a cell is empty or a way to write no, as `N`, `0.0` and `FALSE` are."""
    return is_empty(cell) or all(map(_NO.fullmatch, identity(cell).rstrip(".").split(", ")))
