"""Building the loggers, callbacks, optimiser, scheduler, loss and transforms of one fit."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from octdl.errors import InputError, first_line
from octdl.search_path import import_target
from octdl.study.config.settings import JobSettings

_LISTS = ("logger", "callbacks", "augment")


def targets_in(config: Any) -> Iterator[str]:
    """Yield every `_target_`, however deep."""
    if isinstance(config, Mapping) and "_target_" in config:
        yield str(config["_target_"])
    if isinstance(config, Mapping | list):
        for value in config.values() if isinstance(config, Mapping) else config:
            yield from targets_in(value)


def build(settings: JobSettings, group: str, folder: Path = Path()) -> Any:
    """Return a group's new objects as a list, or its one object, or None.

    An optimiser or a scheduler is returned as a function that makes it. A logger saves to `folder`.
    """
    config = getattr(settings, group) or {}
    if group in _LISTS and "_target_" not in config:
        return [_build(f"{group}.{name}", x, folder) for name, x in config.items() if x is not None]
    built = _build(group, config, folder) if config else None
    return [built] if group in _LISTS else built


def check_components(settings: JobSettings) -> None:
    """Build all but the loggers once, so that a mistake shows before any work is done."""
    import torch
    from pytorch_lightning import Callback

    from octdl.training.classifier import make_optimizer

    for target in targets_in(settings.logger):
        import_target(target)
    wrong = [x for x in build(settings, "callbacks") if not isinstance(x, Callback)]
    wrong += [x for x in build(settings, "augment") if not callable(x)]
    if wrong:
        raise InputError(f"{type(wrong[0]).__name__} cannot serve as a callback or a transform.")
    try:
        group = "optimizer"
        make = build(settings, group) or torch.optim.SGD
        optimizer = make_optimizer(make, [torch.zeros(2, 2, requires_grad=True)], 0.1)
        if scheduler := build(settings, group := "scheduler"):
            has_steps = "total_steps" in inspect.signature(scheduler).parameters
            scheduler(optimizer, **{"total_steps": 100} if has_steps else {})
        if loss := build(settings, group := "loss"):
            inspect.signature(getattr(loss, "forward", loss)).bind("logits", "labels")
    except (TypeError, ValueError) as error:
        raise InputError(f"The {group} cannot be used: {first_line(error)}.") from error


def _build(key: str, config: Any, folder: Path) -> Any:
    if not isinstance(config, Mapping) or "_target_" not in config:
        raise InputError(f"{key} has no _target_. Choose one, as in {key.partition('.')[0]}=NAME.")
    target, group = import_target(str(config["_target_"])), key.partition(".")[0]
    extras: dict[str, Any] = {"_convert_": "all"}
    if group in ("optimizer", "scheduler") or (
        group in ("loss", "augment") and inspect.isfunction(target)
    ):
        extras["_partial_"] = True
    if group == "logger" and "save_dir" in inspect.signature(target).parameters:
        extras["save_dir"] = config.get("save_dir") or str(folder).replace("${", "\\${")
    try:
        return instantiate(dict(config), **extras)
    except InstantiationException as error:
        raise InputError(
            f"{key} cannot be built: {first_line(error.__cause__ or error)}."
        ) from error
