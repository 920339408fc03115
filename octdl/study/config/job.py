"""What one `train` command asks for, as checked and typed settings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from octdl.code_digests import digest_of_users_code
from octdl.errors import InputError
from octdl.files import digest_of_file, digest_of_value, safe_name
from octdl.methods.base import Method
from octdl.methods.bundle import read_manifest
from octdl.settings import as_list, checked
from octdl.study.config.overrides import choices_of, composed, flattened, method_class
from octdl.study.config.settings import JobSettings
from octdl.study.storage.fits import Fit

_MAX_NAME_CHARACTERS = 64
# Where a fit runs and what it displays. Every other trainer argument may change its result.
_INCIDENTAL_TRAINER_KEYS = {
    "accelerator",
    "default_root_dir",
    "devices",
    "enable_checkpointing",
    "enable_model_summary",
    "enable_progress_bar",
    "log_every_n_steps",
    "logger",
    "num_sanity_val_steps",
    "profiler",
}


@dataclass(frozen=True)
class Job:
    config: dict[str, Any]
    """All its settings as plain values, from which `job_from` makes it again."""
    settings: JobSettings
    method: Method[Any]
    identity: dict[str, Any]
    """The settings that change the method's results, by dotted key."""

    @property
    def name(self) -> str:
        """The method's name in the study."""
        return self.config["name"]

    @property
    def without_place(self) -> dict[str, Any]:
        """Its settings, less those that say which of the method's fits are meant."""
        return {key: x for key, x in self.config.items() if key not in ("seed", "fold", "split")}

    @property
    def surface_key(self) -> str:
        return self.settings.data.surface.model_dump_json()

    def in_use(self, scans: pd.DataFrame) -> pd.DataFrame:
        return scans[scans["position"] % self.settings.data.frame_step == 0]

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
        """A name that all splits of equal settings share, and no others."""
        split, usual = self.settings.split, composed([])["split"]
        scheme = split.scheme_for(rows)
        name = f"{split.by}_{scheme}{split.folds if scheme in ('kfold', 'holdout') else ''}"
        if split.train_per_class:
            name += f"_train{split.train_per_class}"
        elif scheme == "holdout" and split.test_fraction != usual["test_fraction"]:
            name += f"_test{split.test_fraction}"
        if split.val_fraction != usual["val_fraction"]:
            name += f"_val{split.val_fraction:g}"
        if split.test_scanner:
            name += f"_on_{safe_name(split.test_scanner.lower())}"
        return name + self.frames_suffix

    def split_by_bscan(self) -> "Job":
        """The same method under the split that leaks most."""
        split = self.settings.split
        if split.by != "patient":
            raise InputError(f"--leak-check starts from split.by=patient, not {split.by}.")
        scheme = "holdout" if split.scheme == "holdout" else "kfold"
        leaky = self.config["split"] | {"by": "bscan", "scheme": scheme}
        fold = None if split.scheme == "leave_one_out" else self.settings.fold
        return job_from(self.config | {"split": leaky, "fold": fold})

    @property
    def frames_suffix(self) -> str:
        step = self.settings.data.frame_step
        return f"_step{step}" if step > 1 else ""


def make_job(overrides: Sequence[str]) -> Job:
    overrides = as_list(overrides)
    job = job_from(composed(overrides))
    method_name, settings, identity = job.config["method_name"], job.settings, job.identity
    defaults = job_from(composed([f"method={method_name}"])).identity
    # A preset's surface rule belongs to its protocol, and leaves the method's name alone.
    defaults["data.surface.rule"] = composed(choices_of(overrides))["data"]["surface"]["rule"]
    changed = {
        key: value for key, value in identity.items() if (key, value) not in defaults.items()
    }
    for key in changed if settings.data.surface.rule != "otsu" else ():
        if key.startswith("data.surface.") and key.endswith("_px"):
            raise InputError(f"{key} belongs to data.surface.rule=otsu. Add that, or drop it.")
    if job.method.needs_validation and not settings.split.val_fraction:
        raise InputError(f"method={method_name} needs validation scans. Set split.val_fraction.")
    name = settings.name or _derived_name(method_name, changed)
    return replace(job, config=job.config | {"name": name})


def job_from(config: Mapping[str, Any]) -> Job:
    method_name, settings = config["method_name"], JobSettings.of(config)
    section = {key: value for key, value in config["method"].items() if key != "_target_"}
    method = make_method(method_name, section, settings.trainer)
    identity = {"method": method_name} | _identity(settings, method)
    return Job({**config, "method": section}, settings, method, identity)


def make_method(name: str, values: Mapping[str, Any], trainer: Mapping[str, Any]) -> Method[Any]:
    """Only YAML files on this machine say what a name stands for, never a study or a model."""
    method_type = method_class(name)
    if not (isinstance(method_type, type) and issubclass(method_type, Method)):
        raise InputError(f"The _target_ of method={name} must be a subclass of {Method.__name__}.")
    return method_type(checked(method_type.settings_type, values, "method."), trainer)


def _identity(settings: JobSettings, method: Method[Any]) -> dict[str, Any]:
    trainer = {k: v for k, v in settings.trainer.items() if k not in _INCIDENTAL_TRAINER_KEYS}
    sections = {
        "method": method.settings.model_dump(),
        "trainer": trainer if method.uses_trainer else {},
        "data.surface": settings.data.surface.model_dump(),
    }
    identity = {key: _comparable(key, value) for key, value in flattened(sections)}
    code = digest_of_users_code(type(method))
    return identity | {"code": code} if code else identity


def _comparable(key: str, value: Any) -> Any:
    """The value as JSON would return it. A file counts by its content, wherever it lies."""
    if isinstance(value, Path):
        if value.is_dir():
            return read_manifest(value).source[:12]
        if not value.is_file():
            raise InputError(f"{key}={value}: there is no such file.")
        return digest_of_file(value)[:12]
    return list(value) if isinstance(value, tuple) else value


def _derived_name(method_name: str, changed: Mapping[str, Any]) -> str:
    parts = [f"{key.rpartition('.')[2]}-{value}" for key, value in sorted(changed.items())]
    name = re.sub(r"[^\w.-]", "", "_".join([method_name, *parts]).replace(", ", "x"))
    if len(name) <= _MAX_NAME_CHARACTERS:
        return name
    return f"{name[: _MAX_NAME_CHARACTERS - 7]}-{digest_of_value(changed)[:6]}"
