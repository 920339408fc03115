"""Composing `conf/` and the user's folders with the overrides, through Hydra's public interface."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from octdl.errors import InputError, first_line, suggestion
from octdl.files import marks_of
from octdl.methods.base import Method
from octdl.search_path import VARIABLE, import_target, users_folders
from octdl.settings import flattened
from octdl.study.config.overrides import (
    COMPONENTS,
    GROUPS,
    Overrides,
    as_overrides,
    holds_words,
    quoted,
    set_words,
    split_override,
)

_PACKAGE = "octdl.conf"


def composed(overrides: Overrides) -> dict[str, Any]:
    """Return the whole configuration as plain values, with `method_name` for the chosen method."""
    overrides = as_overrides(overrides)
    choices, for_hydra, words = choices_of(overrides), [], []
    known = keys_of(choices)
    for override in overrides:
        prefix, key, value = split_override(override)
        if key == "data" and not _is_group(key):
            raise InputError(f"Cannot use {override}: DATA is an argument, not a setting.")
        may_be_new = key.startswith("trainer.") or (key.startswith("data.") and holds_words(key))
        if key == "method._target_" or not (key in known or may_be_new or prefix):
            raise InputError(_unknown(key, known))
        if _is_group(key):
            continue
        if prefix == "~":
            for_hydra.append(override)
        elif holds_words(key):
            words.append(override)
        else:
            for_hydra.append(f"++{key}={value}")
    config = _compose([*choices, *for_hydra])
    for override in words:
        set_words(config, override)
    return config


def choices_of(overrides: Sequence[str]) -> list[str]:
    """Return the overrides that choose from a group, such as `method=resnet`."""
    choices = {}
    for prefix, group, value in map(split_override, overrides):
        if not _is_group(group):
            continue
        if group in COMPONENTS and (prefix == "~" or value in ("null", "none", "None")):
            prefix, value = "", "[]"
        names = re.findall(r"[^][, ]+", value) if value.startswith("[") else [value]
        if names[1:] and group in ("method", "roi", "optimizer", "scheduler", "loss"):
            raise InputError(f"A fit has one {group}. To try each: -m {group}={','.join(names)}.")
        for name in names:
            if name not in options(group):
                raise InputError(
                    f"There is no {group}={name}. Choose one of: {', '.join(options(group))}. "
                    + (
                        "To sweep over several, add -m."
                        if "," in name
                        else f"For one of your own, name its folder in --config-dir or {VARIABLE}."
                    )
                )
        choices[group] = f"{group}={value}" if group in GROUPS else f"+{group}={value}"
    return list(choices.values())


def keys_of(choices: Sequence[str]) -> set[str]:
    """Return the keys that may be set once these choices are made."""
    config = _compose([x for x in choices if not x.startswith("roi=")])
    if "roi" in config["method"]:
        config = _compose(list(choices))
    keys = {key for key, _ in flattened(config, keep_branches=True)}
    if users_folders():  # whose methods may leave the defaults to their class
        fields = method_class(config["method_name"]).settings_type.model_fields
        keys |= {f"method.{name}" for name in fields}
    groups = {file.parent.name for file in config_files()[1:]} - {"roi", "published"}
    roi = {"roi"} if "roi" in config["method"] else set()
    return (keys | groups | roi) - {"method._target_", "method_name"}


def published_values(method_name: str) -> dict[str, Any]:
    """Return the settings in which a method's paper departs from octdl's defaults."""
    if method_name not in options("published"):
        return {}
    usual, published = (
        dict(flattened(_compose([f"method={method_name}", *x])))
        for x in ([], ["experiment=luo2019"])
    )
    keys = (key for key in published if key.startswith(("method.", "trainer.")))
    return {key: published[key] for key in keys if published[key] != usual[key]}


def options(group: str) -> list[str]:
    return sorted({file.stem for file in config_files() if file.parent.name == group})


def config_files() -> list[Path]:
    """Return octdl's `config.yaml`, and then each group's files, the user's included."""
    folders = Path(str(files(_PACKAGE))), *users_folders()
    return [folders[0] / "config.yaml", *sorted(x for f in folders for x in f.glob("*/*.yaml"))]


def method_class(name: str) -> Any:
    """Import a method's `_target_`. Only YAML files on this machine say what a name stands for."""
    target = _compose(choices_of([f"method={name}"]))["method"].get("_target_", "")
    found = import_target(target)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"The _target_ of method={name} must be a subclass of Method.")
    return found


def config_as_yaml(overrides: Sequence[str], part: str) -> str:
    """Return what `--cfg` prints: the `job`'s settings, those of `hydra`, or `all`."""
    launcher = [x for x in overrides if x.startswith("hydra")]
    config = composed([x for x in overrides if x not in launcher and "processes=" not in x])
    del config["method_name"]
    with _own_hydra(launcher):
        hydra = {"hydra": OmegaConf.to_container(_compose_with_hydra(launcher).hydra)}
    shown = {"job": config, "hydra": hydra, "all": hydra | config}[part]
    return OmegaConf.to_yaml(OmegaConf.create(shown))


@contextmanager
def hydra_launcher(
    overrides: Sequence[str], folder: Path, work: Callable[[Any], None]
) -> Iterator[Launcher]:
    """Yield a launcher whose jobs call `work`, log to `folder` and bear that folder's name."""
    if not find_spec("submitit") and re.search("=(submitit_|slurm)", " ".join(overrides)):
        raise InputError("This launcher needs an extra: pip install 'octdl[slurm]'.")
    quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"]
    # As an override, since each job composes its configuration anew.
    logs = "hydra.sweep.dir=" + quoted(str(folder.resolve()).replace("${", "\\${"))
    with _own_hydra(overrides):
        config = _compose_with_hydra([*overrides, *quiet, logs])
        config.hydra.job.name = folder.name
        if "name" in config.hydra.launcher:
            config.hydra.launcher.name = folder.name
        no_callbacks: Any = Callback()
        context = HydraContext(GlobalHydra.instance().config_loader(), no_callbacks)
        yield Plugins.instance().instantiate_launcher(context, work, config)


def _is_group(key: str) -> bool:
    return key in GROUPS or (
        key.isidentifier() and key != "published" and bool(users_folders() and options(key))
    )


def _unknown(key: str, known: set[str]) -> str:
    for choice in (f"{group}={x}" for group in ("method", *GROUPS[4:]) for x in options(group)):
        with suppress(InputError):  # such as a roi for a method that has none
            if key in keys_of([choice]):
                return f"{key} belongs to {choice}. Choose that, or drop the setting."
    advice = f" To add it, write +{key}." if key.partition(".")[0] in COMPONENTS else ""
    return f"There is no setting {key}." + (suggestion(key, known) or advice)


def _compose(overrides: list[str]) -> dict[str, Any]:
    """Compose with a cache, which notices when one of the user's files has changed."""
    version = [users_folders(), marks_of(config_files())] if users_folders() else ""
    return deepcopy(_compose_once(tuple(overrides), str(version)))


@cache
def _compose_once(overrides: tuple[str, ...], version: str) -> dict[str, Any]:
    with _own_hydra(overrides):
        config = _compose_with_hydra(overrides)
        choices = config.hydra.runtime.choices
        job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        plain: Any = OmegaConf.to_container(job, resolve=True, throw_on_missing=True)
    if "experiment" in plain or "method" in plain.get("method", {"method"}):
        name = choices.experiment if "experiment" in plain else choices.method
        raise InputError(f"{name}.yaml must start with the line '# @package _global_'.")
    return plain | {"method_name": choices.method}


def _compose_with_hydra(overrides: Sequence[str]) -> DictConfig:
    folders = ",".join(quoted(f"file://{folder}") for folder in users_folders())
    return compose("config", [*overrides, f"hydra.searchpath=[{folders}]"], True)


@contextmanager
def _own_hydra(overrides: Sequence[str]) -> Iterator[None]:
    """Leave the Hydra state of a calling program as it was, and blame `overrides` for errors."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module(_PACKAGE, version_base="1.3"):
            yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        given = getattr(error, "override", None) or " ".join(overrides)
        is_yaml = isinstance(error, yaml.YAMLError)  # whose later lines name the file
        cause = " ".join(str(error).split()) if is_yaml else first_line(error)
        advice = " To sweep over several values, add -m." if "sweep" in str(error).lower() else ""
        raise InputError(f"Cannot use {given.replace('++', '')}: {cause}.{advice}") from error
    finally:
        GlobalHydra.instance().hydra = outer
