"""What octdl's own fits need beside Lightning's stock callbacks."""

import math
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint, StochasticWeightAveraging
from pytorch_lightning.loggers import TensorBoardLogger

from octdl.progress import ProgressCallback

_SAMPLE_ROIS = 8
_SAVE_EVERY_S = 20  # on a GPU, saving a large network takes longer than a short epoch


class LastEpoch(ModelCheckpoint):
    """Saves a recent epoch to one file, from which training goes on as if it had not stopped."""

    def __init__(self, file: Path, seed: int) -> None:
        super().__init__(
            file.parent, file.stem, save_on_train_epoch_end=True, enable_version_counter=False
        )
        self._seed, self._saved_at = seed, time.monotonic()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.manual_seed(self._seed + 1 + trainer.current_epoch)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if time.monotonic() - self._saved_at >= _SAVE_EVERY_S:
            super().on_train_epoch_end(trainer, pl_module)
            self._saved_at = time.monotonic()

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        checkpoint["should_stop"] = trainer.should_stop

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        trainer.should_stop = checkpoint["should_stop"]  # or it would train one epoch more


class Patience(EarlyStopping):
    """Stops after `epochs` without a lower `val/loss`, of which the `idle_epochs` do not count.

    As a plain `EarlyStopping`, Lightning would refuse it beside a user's callback of that class.
    """

    def __init__(self, epochs: int, idle_epochs: int = 0) -> None:
        super().__init__("val/loss", patience=epochs, strict=False)
        self._idle_epochs = idle_epochs

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch < self._idle_epochs:
            self.wait_count = -1  # which this epoch's validation raises to 0 at most


class BestWeights(Callback):
    """Ends a fit with the weights that had the lowest `val/loss`, or with a finished SWA's.

    `ModelCheckpoint` would keep them in a second file, which a kill can leave out of step.
    """

    def __init__(self) -> None:
        self._loss, self._best, self._validated = math.inf, dict[str, Any](), dict[str, Any]()

    def on_validation_batch_start(  # type: ignore[override]
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        """Copy the weights now, since averaged ones are swapped in only while batches run."""
        if batch_idx == 0 and not trainer.sanity_checking:
            self._validated = {name: x.clone() for name, x in pl_module.state_dict().items()}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._validated and (loss := trainer.callback_metrics["val/loss"].item()) < self._loss:
            self._loss, self._best = loss, self._validated
        self._validated = {}

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        averages = (x for x in callbacks if isinstance(x, StochasticWeightAveraging))
        if self._best and not any(trainer.current_epoch > x.swa_end for x in averages):
            pl_module.load_state_dict(self._best)
        self._best = {}

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        now = checkpoint["state_dict"]  # a tensor that both share is written once
        best = {k: now[k] if now[k].equal(x.to(now[k])) else x for k, x in self._best.items()}
        checkpoint["best"] = self._loss, best

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        self._loss, self._best = checkpoint["best"]


class History(Callback):
    """Keeps each epoch's losses, shows progress, and gives TensorBoard the first ROIs."""

    def __init__(self, progress: ProgressCallback) -> None:
        self._progress = progress
        self.curves: list[dict[str, float]] = []

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, _: int) -> None:
        doing, steps = f"epoch {trainer.current_epoch + 1}", trainer.estimated_stepping_batches
        if losses := [epoch["val/loss"] for epoch in self.curves if "val/loss" in epoch]:
            doing += f", best validation loss {min(losses):.3f}"
        self._progress(trainer.global_step / steps if steps > 0 else 0, doing)
        if trainer.global_step == 0 and isinstance(images := batch[0], torch.Tensor):
            for logger in (x for x in trainer.loggers if isinstance(x, TensorBoardLogger)):
                sample = images[:_SAMPLE_ROIS].float().clamp(0, 1)
                logger.experiment.add_images("train/rois", sample, 0)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        logged = trainer.callback_metrics.items()
        self.curves.append({k: x.item() for k, x in logged if k.endswith("/loss") and x.isfinite()})

    def state_dict(self) -> dict[str, Any]:
        return {"curves": self.curves}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.curves = state_dict["curves"]
