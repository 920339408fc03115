"""The LightningModule that trains every network."""

import inspect
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from octdl.errors import InputError
from octdl.evaluation.metrics import metrics_by_group
from octdl.evaluation.outcomes import Outcomes
from octdl.training.seen import SeenScans

_Batch = tuple[Any, Tensor]


class OCTClassifier(LightningModule):
    """Trains a `network` that takes `[n, 1, rows, columns]` and returns logits `[n, class]`.

    `network` is any `nn.Module`, or the name of a backbone, which then gets a linear head. It logs
    `train/loss`, and `loss`, `balanced_accuracy` and `auc` under `val/` and `test/`.
    `docs/python.md` describes each argument.
    """

    class_weights: Tensor | None

    def __init__(
        self,
        network: nn.Module | str | None = None,
        classes: Sequence[str] = (),
        *,
        learning_rate: float = 1e-3,
        l2: float = 0,
        class_weights: Sequence[float] | None = None,
        optimizer: Callable[..., Optimizer] | None = None,
        scheduler: Callable[..., LRScheduler] | None = None,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        pretrained: bool = True,
        input_size: int | tuple[int, int] = (224, 224),
    ) -> None:
        super().__init__()
        if not isinstance(network, nn.Module | str):
            raise InputError(
                "OCTClassifier needs a network. A checkpoint holds no code, so pass a module of "
                "yours again: load_from_checkpoint(file, network=...)."
            )
        if not isinstance(classes, Collection) or len(classes) < 2:
            raise InputError(f"classes is {classes}, not two or more names as in data.classes.")
        if class_weights is not None and np.shape(class_weights) != (len(classes),):
            raise InputError("class_weights is a list with one number for each class.")
        if not all(x is None or callable(x) for x in (optimizer, scheduler, loss)):
            raise InputError("optimizer, scheduler and loss are classes or functions, such as SGD.")
        # Only plain values are saved, so that a checkpoint can be loaded without running code.
        weights = None if class_weights is None else list(map(float, class_weights))
        self.hparams.update(
            network=network if isinstance(network, str) else None,
            classes=list(map(str, classes)),
            learning_rate=float(learning_rate),
            l2=float(l2),
            class_weights=weights,
            input_size=input_size,
            pretrained=False,  # a checkpoint has the weights, so loading it downloads nothing
        )
        if isinstance(network, str):
            from octdl.networks.backbones import Backbone, BackboneClassifier  # timm is slow

            size = (input_size, input_size) if isinstance(input_size, int) else input_size
            backbone = Backbone(network, pretrained).create_pretrained(size)
            network = BackboneClassifier(backbone, len(classes), size)
        self.network, self.classes, self.loss = network, self.hparams["classes"], loss
        self._make_optimizer, self._make_scheduler = optimizer, scheduler
        tensor = None if weights is None else torch.tensor(weights)
        self.register_buffer("class_weights", tensor, persistent=False)
        self._seen = SeenScans(network)
        self._outputs: list[tuple[Tensor, Tensor]] = []

    def forward(self, images: Any) -> Tensor:
        logits = self.network(images)
        if not isinstance(logits, Tensor) or logits.shape[1:] != (len(self.classes),):
            found = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"The network must return logits [n, {len(self.classes)}], not {found}."
            )
        return logits

    def training_step(self, batch: _Batch, batch_idx: int) -> Tensor:
        loss, penalised = self._losses(batch)
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(batch[1]))
        return penalised

    def validation_step(self, batch: _Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._outputs.append((self(batch[0]).float(), batch[1]))

    def test_step(self, batch: _Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Return the probabilities `[n, class]` for images, with or without their labels."""
        return self(batch if isinstance(batch, Tensor) else batch[0]).float().softmax(dim=1)

    def on_train_start(self) -> None:
        loaders = self.trainer.train_dataloader, self.trainer.val_dataloaders
        self._seen.check(self.classes, loaders)
        if not getattr(self.trainer.datamodule, "is_in_study", False):  # type: ignore[attr-defined]
            self._seen.add(loaders)

    def on_fit_end(self) -> None:
        self._seen.attach_to(self.network)

    def on_test_start(self) -> None:
        self._seen.check(self.classes, self.trainer.test_dataloaders)

    def on_predict_start(self) -> None:
        self._seen.check(self.classes, self.trainer.predict_dataloaders)
        self._seen.attach_to(self.network)  # whose weights a checkpoint may have replaced

    def on_train_epoch_start(self) -> None:
        self.log("train/learning_rate", self.trainer.optimizers[0].param_groups[0]["lr"])

    def on_validation_epoch_end(self) -> None:
        loss = self._log_metrics("val")
        # Lightning would step on a plateau only after the epoch's checkpoint, which then lacks it.
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            for config in self.trainer.lr_scheduler_configs:
                if isinstance(config.scheduler, ReduceLROnPlateau):
                    config.scheduler.step(loss)

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test")

    def configure_optimizers(self) -> Any:
        """Step a scheduler after each batch if it takes `total_steps`, and else each epoch."""
        rate = self.hparams["learning_rate"]
        if self._make_optimizer:
            optimizer = make_optimizer(self._make_optimizer, self.parameters(), rate)
        else:
            kernels, others = ([x for x in self.parameters() if (x.ndim > 1) == y] for y in (1, 0))
            # Adam's weight decay is the gradient of half the sum of squares.
            groups = [
                {"params": kernels, "weight_decay": 2 * self.hparams["l2"]},
                {"params": others},
            ]
            fused = not self.trainer.gradient_clip_val  # Lightning cannot clip for a fused one
            optimizer = torch.optim.Adam(groups, rate, fused=fused)
        if not (make := self._make_scheduler):
            return optimizer
        if "total_steps" in inspect.signature(make).parameters:
            steps = max(self.trainer.estimated_stepping_batches, 1)
            config = {"scheduler": make(optimizer, total_steps=steps), "interval": "step"}
        else:
            config = {"scheduler": make(optimizer), "monitor": "val/loss", "strict": False}
        return {"optimizer": optimizer, "lr_scheduler": config}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["seen_scans"] = sorted(self._seen.keys)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._seen.keys = set(checkpoint.get("seen_scans", ()))
        if self.loss is None:  # it was not passed again, and only training needs its tensors
            state = checkpoint["state_dict"]
            checkpoint["state_dict"] = {k: x for k, x in state.items() if not k.startswith("loss.")}

    def _losses(self, batch: _Batch) -> tuple[Tensor, Tensor]:
        """Return the training loss, without and with any L2 penalty that the optimiser lacks."""
        logits, labels, weights = self(batch[0]), batch[1], self.class_weights
        if self.loss is None:
            loss = cross_entropy(logits, labels, weights, reduction="none").mean()
        else:
            if weights is not None:  # weighting each ROI's gradient suits any loss
                logits = logits.detach() + weights[labels, None] * (logits - logits.detach())
            loss = self.loss(logits, labels).mean()
        if self._make_optimizer and (l2 := self.hparams["l2"]):
            return loss, loss + l2 * sum(x.square().sum() for x in self.parameters() if x.ndim > 1)
        return loss, loss

    def _log_metrics(self, stage: str) -> float:
        """Log figures per ROI, and return the cross-entropy in which all classes count equally."""
        logits, labels = (torch.cat(parts).cpu() for parts in zip(*self._outputs, strict=True))
        self._outputs.clear()
        loss = cross_entropy(logits, labels, 1 / labels.bincount(minlength=logits.shape[1])).item()
        self.log(f"{stage}/loss", loss, prog_bar=True)
        if math.isfinite(loss):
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
            values = metrics_by_group(outcomes, outcomes.weights, same)
            for name in ("balanced_accuracy", "auc"):
                if not math.isnan(value := values[name, None].item()):
                    self.log(f"{stage}/{name}", value)
        return loss


def make_optimizer(make: Callable[..., Optimizer], parameters: Any, rate: float) -> Optimizer:
    """Call `make`, with `rate` as its `lr` unless it takes none or already has one."""
    lacks_rate = getattr(make, "keywords", {}).get("lr") is None
    if lacks_rate and "lr" in inspect.signature(make).parameters:
        return make(parameters, lr=rate)
    return make(parameters)


def warmup_cosine(optimizer: Optimizer, total_steps: int, warmup_share: float = 0.1) -> LRScheduler:
    """Raise the learning rate linearly at first, and lower it to zero along a cosine."""

    def factor(step: int) -> float:
        warmth = min((step + 1) / max(warmup_share * total_steps, 1), 1)
        return warmth * (1 + math.cos(math.pi * step / total_steps)) / 2

    return LambdaLR(optimizer, factor)
