"""Lightning's Trainer, on one device and without its chatter."""

import inspect
import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from pytorch_lightning import LightningDataModule, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from octdl.errors import InputError, first_line, suggestion
from octdl.files import replacing
from octdl.training.hardware import (
    best_precision,
    dead_cuda_hidden,
    gpu_problems,
    repeatable_kernels,
)

_DEFAULTS: dict[str, Any] = {
    "callbacks": None,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 10,
}


class _AtomicFiles(TorchCheckpointIO):
    """Lightning would write through the system's temporary folder, which a kill leaves littered."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            torch.save(checkpoint, file)


def build_trainer(arguments: Mapping[str, Any], **defaults: Any) -> Trainer:
    """Make a Trainer from the user's `trainer.*` arguments, which take the place of `defaults`."""
    known = inspect.signature(Trainer).parameters
    for key, value in arguments.items():
        if key not in known:
            raise InputError(
                f"trainer.{key} is no argument of Lightning's Trainer."
                + suggestion(f"trainer.{key}", (f"trainer.{name}" for name in known))
            )
        if key.endswith(("_epochs", "_steps")) and not isinstance(value, int | None):
            raise InputError(f"trainer.{key}={value} is not a whole number.")
        if key in ("callbacks", "logger") and value is not False:
            raise InputError(f"trainer.{key} takes Python objects. Choose them with {key}=NAME.")
        if key == "plugins":
            raise InputError("trainer.plugins takes Python objects, which octdl supplies itself.")

    placement, _ = _usable_placement(arguments)

    def build(**chosen: Any) -> Trainer:
        # Naming the environment stops Lightning from joining the tasks of a Slurm or MPI job.
        options = _DEFAULTS | defaults | {**arguments} | placement | chosen
        if any(isinstance(x, Checkpoint) for x in options["callbacks"] or ()):
            options["enable_checkpointing"] = True
        return Trainer(**options, plugins=[LightningEnvironment(), _AtomicFiles()])

    try:
        with quiet_lightning():
            trainer = build(precision="32-true", callbacks=None)
            precision = arguments["precision"]
            if precision == "auto":
                precision = best_precision(trainer.strategy.root_device)
            trainer = build(precision=precision)
    except Exception as error:  # Lightning has no one type for a bad argument
        given = " ".join(f"trainer.{key}={value}" for key, value in arguments.items())
        raise InputError(f"Lightning refuses {given}: {first_line(error)}.") from error
    if trainer.world_size > 1:
        raise InputError("A fit uses one device. Set trainer.devices=1, or [N] to pick GPU N.")
    return trainer


def device_of(arguments: Mapping[str, Any]) -> torch.device:
    return build_trainer(arguments, logger=False).strategy.root_device


def hardware_of(arguments: Mapping[str, Any]) -> dict[str, str]:
    trainer, (_, reason) = build_trainer(arguments, logger=False), _usable_placement(arguments)
    device = trainer.strategy.root_device
    name = (
        f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type
    )
    return {"device": name, "precision": str(trainer.precision)} | (
        {"reason": reason} if reason else {}
    )


def _usable_placement(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """Return arguments that avoid unusable cards, and the reason if that leaves only the CPU."""
    accelerator, devices = arguments["accelerator"], arguments.get("devices", 1)
    if accelerator not in ("auto", "gpu", "cuda") or not any(problems := gpu_problems()):
        return {}, ""
    is_chosen = isinstance(devices, list) or "," in str(devices)
    cards = list(map(int, re.findall(r"\d+", str(devices)))) if is_chosen else range(len(problems))
    if usable := [card for card in cards if card >= len(problems) or not problems[card]]:
        return {"devices": usable if is_chosen else usable[:1]}, ""
    reason = f"The GPU cannot be used: {next(filter(None, problems))}."
    if accelerator != "auto":
        raise InputError(f"{reason} Leave out the choice of {accelerator} to use the CPU.")
    return {"accelerator": "cpu", "devices": 1}, reason


def fit_classifier(
    classifier: LightningModule,
    data: LightningDataModule,
    arguments: Mapping[str, Any],
    checkpoint: Path | None,
    **defaults: Any,
) -> None:
    """Fit with the user's `trainer.*` arguments, going on from `checkpoint` if that is whole."""
    trainer = build_trainer(arguments, **defaults)
    is_users_choice = arguments.get("benchmark") or "deterministic" in arguments
    with quiet_lightning(), nullcontext() if is_users_choice else repeatable_kernels():
        try:
            last = checkpoint if checkpoint and _is_whole(checkpoint) else None
            trainer.fit(classifier, datamodule=data, ckpt_path=last, weights_only=True)
        except SystemExit as signalled:  # Lightning's answer to SIGTERM has the status 0
            raise KeyboardInterrupt from signalled
        except (MisconfigurationException, ValueError) as error:
            # Some arguments are wrong only for this many batches.
            if blamed := [key for key in arguments if key in str(error)]:
                raise InputError(f"trainer.{blamed[0]}: {first_line(error)}.") from error
            if isinstance(error, MisconfigurationException):
                raise InputError(f"Lightning cannot train: {first_line(error)}.") from error
            raise
        except RuntimeError as error:
            if str(error).startswith("Early stopping conditioned on"):  # an unknown figure
                raise InputError(f"{first_line(error)}.") from error
            raise
    # Lightning's objects refer to each other, and would keep these tensors into later folds.
    classifier.zero_grad()
    trainer.optimizers, trainer.strategy.lr_scheduler_configs = [], []
    trainer.callbacks.clear()  # type: ignore[attr-defined]
    classifier.network = torch.nn.Identity()


def _is_whole(checkpoint: Path) -> bool:
    try:
        with ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except (OSError, BadZipFile):
        return False


@contextmanager
def quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings(), dead_cuda_hidden():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="pytorch_lightning")
        warnings.filterwarnings("ignore", "Checkpoint directory|Total length of|You're resuming")
        warnings.filterwarnings("ignore", ".* conditioned on metric val/loss")  # not in every epoch
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
