"""Infer from the class names which classes are the disease."""

import re
from collections.abc import Sequence

from octdl.data.labels.spelling import name_key, without_accents
from octdl.errors import InputError
from octdl.settings import as_list

Positive = str | list[str] | None
"""The disease classes as users write them: one class, several or none."""


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


_HEALTHY = _any_of(
    "normal(s|e|es)? healthy benign(e|o)? controls? ctrl unremarkable physiologic(al)? sham "
    "wildtype gesund kontrolle saine? san[oa] benin temoin 正常 健康 良性"
)
# These mean health only as the whole name: `triple negative` is a cancer.
_HEALTHY_ALONE = _any_of(
    "no non none nil not negatives? negativo? negatif neg false absent clear clean intact "
    "unaffected uninvolved norm nor nml nl nrm ctl hc nad nat wnl wt wildtype nein 阴性"
)
# These are generic words for disease. A name that negates one of them is healthy.
_DISEASE = _any_of(
    r"cancer\w* carcinomas? \w+carcinomas? malign\w* tumou?r\w* neoplas\w* disease[ds]? "
    r"abnormal\w* patholog\w* lesion\w* positives? pos sick ill affected"
)
_NAMED_DISEASE = _any_of(
    r"(?!stroma|diagnosis|prognosis)\w{3,}(omas?|itis|osis|plasia|pathy|edema) polyps?"
)
# These abbreviations and adjectives count as a disease if another class negates them.
_DISEASED = _any_of(r"\w{2,5}(?<!small) \w+(plastic|omatous|otic|etic|static|emic|ious|ed)")
_TISSUES = _any_of(
    "stroma fat fatty adipose muscle mucosa submucosa epithelium dermis epidermis "
    "(white|gr[ae]y)matter"
)
_NO_TISSUE = _any_of("art[ei]facts? background air noise glass coverslip sheath")
_FILLER = _any_of(r"\d+ tissues? class group samples? scans? images? eyes? margins?")
_NEGATION_PREFIXES, _NEGATION_SUFFIXES = (
    ("no", "non", "not", "without"),
    ("free", "negative", "neg"),
)
# These signs mean healthy and diseased only as a pair.
_PAIRS = [pair.split() for pair in ("0 1", "-1 1", "-1 +1", "- +", "-ve +ve", "n y", "n t", "n p")]


def disease_classes(classes: Sequence[str], wanted: Positive = None) -> list[str]:
    """Return the `wanted` classes, or else all but the healthy ones, or [] if that is unclear."""
    if wanted:
        return _match_classes(classes, as_list(wanted))
    keys = {name_key(name): name for name in classes}
    for healthy, diseased in _PAIRS:
        if set(keys) == {healthy, diseased}:
            return [keys[diseased]]
    healthy_ones = healthy_classes(classes)
    if not healthy_ones and len(classes) == 2:  # a plain name opposite `tumour` counts as healthy
        plain = [name for name in classes if not _names_disease(_words(name))]
        healthy_ones = plain if any(_any_match(_DISEASE, _words(name)) for name in classes) else []
    others = [name for name in classes if name not in healthy_ones] if healthy_ones else []
    return [name for name in others if not _NO_TISSUE.fullmatch("".join(_words(name)))]


def healthy_classes(classes: Sequence[str]) -> list[str]:
    words = list(map(_words, classes))
    return [x for n, x in enumerate(classes) if _is_healthy(words[n], words[:n] + words[n + 1 :])]


def as_positive(disease: Sequence[str]) -> Positive:
    return disease[0] if len(disease) == 1 else list(disease) or None


def class_numbers(classes: Sequence[str], positive: Positive) -> list[int]:
    return [classes.index(name) for name in as_list(positive or [])]


def _match_classes(classes: Sequence[str], wanted: Sequence[str]) -> list[str]:
    known, keys = set(map(name_key, classes)), set(map(name_key, wanted))
    if unknown := [name for name in wanted if name_key(name) not in known]:
        raise InputError(
            f"data.positive={unknown[0]} is not one of the classes: {', '.join(classes)}."
        )
    if keys == known:
        raise InputError("data.positive names every class. Name only the diseased ones.")
    return [name for name in classes if name_key(name) in keys]


def _words(name: str) -> list[str]:
    """Split a name into plain lower-case words. `NoTumour` and `nonneoplastic` give two each."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", without_accents(name)).casefold()
    text = re.sub(r"\bnon(?=[a-z]{3})|\bno(?=tumo|cancer|disease|lesion)", r"\g<0> ", text)
    if not re.search(r"[-−+][/, ]+\w", text):  # a name with several signs (`ER+/PR-`) is exempt
        text = re.sub(r"(?<=\w) ?\(?[-−]\)?$", " negative", text)
        text = re.sub(r"(?<=\w) ?\(?\+\)?$", " positive", text)
    words = re.findall(r"\d+|[^\W\d_]+", text)
    return [word for word in words if not _FILLER.fullmatch(word)]


def _is_healthy(words: list[str], others: list[list[str]]) -> bool:
    if _HEALTHY_ALONE.fullmatch("".join(words)):
        return True
    if words and words[0] in _NEGATION_PREFIXES:
        return _negates_disease(words[1:], words[0] in ("no", "without"), others)
    if words and words[-1] in _NEGATION_SUFFIXES:
        return _negates_disease(words[:-1], words[-1] == "free", others)
    if words[:2] == ["negative", "for"]:
        return True
    if _TISSUES.fullmatch("".join(words)):
        return any(map(_names_disease, others))
    # `benign tumour` and `tumour-adjacent normal` are healthy; `normal tension glaucoma` is not.
    may_name_disease = "benign" in words or "adjacent" in words
    return _any_match(_HEALTHY, words) and (may_name_disease or not _names_disease(words))


def _negates_disease(negated: list[str], is_absence: bool, others: list[list[str]]) -> bool:
    """Return True for `no DR`, and `non-AMD` against `AMD` alone, but not `non-small cell`."""
    if _any_match(_HEALTHY, negated):
        return False
    if is_absence or (negated and _DISEASE.fullmatch(negated[0])):
        return True
    if len(others) > 1 or not negated or negated[0] not in others[0] or _names_disease(negated[1:]):
        return False
    return _names_disease(negated[:1]) or bool(_DISEASED.fullmatch(negated[0]))


def _names_disease(words: list[str]) -> bool:
    return _any_match(_DISEASE, words) or _any_match(_NAMED_DISEASE, words)


def _any_match(kind: re.Pattern[str], words: list[str]) -> bool:
    return any(map(kind.fullmatch, words))
