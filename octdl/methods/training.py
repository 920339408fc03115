"""The training recipe that the networks share."""

import math
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pytorch_lightning import LightningModule
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import ReduceLROnPlateau

from octdl.evaluation.metrics import values_by
from octdl.evaluation.outcomes import Outcomes
from octdl.files import replacing
from octdl.methods.base import Monitor
from octdl.methods.trainer import may_fuse
from octdl.settings import Fraction, Settings

_SAMPLE_ROIS = 8
_REMEMBERED = ("best_state", "curves", "_best_loss", "_stale_checks")


class Plateau(Settings):
    epochs: PositiveInt
    factor: Fraction
    min_learning_rate: NonNegativeFloat


class Recipe(Settings):
    flip: bool
    balance: Literal["oversample", "weights", "none"]
    tta_draws: Annotated[int, Field(ge=0, le=1000)]
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    l2: NonNegativeFloat
    patience: PositiveInt
    plateau: Plateau | None


def class_weights(counts: np.ndarray) -> np.ndarray:
    """Weights that give each class the same total, and average 1 over the examples."""
    return counts.sum() / (len(counts) * counts)


class Training(LightningModule):
    """Adam on cross-entropy, steered by a validation loss in which all classes count equally."""

    weights: torch.Tensor

    def __init__(
        self, network: nn.Module, recipe: Recipe, counts: np.ndarray, monitor: Monitor, seed: int
    ) -> None:
        super().__init__()
        self.network, self._recipe, self._monitor = network, recipe, monitor
        self._seed = seed
        self._scheduler_state: dict[str, Any] | None = None
        weights = class_weights(counts) if recipe.balance == "weights" else np.ones(len(counts))
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))
        self.best_state: dict[str, torch.Tensor] | None = None
        """The network when its validation loss was lowest."""
        self.curves: list[dict[str, float]] = []
        self._best_loss, self._best_step, self._stale_checks = math.inf, -1, 0
        self._validated: list[tuple[torch.Tensor, torch.Tensor]] = []

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(images.to(self.weights.dtype))  # as trainer.precision has made it

    def configure_optimizers(self) -> torch.optim.Optimizer:
        recipe = self._recipe
        groups: list[dict[str, Any]] = [
            # Adam's weight decay is the gradient of half the sum of squares.
            {"params": [p for p in self.parameters() if p.ndim > 1], "weight_decay": 2 * recipe.l2},
            {"params": [p for p in self.parameters() if p.ndim <= 1]},
        ]
        optimizer = torch.optim.Adam(
            groups,
            lr=recipe.learning_rate,
            fused=may_fuse(self.trainer),
        )
        self._scheduler = recipe.plateau and ReduceLROnPlateau(
            optimizer,
            factor=recipe.plateau.factor,
            patience=recipe.plateau.epochs - 1,
            threshold=0,
            min_lr=recipe.plateau.min_learning_rate,
            eps=0,
        )
        if self._scheduler and self._scheduler_state:
            self._scheduler.load_state_dict(self._scheduler_state)
        return optimizer

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor], index: int) -> torch.Tensor:
        images, labels = batch
        if self.global_step == 0 and self.logger:
            sample = images[:_SAMPLE_ROIS].float().clamp(0, 1)
            self._monitor.logger.experiment.add_images("train/rois", sample, 0)
        loss = cross_entropy(self(images), labels, self.weights, reduction="none").mean()
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(labels))
        return loss

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["training"] = {name: getattr(self, name) for name in _REMEMBERED}
        if self._best_step == self.global_step:  # shared tensors are written once
            checkpoint["training"]["best_state"] = self.network.state_dict()
        checkpoint["scheduler"] = self._scheduler and self._scheduler.state_dict()
        checkpoint["should_stop"] = self.trainer.should_stop

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name, value in checkpoint["training"].items():
            setattr(self, name, value)
        self._scheduler_state = checkpoint["scheduler"]
        self.trainer.should_stop = checkpoint["should_stop"]  # or it would train one epoch more
        # Loader processes draw the first epoch before Lightning has told the sampler its number.
        self.trainer.datamodule.sampler.set_epoch(checkpoint["epoch"] + 1)  # type: ignore[attr-defined]

    def on_train_epoch_start(self) -> None:
        # Seeded afresh, an epoch is the same whether or not the run was interrupted before it.
        torch.manual_seed(self._seed + 1 + self.current_epoch)
        self.log("train/learning_rate", self.trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_epoch_end(self) -> None:
        logged = self.trainer.callback_metrics
        self.curves.append({k: v.item() for k, v in logged.items() if k.endswith("/loss")})
        if self._monitor.checkpoint:
            with replacing(self._monitor.checkpoint) as draft:
                self.trainer.save_checkpoint(draft, weights_only=False)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        steps = self.trainer.estimated_stepping_batches
        doing = f"epoch {self.current_epoch + 1}"
        if self.best_state:
            doing += f", best validation loss {self._best_loss:.3f}"
        self._monitor.progress(self.global_step / steps if steps > 0 else 0, doing)

    def validation_step(self, batch: tuple[torch.Tensor, torch.Tensor], index: int) -> None:
        images, labels = batch
        self._validated.append((self(images).float(), labels))

    def on_validation_epoch_end(self) -> None:
        logits, labels = (torch.cat(parts).cpu() for parts in zip(*self._validated, strict=True))
        self._validated.clear()
        if self.trainer.sanity_checking:
            return
        loss = cross_entropy(logits, labels, 1 / labels.bincount(minlength=logits.shape[1])).item()
        if not math.isfinite(loss):
            self.trainer.should_stop = True
            return
        same, distinct = np.zeros(len(labels), int), np.arange(len(labels))
        outcomes = Outcomes(
            seed=same,
            fold=same,
            unit=distinct,
            patient=distinct,
            label=labels.numpy(),
            predicted=logits.argmax(1).numpy(),
            probabilities=logits.softmax(1).numpy(),
            positive=1,
        )
        values = values_by(outcomes, outcomes.weights, same)
        logged = {f"val/{name}": values[name, None].item() for name in ("balanced_accuracy", "auc")}
        self.log_dict({"val/loss": loss} | {k: v for k, v in logged.items() if not math.isnan(v)})
        self._respond_to(loss)

    def teardown(self, stage: str) -> None:
        """Leave the network at its best, and let go of it before Lightning's cycles would."""
        if self.best_state:
            self.network.load_state_dict(self.best_state)
        self.network.zero_grad()
        self.trainer.optimizers, self._scheduler = [], None
        del self.network, self.best_state

    def _respond_to(self, loss: float) -> None:
        """Keep the best weights, lower the learning rate on a plateau, and stop in the end."""
        self._stale_checks += 1
        if loss < self._best_loss:
            self._best_loss, self._best_step, self._stale_checks = loss, self.global_step, 0
            self.best_state = {k: v.clone() for k, v in self.network.state_dict().items()}
        if self._scheduler:
            self._scheduler.step(loss)
        if self._stale_checks >= self._recipe.patience:
            self.trainer.should_stop = True
