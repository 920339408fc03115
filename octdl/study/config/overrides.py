"""Composing `conf/` with the user's overrides. Only this module knows Hydra."""

import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cache, reduce
from importlib.resources import files
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra import compose, initialize_config_module
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from octdl.errors import InputError, first_line, suggestion
from octdl.settings import as_list

_PACKAGE = "octdl.conf"
_VARIABLE = "OCTDL_PATH"
_OWN_OPTIONS = f" For one of your own, set {_VARIABLE} to its folder."
_GROUPS = ("method", "experiment", "split", "trainer")
# These hold users' own words, which Hydra's grammar would refuse or take for numbers.
_TEXT_KEYS = (
    *("name", "data.positive", "data.sheet", "split.test_scanner"),
    *("method.backbone", "method.weights"),
)
_MAPPING_KEYS = ("data.classes", "data.columns", "data.reader", "data.scanners")


def composed(overrides: Sequence[str]) -> dict[str, Any]:
    """The whole configuration as plain values."""
    pairs = [_key_and_value(x) for x in as_list(overrides)]
    choices = [_checked_choice(key, value) for key, value in pairs if key in _GROUPS]
    known = _keys(choices)
    for_hydra, verbatim = [], []
    for key, value in pairs:
        if key in _GROUPS:
            continue
        if key.startswith("trainer."):
            for_hydra.append(f"++{key}={value}")
        elif ".".join(key.split(".")[:2]) in _MAPPING_KEYS:
            verbatim.append((key, _words(key, value)))
        elif key not in known:
            raise InputError(_unknown(key, known))
        elif key == "data.positive" and value.startswith("[") and value.endswith("]"):
            verbatim.append((key, _words(key, value)))
        elif key in _TEXT_KEYS:
            verbatim.append((key, None if value == "null" else _unquoted(value)))
        else:
            for_hydra.append(f"{key}={value}")
    config = _compose([*choices, *for_hydra])
    if not isinstance(config["data"], dict):
        raise InputError(f"Cannot use data={config['data']}: DATA is an argument, not a setting.")
    for key, words in verbatim:
        *parents, leaf = key.split(".", 2)
        if parents == ["data", "scanners"] and not isinstance(words, dict):
            scanner, _, leaf = leaf.rpartition(".")
            if not scanner:
                raise InputError(f"{key} lacks a part: write data.scanners.NAME.KEY=VALUE.")
            parents.append(scanner)
        section = config
        for parent in parents:
            section = section.setdefault(parent, {})
        section[leaf] = words
    return config


class Running(NamedTuple):
    """Where a command's fits run, which changes none of their settings."""

    launcher: list[str]
    """The overrides of Hydra's launcher. Empty without one."""
    processes: int | None


def running_of(overrides: Sequence[str]) -> tuple[Running, list[str]]:
    """And the other overrides."""
    launcher: list[str] = []
    others: list[str] = []
    processes = None
    for override in as_list(overrides):
        key, value = _key_and_value(override)
        if key == "processes":
            if not re.fullmatch(r"[1-9]\d{0,2}", value):
                raise InputError(f"processes={value} is not a whole number from 1 to 999.")
            processes = int(value)
        elif override != "hydra/launcher=basic":
            (launcher if re.match(r"hydra[./]launcher", key) else others).append(override)
    if launcher:
        if not any(override.startswith("hydra/launcher=") for override in launcher):
            raise InputError(f"{launcher[0]} needs a launcher, such as hydra/launcher=slurm.")
        with hydra_launcher(launcher, Path(), print):  # so that a mistake shows before any work
            pass
    return Running(launcher, processes), others


@contextmanager
def hydra_launcher(
    overrides: Sequence[str], folder: Path, work: Callable[[Any], None]
) -> Iterator[Launcher]:
    """Its jobs call `work`, log to `folder` and bear that folder's name."""
    if not find_spec("submitit") and re.search("=(submitit_|slurm)", " ".join(overrides)):
        raise InputError("This launcher needs an extra: pip install 'octdl[slurm]'.")
    quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"]
    with _own_hydra(overrides):
        config = compose("config", [*overrides, *quiet], return_hydra_config=True)
        config.hydra.sweep.dir = str(folder.resolve()).replace("${", "\\${")
        config.hydra.job.name = folder.name
        if "name" in config.hydra.launcher:
            config.hydra.launcher.name = folder.name
        context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks())
        yield Plugins.instance().instantiate_launcher(context, work, config)


def swept_values(override: str, most: int) -> list[str]:
    """The overrides that a sweep such as `seed=0,1` or `seed=range(3)` stands for."""
    key, value = _key_and_value(override)
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}")
        if parsed.is_choice_sweep() or parsed.is_range_sweep():
            return [f"{key}={text}" for text in islice(parsed.sweep_string_iterator(), most)]
    except HydraException:  # its grammar has no accents or backslashes
        if not re.search(r"""[\[{"']""", value):
            return [f"{key}={text}" for text in value.split(",")]
    return [override]


def keys_of(overrides: Sequence[str]) -> set[str]:
    """The keys that may be set, once these overrides have chosen the groups."""
    return _keys([_checked_choice(*_key_and_value(x)) for x in choices_of(overrides)])


def choices_of(overrides: Sequence[str]) -> list[str]:
    """The overrides that choose a method or a preset."""
    return [x for x in overrides if _key_and_value(x)[0] in _GROUPS]


def flattened(
    config: Mapping[str, Any], prefix: str = "", *, keep_branches: bool = False
) -> Iterator[tuple[str, Any]]:
    """Nested settings as pairs of a dotted key and a value."""
    for key, value in config.items():
        if keep_branches or not isinstance(value, Mapping):
            yield prefix + key, value
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.", keep_branches=keep_branches)


def nested(pairs: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `flattened`."""
    config: dict[str, Any] = {}
    for key, value in pairs.items():
        *parents, leaf = key.split(".")
        reduce(lambda section, name: section.setdefault(name, {}), parents, config)[leaf] = value
    return config


def options(group: str) -> list[str]:
    return sorted({file.stem for file in config_files() if file.parent.name == group})


def config_files() -> list[Path]:
    """octdl's own, and those of the user's folders."""
    folders = Path(str(files(_PACKAGE))), *users_folders()
    own = [folders[0] / "config.yaml"]
    return own + sorted(x for f in folders for group in _GROUPS for x in f.glob(f"{group}/*.yaml"))


def named_files(overrides: Sequence[str]) -> list[Path]:
    """The files that the overrides may name, with those of exported models."""
    values = (x for x in overrides if "." in _key_and_value(x)[0])
    texts = {_key_and_value(y)[1] for x in values for y in (x, *swept_values(x, 1000))}
    paths = (Path(_unquoted(text)) for text in sorted(texts))
    return [x for path in paths for x in (path, path / "model.json") if os.path.isfile(x)]  # noqa: PTH113


def method_class(name: str) -> Any:
    """What the method's `_target_` names. Its module may lie in one of the user's folders."""
    target = composed([f"method={name}"])["method"].get("_target_", "")
    sys.path += [x for x in map(str, users_folders()) if x not in sys.path]
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"method={name} has _target_: {target}, which cannot be imported: {first_line(error)}."
        ) from error


def users_folders() -> list[Path]:
    folders = [Path(x).resolve() for x in os.environ.get(_VARIABLE, "").split(os.pathsep) if x]
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise InputError(f"{_VARIABLE} names {missing[0]}, which is no folder.")
    return folders


def _key_and_value(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not equals or not value:
        raise InputError(f"'{override}' is not a setting. Write key=value, with no spaces.")
    return key.lstrip("+"), value


def _keys(choices: list[str]) -> set[str]:
    """The keys that may be set, once the groups are chosen."""
    keys = dict(flattened(_compose(choices), keep_branches=True)).keys()
    return keys - {"method._target_", "method_name"}


def _unknown(key: str, known: Iterable[str]) -> str:
    for method in options("method"):
        if key in _keys([f"method={method}"]):
            return f"{key} belongs to method={method}. Choose that method, or drop the setting."
    return f"There is no setting {key}." + suggestion(key, [*known, *_GROUPS])


def _checked_choice(group: str, choice: str) -> str:
    if choice not in options(group):
        raise InputError(
            f"There is no {group}={choice}. Choose one of: {', '.join(options(group))}."
            + (" To sweep over several, add -m." if "," in choice else _OWN_OPTIONS)
        )
    return f"{group}={choice}"


def _compose(overrides: list[str]) -> dict[str, Any]:
    quoted = (QuotedString(f"file://{x}", Quote.single).with_quotes() for x in users_folders())
    return deepcopy(_composed_once(tuple(overrides), f"hydra.searchpath=[{','.join(quoted)}]"))


@cache
def _composed_once(overrides: tuple[str, ...], search_path: str) -> dict[str, Any]:
    with _own_hydra(overrides):
        config = compose("config", [*overrides, search_path], return_hydra_config=True)
        method = config.hydra.runtime.choices.method
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        plain: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    if not isinstance(plain.get("method"), dict) or "method" in plain["method"]:
        raise InputError(f"{method}.yaml must start with the line '# @package _global_'.")
    return plain | {"method_name": method}


@contextmanager
def _own_hydra(overrides: Sequence[str]) -> Iterator[None]:
    """Leaves the Hydra state of a calling program as it was, and blames `overrides` for errors."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module(_PACKAGE, version_base="1.3"):
            yield
    except (HydraException, OmegaConfBaseException) as error:
        given = getattr(error, "override", None) or " ".join(overrides)
        advice = " To sweep over several values, add -m." * ("," in given)
        raise InputError(
            f"Cannot use {given.replace('++', '')}: {first_line(error)}.{advice}"
        ) from error
    finally:
        GlobalHydra.instance().hydra = outer


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(r"""(['"]).*\1""", text) else text


def _words(key: str, value: str) -> Any:
    """Parse `{a:[b,c]}`, `[b,c]` or a bare word, keeping every word a string."""
    if not value.startswith(("{", "[")):
        if key in _MAPPING_KEYS:
            raise InputError(f"{key} takes a mapping: write {key}.NAME=VALUE.")
        return _unquoted(value)
    spaced = re.sub(r"""("[^"]*"|'[^']*')|:""", lambda match: match[1] or ": ", value)
    try:
        return yaml.load(spaced, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"Cannot use {key}={value}: check its brackets and quotes.") from error
