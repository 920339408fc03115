"""Reading `key=value` overrides. Hydra parses all but the few that hold users' own words."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from os import PathLike, fspath
from typing import Any

import numpy as np
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from octdl.errors import InputError
from octdl.settings import as_list

Overrides = str | Sequence[str] | Mapping[str, Any] | None
COMPONENTS = ("logger", "callbacks", "optimizer", "scheduler", "loss", "augment")
"""The groups whose values are objects, which Hydra's `instantiate` builds."""
GROUPS = ("method", "experiment", "split", "trainer", "roi", *COMPONENTS)
# Hydra's grammar would refuse labels and paths with accents or commas, and take 007 for a number.
_TEXT_KEYS = ("name", "data.positive", "data.sheet", "split.test_scanner")
_PATH_KEYS = ("method.backbone", "method.weights")
_MAPPING_KEYS = ("data.classes", "data.columns", "data.reader", "data.scanners")


class PythonValue(str):
    """An override that came from a dictionary, and so needs no parsing."""

    value: Any


def as_overrides(overrides: Overrides, *, multirun: bool = False) -> list[str]:
    """Turn a dictionary, with dotted or nested keys, into overrides as on the command line."""
    if not isinstance(overrides, Mapping):
        return list(as_list(overrides or []))
    return list(_from_mapping(overrides, "", multirun))


def split_override(override: str) -> tuple[str, str, str]:
    """Return its prefix, such as `+` or `~`, its key and its value."""
    match = re.fullmatch(r"(~|\+*)([^=]+)=?(.*)", override, re.DOTALL)
    if not match or not (match[3] or match[1] == "~" or isinstance(override, PythonValue)):
        raise InputError(f"'{override}' is not a setting. Write key=value, with no spaces.")
    prefix, key, value = match.groups()
    if key == "method.roi.kind" or (key == "method.roi" and value.isalpha()):
        key = "roi"
    return prefix, key, value


def holds_words(key: str) -> bool:
    return key in (*_TEXT_KEYS, *_PATH_KEYS) or _is_in_mapping(key)


def set_words(config: dict[str, Any], override: str) -> None:
    """Apply an override whose key `holds_words`. All that it parses stays text."""
    _, key, text = split_override(override)
    value: Any = text[1:-1] if re.fullmatch(r"""(['"]).*\1""", text) else text
    if isinstance(override, PythonValue):
        value = override.value
    elif text.startswith(("{", "[")) and (key == "data.positive" or _is_in_mapping(key)):
        spaced = re.sub(r"""("[^"]*"|'[^']*')|:""", lambda match: match[1] or ": ", text)
        try:
            value = yaml.load(spaced, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise InputError(f"Cannot use {override}: check its brackets and quotes.") from error
    elif text == "null" and not _is_in_mapping(key):
        value = None
    if key in _MAPPING_KEYS and not isinstance(value, dict):
        raise InputError(f"{key} takes a mapping: write {key}.NAME=VALUE.")
    *parents, leaf = key.split(".", 2)
    if parents == ["data", "scanners"] and not isinstance(value, dict):
        scanner, _, leaf = leaf.rpartition(".")
        if not scanner:
            raise InputError(f"{key} lacks a part: write data.scanners.NAME.KEY=VALUE.")
        parents.append(scanner)
    for parent in parents:
        config = config.setdefault(parent, {})
    config[leaf] = value


def swept_values(override: str, limit: int) -> list[str]:
    """Return the overrides that a sweep such as `seed=0,1` or `seed=range(3)` stands for."""
    prefix, key, value = split_override(override)
    if prefix == "~" or isinstance(override, PythonValue):
        return [override]
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}")
        if parsed.is_choice_sweep() or parsed.is_range_sweep():
            return [f"{prefix}{key}={x}" for x in islice(parsed.sweep_string_iterator(), limit)]
    except HydraException:  # its grammar has no accents or backslashes
        if not re.search(r"""[\[{"']""", value):
            return [f"{prefix}{key}={text}" for text in value.split(",")]
    return [override]


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _is_in_mapping(key: str) -> bool:
    return ".".join(key.split(".")[:2]) in _MAPPING_KEYS


def _from_mapping(values: Mapping[str, Any], parent: str, multirun: bool) -> Iterator[str]:
    for name, value in values.items():
        key = f"{parent}{name}"
        if (
            multirun
            and isinstance(value, list | range | np.ndarray)
            and not key.startswith("data.")
        ):
            yield f"{key}={','.join(_in_hydras_grammar(key, x) for x in value)}"
        elif isinstance(value, Mapping) and not _is_in_mapping(key):
            is_object = key.partition(".")[0] in COMPONENTS
            yield from _from_mapping(value, f"+{key}." if is_object else f"{key}.", multirun)
        elif holds_words(key) and not (multirun and isinstance(value, str) and "," in value):
            if key == "method.backbone" and callable(value):
                from octdl.networks.backbones import name_of_backbone  # which needs torch

                value = name_of_backbone(value)
            override = PythonValue(f"{key}={value}")
            value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
            override.value = fspath(value) if isinstance(value, PathLike) else value
            yield override
        else:
            yield f"{key}={_in_hydras_grammar(key, value)}"


def _in_hydras_grammar(key: str, value: Any) -> str:
    if value is None or isinstance(value, bool | int | float | np.generic):
        return "null" if value is None else str(value)
    if isinstance(value, list | tuple | np.ndarray):
        return f"[{','.join(_in_hydras_grammar(key, x) for x in value)}]"
    if isinstance(value, str | PathLike):
        text = fspath(value)
        return text if re.fullmatch(r"[\w.,()\[\]/-]+", text, re.ASCII) else quoted(text)
    if key.endswith("_target_") and (inspect.isclass(value) or inspect.isfunction(value)):
        return f"{value.__module__}.{value.__qualname__}"
    raise InputError(
        f"{key.lstrip('+')} cannot hold {value!r}, since each fit builds new objects from plain "
        "values. Describe it as {'_target_': CLASS, 'ARGUMENT': VALUE}."
    )
