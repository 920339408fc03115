"""`auto`: plan, describe the patches once, train the heads, and calibrate them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from octdl.data.bands import bulk_intensities
from octdl.data.crops import network_input
from octdl.data.datamodule import FoldDataModule
from octdl.data.scans.bscan import Bscan, LabelledScans
from octdl.errors import InputError
from octdl.evaluation.aggregation import balanced_weights
from octdl.files import write_json, write_text
from octdl.methods.auto.calibration import calibration
from octdl.methods.auto.encoders import Encoders
from octdl.methods.auto.plan import (
    NO_HEAD,
    AutoSettings,
    candidate_plans,
    heads_left_out,
    rows_to_learn_from,
)
from octdl.methods.auto.scorer import Fitted, PatchScorer
from octdl.methods.auto.training import Examples, HeadTraining
from octdl.methods.backbones import Backbone
from octdl.methods.base import Graph, Method, Monitor
from octdl.methods.bundle import GRAPH
from octdl.methods.hardware import plain_float32
from octdl.methods.modules import FromPixels, save_weights
from octdl.methods.scorer import DIVERGED, Scores
from octdl.methods.trainer import build_trainer, device_of, run_trainer
from octdl.networks.detectors import Heads
from octdl.progress import ProgressCallback, progress_between, say

_TILES_AT_ONCE = 6
_TILES_FOR_MOMENTS = 64


class Auto(PatchScorer, Method[AutoSettings]):
    settings_type = AutoSettings
    uses_trainer = True
    summary = (
        "an ensemble of small classifiers on the patches of a frozen backbone, within a band along "
        "the tissue surface"
    )
    citation = (
        "Oquab M, Darcet T, Moutakanni T, et al. (2024). DINOv2: learning robust visual features "
        "without supervision. Transactions on Machine Learning Research. arXiv:2304.07193"
    )
    heads: Heads
    _encoder: FromPixels

    def __init__(self, settings: AutoSettings, trainer: Mapping[str, Any]) -> None:
        super().__init__(settings, trainer)
        if "dinov2" not in settings.backbone:
            self.citation = ""
        self.is_calibrated = settings.calibrate
        self.summary += ", calibrated on the patients that each left out" * settings.calibrate

    def prepare(self) -> None:
        super().prepare()
        if self.settings.weights and self.settings.weights.is_dir():
            raise InputError("For method=auto, method.weights is a file of the backbone's weights.")
        side_px = 8 * self._encoders.stride_px
        self._encoders.started(self.settings.input_size or (side_px, side_px))

    def fit(self, data: FoldDataModule, monitor: Monitor) -> None:
        self._device, self.class_count = device_of(self.trainer_arguments), len(data.classes)
        # The heads hold each other's patients out, so the validation side can teach too.
        known = data.train.joined(data.val)
        left_out = heads_left_out(known, self.settings.heads, data.seed)
        self._validating = left_out[len(data.train.scans) :]
        usable = np.flatnonzero([not scan.flaw for scan in known.scans])
        known, left_out = known.take(usable), left_out[usable]

        layer, stride_px = self._encoders.layer, self._encoders.stride_px
        plans = candidate_plans(self.settings, known.scans, layer, stride_px, self._device.type)
        intensity, tried = bulk_intensities(known.scans).to_json(), []
        for number, plan in enumerate(plans):
            rows = rows_to_learn_from(known, plan)
            self._encoder, name = self._encoders.started(plan.input_size)
            whole = len(rows) == len(usable)
            self.adopt(Fitted(plan=plan, intensity=intensity, learnt_from_all=whole, encoder=name))
            progress = progress_between(
                monitor.progress, number / len(plans), (number + 1) / len(plans)
            )
            own = known.take(rows), left_out[rows]
            curves = self._train(*own, data.seed, replace(monitor, progress=progress))
            tried.append((self._calibrate(*own), self.fitted, self._encoder, self.heads, curves))
        _, self.fitted, self._encoder, self.heads, self._curves = min(tried, key=lambda x: x[0])
        if self.fitted.plan not in (announced := self.shared.setdefault("plans", set())):
            announced.add(self.fitted.plan)
            say(f"The plan: {self.fitted.plan}")

    def score_validation(self, scans: Sequence[Bscan], progress: ProgressCallback) -> Scores:
        """Each by the one head that has not seen its patient."""

        def by_its_head(row: int, patches: np.ndarray) -> np.ndarray:
            if (head := self._validating[row]) == NO_HEAD:
                return np.full(self.class_count, np.nan)
            return self.heads.calibrated(self._logits(patches)[head]).cpu().numpy()

        return self.scored_by(by_its_head, scans, progress)

    def encode(self, views: Sequence[np.ndarray], limits: tuple[float, float]) -> np.ndarray:
        network, size = self._encoder.network, self._encoder.size
        with plain_float32():
            images = torch.cat([network_input(self._tensor(x), *limits, size) for x in views])
            return torch.cat([network(x) for x in images.split(_TILES_AT_ONCE)]).cpu().numpy()

    def probabilities(self, patches: np.ndarray) -> np.ndarray:
        with plain_float32():
            return self.heads(self._tensor(patches))[0].cpu().numpy()

    def learning_curves(self) -> list[dict[str, float]]:
        return self._curves

    def save(self, folder: Path) -> None:
        if not (shared := folder.with_name(f"{self.fitted.encoder}.safetensors")).exists():
            save_weights(self._encoder.network, shared)
        save_weights(self.heads, folder / "model.safetensors")
        write_json(folder / "model.json", self.fitted.model_dump())
        write_text(folder / "plan.txt", f"{self.fitted.plan}\n")

    def load(self, folder: Path) -> None:
        self.adopt(fitted := Fitted.read(folder))
        self._device = device_of(self.trainer_arguments)
        state = load_file(folder / "model.safetensors")
        self.class_count = len(state["offsets"])
        self.heads = self._new_heads(len(state["mean"])).eval()
        self.heads.load_state_dict(state)
        self._encoder = self._encoders.blank(fitted.plan.layer, fitted.plan.input_size)
        shared = folder.with_name(f"{fitted.encoder}.safetensors")
        self._encoder.network.load_state_dict(load_file(shared))
        self._encoder.to(self._device)

    def graphs(self, folder: Path) -> Iterator[Graph]:
        yield self._encoder.graph(folder.with_name(f"{self.fitted.encoder}.onnx"), "patches")
        patches = torch.rand(2, 3, 5, len(self.heads.mean))
        sizes = {0: "count", 1: "rows", 2: "columns"}
        yield Graph(folder / GRAPH, self.heads, {"patches": patches}, sizes, "probabilities")

    @property
    def _encoders(self) -> Encoders:
        """They are frozen, so folds share them."""
        backbone = Backbone(self.settings.backbone, self.settings.pretrained, self.settings.weights)
        return self.shared.setdefault("encoders", Encoders(backbone, self.settings.layer))

    def _train(
        self, data: LabelledScans, left_out: np.ndarray, seed: int, monitor: Monitor
    ) -> list[dict[str, float]]:
        """Make new heads and train them. Returns the learning curves."""
        trainer = build_trainer(self.trainer_arguments, logger=monitor.logger)
        examples = self._examples(data, left_out, seed, monitor.progress)
        training = HeadTraining(self.heads, examples, self.settings, monitor, seed)
        run_trainer(trainer, training, self.trainer_arguments)
        self.heads.to(self._device, torch.float32).eval()
        if not self.heads.weight.isfinite().all():
            raise InputError(DIVERGED)
        return training.curves

    def _new_heads(self, channels: int) -> Heads:
        shape = self.settings.model_dump(include={"heads", "detectors", "pooling"})
        return Heads(channels, self.class_count, **shape).to(self._device)

    def _examples(
        self, data: LabelledScans, left_out: np.ndarray, seed: int, progress: ProgressCallback
    ) -> Examples:
        """Also makes the heads, which keep the mean and SD of the patches."""
        self._encoder.to(self._device)
        counts = np.array([self.fitted.plan.roi.tile_count(scan) for scan in data.scans])
        views, _, rows, columns, channels = self.patches(data.scans[0]).shape
        shape = views, counts.sum(), rows * columns, channels
        patches = torch.empty(shape, dtype=torch.bfloat16, device=self._device)
        parts = patches.split(counts.tolist(), dim=1)
        for done, (scan, part) in enumerate(zip(data.scans, parts, strict=True)):
            # The first fold does this for all, so its pace says nothing about the time left.
            progress(0, f"encoding B-scan {done + 1:,} of {len(parts):,}")
            part.copy_(torch.from_numpy(self.patches(scan)).flatten(2, 3))

        torch.manual_seed(seed)
        self.heads = self._new_heads(channels)
        sample = patches[0, :: -(-shape[1] // _TILES_FOR_MOMENTS)].float().flatten(0, 1)
        self.heads.mean, self.heads.sd = sample.mean(0), sample.std(0, correction=0) + 1e-3
        for part in parts:
            part.copy_(self.heads.standardised(part))
        chances = balanced_weights(data.units["patient"], data.labels)
        return Examples(patches, counts, data.labels, chances, left_out)

    def _calibrate(self, data: LabelledScans, left_out: np.ndarray) -> float:
        """On each B-scan's logits from the head that left it out. Returns their loss."""
        rows = np.flatnonzero(left_out != NO_HEAD)
        logits = np.zeros((len(rows), self.class_count))
        for own, row in zip(logits, rows.tolist(), strict=True):
            views = [self._logits(view)[left_out[row]] for view in self.patches(data.scans[row])]
            own[:] = torch.stack(views).mean(dim=0).cpu()
        found = calibration(logits, data.labels[rows], data.units["patient"][rows])
        if self.settings.calibrate:
            self.heads.sharpness, self.heads.offsets = map(self._tensor, found[:2])
        return found.loss

    def _logits(self, patches: np.ndarray) -> torch.Tensor:
        with plain_float32():
            return self.heads.logits(self._tensor(patches))

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self._device)
