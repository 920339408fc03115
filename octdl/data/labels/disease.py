"""Which classes are the disease, as far as their names settle it."""

import re
from collections.abc import Sequence

from octdl.data.labels.spelling import name_key, without_accents
from octdl.errors import InputError
from octdl.settings import as_list

Positive = str | list[str] | None
"""The disease side as users write it: one class, several or none."""


def _words_matching(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


_HEALTHY = _words_matching(
    "normal(s|e|es)? healthy benign(e|o)? controls? ctrl unremarkable physiologic(al)? sham "
    "wildtype gesund kontrolle saine? san[oa] benin temoin 正常 健康 良性"
)
# These mean health only as the whole name: `triple negative` is a cancer.
_HEALTHY_ALONE = _words_matching(
    "no non none nil not negatives? negativo? negatif neg false absent clear clean intact "
    "unaffected uninvolved norm nor nml nl nrm ctl hc nad nat wnl wt wildtype nein 阴性"
)
# Words for a disease as such. Whatever denies one of them is healthy.
_DISEASE = _words_matching(
    r"cancer\w* carcinomas? \w+carcinomas? malign\w* tumou?r\w* neoplas\w* disease[ds]? "
    r"abnormal\w* patholog\w* lesion\w* positives? pos sick ill affected"
)
_NAMED_DISEASE = _words_matching(
    r"(?!stroma|diagnosis|prognosis)\w{3,}(omas?|itis|osis|plasia|pathy|edema) polyps?"
)
# Abbreviations and adjectives, which a denial shows to be a disease.
_DISEASED = _words_matching(r"\w{2,5}(?<!small) \w+(plastic|omatous|otic|etic|static|emic|ious|ed)")
_TISSUES = _words_matching(
    "stroma fat fatty adipose muscle mucosa submucosa epithelium dermis epidermis "
    "(white|gr[ae]y)matter"
)
_NO_TISSUE = _words_matching("art[ei]facts? background air noise glass coverslip sheath")
_FILLER = _words_matching(r"\d+ tissues? class group samples? scans? images? eyes? margins?")
_DENIALS_BEFORE, _DENIALS_AFTER = ("no", "non", "not", "without"), ("free", "negative", "neg")
# Signs that mean health and disease only as a pair.
_PAIRS = [pair.split() for pair in ("0 1", "-1 1", "-1 +1", "- +", "-ve +ve", "n y", "n t", "n p")]


def disease_classes(classes: Sequence[str], wanted: Positive = None) -> list[str]:
    """The `wanted` ones, or else all that are not healthy. Empty if the names do not settle it."""
    if wanted:
        return _named(classes, as_list(wanted))
    keys = {name_key(name): name for name in classes}
    for healthy, diseased in _PAIRS:
        if set(keys) == {healthy, diseased}:
            return [keys[diseased]]
    healthy_ones = healthy_classes(classes)
    if not healthy_ones and len(classes) == 2:  # `tumour` against anything that is no disease
        plain = [name for name in classes if not _names_disease(_words(name))]
        healthy_ones = plain if any(_has(_DISEASE, _words(name)) for name in classes) else []
    others = [name for name in classes if name not in healthy_ones] if healthy_ones else []
    return [name for name in others if not _NO_TISSUE.fullmatch("".join(_words(name)))]


def healthy_classes(classes: Sequence[str]) -> list[str]:
    words = list(map(_words, classes))
    return [x for n, x in enumerate(classes) if _is_healthy(words[n], words[:n] + words[n + 1 :])]


def as_positive(disease: Sequence[str]) -> Positive:
    return disease[0] if len(disease) == 1 else list(disease) or None


def class_numbers(classes: Sequence[str], positive: Positive) -> list[int]:
    return [classes.index(name) for name in as_list(positive or [])]


def _named(classes: Sequence[str], wanted: Sequence[str]) -> list[str]:
    known, keys = set(map(name_key, classes)), set(map(name_key, wanted))
    if unknown := [name for name in wanted if name_key(name) not in known]:
        raise InputError(
            f"data.positive={unknown[0]} is not one of the classes: {', '.join(classes)}."
        )
    if keys == known:
        raise InputError("data.positive names every class. Name only the diseased ones.")
    return [name for name in classes if name_key(name) in keys]


def _words(name: str) -> list[str]:
    """In lower case and without accents. `NoTumour` and `nonneoplastic` are two words each."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", without_accents(name)).casefold()
    text = re.sub(r"\bnon(?=[a-z]{3})|\bno(?=tumo|cancer|disease|lesion)", r"\g<0> ", text)
    if not re.search(r"[-−+][/, ]+\w", text):  # as `ER+/PR-` has, with its several signs
        text = re.sub(r"(?<=\w) ?\(?[-−]\)?$", " negative", text)
        text = re.sub(r"(?<=\w) ?\(?\+\)?$", " positive", text)
    words = re.findall(r"\d+|[^\W\d_]+", text)
    return [word for word in words if not _FILLER.fullmatch(word)]


def _is_healthy(words: list[str], others: list[list[str]]) -> bool:
    if _HEALTHY_ALONE.fullmatch("".join(words)):
        return True
    if words and words[0] in _DENIALS_BEFORE:
        return _denies_disease(words[1:], words[0] in ("no", "without"), others)
    if words and words[-1] in _DENIALS_AFTER:
        return _denies_disease(words[:-1], words[-1] == "free", others)
    if words[:2] == ["negative", "for"]:
        return True
    if _TISSUES.fullmatch("".join(words)):
        return any(map(_names_disease, others))
    # `benign tumour` and `tumour-adjacent normal` are healthy; `normal tension glaucoma` is not.
    may_name_disease = "benign" in words or "adjacent" in words
    return _has(_HEALTHY, words) and (may_name_disease or not _names_disease(words))


def _denies_disease(denied: list[str], is_absence: bool, others: list[list[str]]) -> bool:
    """`no DR` is healthy, and `non-AMD` against `AMD` alone, but not `non-small cell`."""
    if _has(_HEALTHY, denied):
        return False
    if is_absence or (denied and _DISEASE.fullmatch(denied[0])):
        return True
    if len(others) > 1 or not denied or denied[0] not in others[0] or _names_disease(denied[1:]):
        return False
    return _names_disease(denied[:1]) or bool(_DISEASED.fullmatch(denied[0]))


def _names_disease(words: list[str]) -> bool:
    return _has(_DISEASE, words) or _has(_NAMED_DISEASE, words)


def _has(kind: re.Pattern[str], words: list[str]) -> bool:
    return any(map(kind.fullmatch, words))
