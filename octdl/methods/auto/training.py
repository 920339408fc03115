"""Training all heads at once, on patches that stay on the device."""

from dataclasses import dataclass

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch.nn.functional import cross_entropy, dropout
from torch.utils.data import DataLoader

from octdl.methods.auto.plan import AutoSettings
from octdl.methods.base import Monitor
from octdl.methods.trainer import may_fuse
from octdl.networks.detectors import Heads

_DRAWS_PER_EPOCH = 128, 1024  # the number of B-scans, within these bounds
_LABEL_SMOOTHING = 0.05
_WEIGHT_DECAY = 0.05
_WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class Examples:
    patches: torch.Tensor
    """Standardised `[view, tile, patch, channel]`, with each B-scan's tiles in a row."""
    tile_counts: np.ndarray
    labels: np.ndarray
    chances: np.ndarray
    """Of each B-scan's being drawn."""
    left_out: np.ndarray
    """The head that must not learn from each."""


class HeadTraining(LightningModule):
    def __init__(
        self, heads: Heads, examples: Examples, settings: AutoSettings, monitor: Monitor, seed: int
    ) -> None:
        super().__init__()
        self.heads, self._examples, self._settings = heads, examples, settings
        self._monitor, self._rng = monitor, np.random.default_rng(seed)
        self._starts = examples.tile_counts.cumsum() - examples.tile_counts
        self._losses: list[torch.Tensor] = []
        self.curves: list[dict[str, float]] = []

    def train_dataloader(self) -> DataLoader[int]:
        draws = np.clip(len(self._examples.labels), *_DRAWS_PER_EPOCH)
        return DataLoader(range(-(-draws // self._settings.batch_size)), batch_size=None)  # type: ignore[arg-type]

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(
            self.parameters(),
            self._settings.learning_rate,
            weight_decay=_WEIGHT_DECAY,
            fused=may_fuse(self.trainer),
        )
        steps = max(self.trainer.estimated_stepping_batches, 1)

        def factor(step: int) -> float:
            warmth = min((step + 1) / (_WARM_UP_SHARE * steps), 1)
            return float(warmth * (1 + np.cos(np.pi * step / steps)) / 2)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]  # type: ignore[return-value]

    def training_step(self, step: int) -> torch.Tensor:
        examples, size = self._examples, self._settings.batch_size
        views, tile_count, _, channels = examples.patches.shape
        scans = self._rng.choice(len(examples.labels), size, p=examples.chances)
        counts = examples.tile_counts[scans]
        starts = self._starts[scans] + tile_count * self._rng.integers(views, size=size)
        tiles = np.concatenate([x + np.arange(n) for x, n in zip(starts, counts, strict=True)])
        patches = examples.patches.flatten(0, 1).index_select(0, self._on_device(tiles))
        patches *= dropout(
            patches.new_ones(len(tiles), 1, channels), self._settings.channel_dropout
        )
        if not torch.is_autocast_enabled(self.device.type):
            patches = patches.to(self.heads.weight.dtype)
        logits = self.heads.batch_logits(patches, counts.tolist())

        head_count = logits.shape[1]
        labels = self._on_device(examples.labels[scans])[:, None].expand(-1, head_count)
        losses = cross_entropy(
            logits.mT, labels, reduction="none", label_smoothing=_LABEL_SMOOTHING
        )
        held = self._on_device(examples.left_out[scans, None] == np.arange(head_count))
        sides = torch.stack([~held, held])
        self._losses.append(torch.stack([losses.detach() * sides, sides]).sum(dim=(2, 3)))
        return (losses * ~held).mean()

    def on_train_epoch_end(self) -> None:
        totals, counts = torch.stack(self._losses).sum(dim=0)
        self._losses.clear()
        losses = zip(("train/loss", "val/loss"), (totals / counts).tolist(), strict=True)
        self.curves.append({name: loss for name, loss in losses if np.isfinite(loss)})
        self.log_dict(self.curves[-1])
        done = self.global_step / max(self.trainer.estimated_stepping_batches, 1)
        self._monitor.progress(done, f"epoch {self.current_epoch + 1}")

    def teardown(self, stage: str) -> None:
        """Free the patches now. Lightning's cycles of references would keep them for a while."""
        del self._examples

    def _on_device(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=self.device.type == "cuda")
