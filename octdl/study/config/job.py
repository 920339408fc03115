"""What one `train` command asks for, as checked and typed settings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from octdl.code_digests import digest_of_users_code
from octdl.data.splits.folds import SplitSettings
from octdl.errors import InputError
from octdl.files import digest_of_file, digest_of_value, safe_name
from octdl.methods.base import Method
from octdl.methods.bundle import read_manifest
from octdl.search_path import import_target
from octdl.settings import checked, flattened, nested
from octdl.study.config.components import targets_in
from octdl.study.config.compose import (
    choices_of,
    composed,
    keys_of,
    method_class,
    published_values,
)
from octdl.study.config.overrides import COMPONENTS, split_override, swept_values
from octdl.study.config.settings import JobSettings
from octdl.study.storage.fits import Fit

_MAX_JOBS = 10_000
_MAX_NAME_CHARACTERS = 64
# Where a fit runs and what it displays. Every other trainer argument may change its result.
_INCIDENTAL_TRAINER_KEYS = {
    *("accelerator", "devices", "default_root_dir", "logger", "log_every_n_steps", "profiler"),
    *(
        "enable_checkpointing",
        "enable_model_summary",
        "enable_progress_bar",
        "num_sanity_val_steps",
    ),
}


@dataclass(frozen=True)
class Job:
    config: dict[str, Any]
    """All its settings as plain values, from which `job_from` makes it again."""
    settings: JobSettings
    method: Method[Any]
    identity: dict[str, Any]
    """The settings that change the method's results, by dotted key."""
    given_keys: frozenset[str] = frozenset()
    """The settings that the command names or changes."""

    @property
    def name(self) -> str:
        """The method's name in the study."""
        return self.config["name"]

    @property
    def shared_config(self) -> dict[str, Any]:
        """The settings without the seed, fold and split, which all of a method's fits share."""
        return {key: x for key, x in self.config.items() if key not in ("seed", "fold", "split")}

    @property
    def surface_key(self) -> str:
        return self.settings.data.surface.model_dump_json()

    @property
    def keys_at_default(self) -> set[str]:
        """The keys of `identity` that have their class's default. An older fit may lack them."""
        sections = {"method": self.method.settings, "data.surface": self.settings.data.surface}
        stated = {name: x.model_dump(exclude_defaults=True) for name, x in sections.items()}
        keys = {key for key in self.identity if key.startswith(("method.", "data.surface."))}
        return keys - dict(flattened(stated)).keys()

    def fit(self, rows: pd.DataFrame, fold: int, data_digest: str) -> Fit:
        return Fit(
            name=self.name,
            protocol=self.protocol(rows),
            seed=self.settings.seed,
            fold=fold,
            scheme=self.settings.split.scheme_for(rows),
            settings=self.identity,
            data_digest=data_digest,
        )

    def protocol(self, rows: pd.DataFrame) -> str:
        """Name the way of splitting, so that only splits with equal settings share the name."""
        split, usual = self.settings.split, SplitSettings()
        scheme = split.scheme_for(rows)
        name = f"{split.by}_{scheme}{split.folds if scheme in ('kfold', 'holdout') else ''}"
        if split.train_per_class:
            name += f"_train{split.train_per_class}"
        elif scheme == "holdout" and split.test_fraction != usual.test_fraction:
            name += f"_test{split.test_fraction}"
        if split.val_fraction != usual.val_fraction:
            name += f"_val{split.val_fraction:g}"
        if scanner := split.tested_scanner(rows):
            name += "_val_all" if split.validate_on_all else ""
            name += f"_on_{safe_name(scanner.lower())}"
        return name + self.frames_suffix

    def continuing(self, earlier: Fit) -> "Job":
        """Return the job with a fit's settings of format 2 in place of today's defaults."""
        stated = {
            k: x for k, x in earlier.settings.items() if k.startswith(("method.", "trainer."))
        }
        kept = self.method.format_2_settings | stated
        keys = (kept.keys() & self.identity.keys()) - self.given_keys - {"method.weights"}
        config = dict(flattened(self.config)) | {key: kept[key] for key in keys}
        sections = {name: x for name, x in nested(config).items() if name in ("method", "trainer")}
        sections["data"] = self.config["data"] | {"surface": nested(config)["data"]["surface"]}
        return replace(job_from(self.config | sections), given_keys=self.given_keys)

    def split_by_bscan(self) -> "Job":
        """Return the same job with a split by B-scan, which leaks most."""
        split = self.settings.split
        if split.by != "patient":
            raise InputError(f"--leak-check starts from split.by=patient, not {split.by}.")
        scheme = "holdout" if split.scheme == "holdout" else "kfold"
        leaky = split.model_dump() | {"by": "bscan", "scheme": scheme}
        fold = None if split.scheme == "leave_one_out" else self.settings.fold
        return job_from(self.config | {"split": leaky, "fold": fold})

    @property
    def frames_suffix(self) -> str:
        step = self.settings.data.frame_step
        return f"_step{step}" if step > 1 else ""


def make_jobs(overrides: Sequence[str], *, multirun: bool) -> list[Job]:
    """With `multirun`, make one job for each combination of the values, as Hydra's sweeps do.

    A `method.*` setting goes to those of the methods that have it.
    """
    if not multirun:
        return [make_job(overrides)]
    values, count = [], 1
    for override in overrides:
        values.append(swept_values(override, _MAX_JOBS + 1))
        if (count := count * len(values[-1])) > _MAX_JOBS:
            raise InputError(f"This sweep has over {_MAX_JOBS:,} combinations. Split it up.")
    combinations = [(chosen, keys_of(choices_of(chosen))) for chosen in product(*values)]
    anywhere = set().union(*(keys for _, keys in combinations))
    return [
        make_job([x for x in chosen if split_override(x)[1] not in anywhere - keys])
        for chosen, keys in combinations
    ]


def make_job(overrides: Sequence[str]) -> Job:
    """Check the settings, and name the method after those that change its results."""
    job, choices = job_from(composed(overrides)), choices_of(overrides)
    method_name, settings, identity = job.config["method_name"], job.settings, job.identity
    method = [f"method={method_name}"]
    usual = job_from(composed(method)).identity
    parts = [x for x in choices if x.startswith(("roi=", *(f"{g}=" for g in COMPONENTS[1:])))]
    parts = [x for x in parts if job_from(composed([*method, x])).identity != usual]
    defaults = job_from(composed([*method, *parts])).identity
    # A preset's surface rule and recipe belong to its protocol, and leave the method's name alone.
    preset = dict(flattened(composed(choices)))
    defaults["data.surface.rule"] = preset["data.surface.rule"]
    if any(choice.startswith("experiment=") for choice in choices):
        defaults |= {k: x for k, x in published_values(method_name).items() if preset.get(k) == x}
    changed = {key: x for key, x in identity.items() if (key, x) not in defaults.items()}
    changed |= {key: None for key in defaults.keys() - identity if not key.startswith("method.")}
    for key in changed if settings.data.surface.rule != "otsu" else ():
        if key.startswith("data.surface.") and key.endswith("_px"):
            raise InputError(f"{key} belongs to data.surface.rule=otsu. Add that, or drop it.")
    if job.method.needs_validation and not settings.split.val_fraction:
        raise InputError(f"method={method_name} needs validation scans. Set split.val_fraction.")
    name = settings.name or _derived_name(method_name, parts, changed)
    given = frozenset({*changed, *(split_override(x)[1] for x in overrides)})
    return replace(job, config=job.config | {"name": name}, given_keys=given)


def job_from(config: Mapping[str, Any]) -> Job:
    method_name, settings = config["method_name"], JobSettings.of(config)
    values = dict(config["method"])
    target = values.pop("_target_", None)
    if target and import_target(target) is not method_class(method_name):
        raise InputError(f"method._target_ is {target}. Put it in a file of its own in method/.")
    method = make_method(method_name, values, settings.trainer)
    identity = {"method": method_name} | _identity(settings, method)
    return Job({**config, "method": values}, settings, method, identity)


def make_method(name: str, values: Mapping[str, Any], trainer: Mapping[str, Any]) -> Method[Any]:
    method_type = method_class(name)
    return method_type(checked(method_type.settings_type, values, "method."), trainer)


def _identity(settings: JobSettings, method: Method[Any]) -> dict[str, Any]:
    sections = {"method": method.settings.model_dump()}
    codes = {"code": digest_of_users_code(*method.code_sources())}
    if method.uses_trainer:
        trainer = {k: x for k, x in settings.trainer.items() if k not in _INCIDENTAL_TRAINER_KEYS}
        parts = {group: getattr(settings, group) or {} for group in COMPONENTS[1:]}
        sections |= {"trainer": trainer, **parts}
        codes["training_code"] = digest_of_users_code(*map(import_target, targets_in(parts)))
    sections["data.surface"] = settings.data.surface.model_dump()
    identity = {key: _comparable(key, value) for key, value in flattened(sections)}
    identity |= {"revision": method.revision} if method.revision > 1 else {}
    return identity | {key: digest for key, digest in codes.items() if digest}


def _comparable(key: str, value: Any) -> Any:
    """Convert it as JSON would. A file counts by its content, wherever it lies."""
    if isinstance(value, Path):
        if value.is_dir():
            return read_manifest(value).source[:12]
        if not value.is_file():
            raise InputError(f"{key}={value}: there is no such file.")
        return digest_of_file(value)[:12]
    return list(value) if isinstance(value, tuple) else value


def _derived_name(method_name: str, choices: list[str], changed: Mapping[str, Any]) -> str:
    parts = [method_name, *(choice.replace("=", "-").replace(",", "-") for choice in choices)]
    for key, value in sorted(changed.items()):
        if key.endswith("_target_"):
            parts.append(str(value).rpartition(".")[2])
        elif not key.endswith("code"):
            parts.append(f"{key.rpartition('.')[2]}-{value}")
    name = re.sub(r"[^\w.-]", "", "_".join(parts).replace(", ", "x"))
    if len(name) <= _MAX_NAME_CHARACTERS:
        return name
    digest = digest_of_value(dict.fromkeys(choices) | dict(changed))
    return f"{name[: _MAX_NAME_CHARACTERS - 7]}-{digest[:6]}"
