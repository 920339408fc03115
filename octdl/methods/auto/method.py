"""`auto`: plan, describe the patches once, train the heads, and calibrate them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from octdl.data.crops import Crop, cache_limit_bytes
from octdl.data.datamodule import FoldDataModule
from octdl.data.scans.bscan import Bscan, LabelledScans, hash_keys
from octdl.data.scans.profile import fit_intensity
from octdl.errors import InputError
from octdl.files import write_json, write_text
from octdl.methods.auto import plan as planning
from octdl.methods.auto.datamodule import PatchDataModule
from octdl.methods.auto.encoders import Encoders
from octdl.methods.auto.plan import NO_HEAD, AutoSettings
from octdl.methods.auto.scorer import Fitted, PatchScorer
from octdl.methods.base import FitContext, Graph, Method
from octdl.methods.bundle import GRAPH
from octdl.methods.calibration import fit_scaling
from octdl.methods.modules import FromPixels, fit_network, save_weights
from octdl.methods.rois import DIVERGED
from octdl.methods.scorer import Scores
from octdl.networks.backbones import Backbone
from octdl.networks.detectors import Ensemble, Heads
from octdl.progress import ProgressCallback, progress_between, say
from octdl.training.classifier import warmup_cosine
from octdl.training.hardware import plain_float32
from octdl.training.trainer import device_of
from octdl.transforms import Augment, View, draw_views

_TILES_FOR_MOMENTS = 64
_LABEL_SMOOTHING = _WEIGHT_DECAY = 0.05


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
        if settings.calibrate:
            self.summary += ", calibrated on the patients that each left out"

    def code_sources(self) -> list[Any]:
        return [type(self), *self._encoders.backbone.code_sources()]

    def prepare(self) -> None:
        super().prepare()
        if self.settings.weights and self.settings.weights.is_dir():
            raise InputError("For method=auto, method.weights is a file of the backbone's weights.")
        side_px = 8 * self._encoders.stride_px
        self._encoders.pretrained(self.settings.input_size or (side_px, side_px))

    def fit(self, data: FoldDataModule, context: FitContext) -> None:
        settings, encoders = self.settings, self._encoders
        self._device, self.class_count = device_of(self.trainer_arguments), len(data.classes)
        # The heads hold each other's patients out, so the validation scans can teach too.
        known = data.train.joined(data.val)
        left_out = planning.heads_left_out(known, settings.heads, data.seed)
        self._validating = left_out[len(data.train.scans) :]
        usable = np.flatnonzero([not scan.flaw for scan in known.scans])
        known, left_out = known.take(usable), left_out[usable]
        intensity, tried = fit_intensity(known.scans, settings.intensity_range), []
        backbone = encoders.layer, encoders.stride_px
        plans = list(planning.candidate_plans(settings, known.scans, intensity, *backbone))
        for number, (plan, tile_counts) in enumerate(plans):
            rows = planning.rows_to_learn_from(known, tile_counts, plan.most_tiles)
            if len(np.unique(known.labels[rows])) < self.class_count:
                raise InputError("No ROI is left for a class: its scans are blank or too small.")
            encoder, name = encoders.pretrained(plan.input_size)
            about = {"intensity": intensity.to_json(), "learnt_from_all": len(rows) == len(usable)}
            self._use(Fitted(plan=plan, encoder=name, **about), encoder)  # type: ignore[arg-type]
            share = progress_between(context.progress, *np.divide([number, number + 1], len(plans)))
            scans, heads = known.take(rows), left_out[rows]
            part = replace(context, progress=share, checkpoint=None)
            curves = self._train(data, scans, heads, tile_counts[rows], part)
            tried.append((self._calibrate(scans, heads), self.fitted, encoder, self.heads, curves))
        _, fitted, encoder, self.heads, self._curves = min(tried, key=lambda x: x[0])
        self._use(fitted, encoder)
        if fitted.plan not in (announced := self.shared.setdefault("plans", set())):
            announced.add(fitted.plan)
            say(f"The plan: {fitted.plan}")

    def score_validation(self, scans: Sequence[Bscan], progress: ProgressCallback) -> Scores:
        """Score each scan by the one head that has not seen its patient."""
        scores = np.full((len(scans), self.fitted.plan.views, self.class_count), np.nan)
        for row, views in enumerate(self.outputs(scans)):
            progress(row / len(scans), "scoring")
            if views is not None and (head := self._validating[row]) != NO_HEAD:
                scores[row] = self.heads.calibrated(self._logits(views, head)).cpu()
        return Scores.of(scores.mean(axis=1), scores[:, 0])

    def learning_curves(self) -> list[dict[str, float]]:
        return self._curves

    def save(self, folder: Path) -> None:
        if not (shared := folder.with_name(f"{self.fitted.encoder}.safetensors")).exists():
            save_weights(self._encoder.network, shared)
        save_weights(self.heads, folder / "model.safetensors")
        write_json(folder / "model.json", self.fitted.model_dump())
        write_text(folder / "plan.txt", f"{self.fitted.plan}\n")
        self._encoders.backbone.save_recipe(folder)

    def load(self, folder: Path) -> None:
        self.restore(folder)
        self._device, plan = device_of(self.trainer_arguments), self.fitted.plan
        state = load_file(folder / "model.safetensors")
        if "sharpness" in state:  # its name in format 2
            state["logit_scale"] = state.pop("sharpness")
        self.class_count = len(state["offsets"])
        self.heads = self._new_heads(len(state["mean"])).eval()
        self.heads.load_state_dict(state)
        self._encoders.backbone.load_recipe(folder)
        encoder = self._encoders.create(plan.layer, plan.input_size)
        shared = folder.with_name(f"{self.fitted.encoder}.safetensors")
        encoder.network.load_state_dict(load_file(shared))
        self._use(self.fitted, encoder)

    def graphs(self, folder: Path) -> Iterator[Graph]:
        yield self._encoder.graph(folder.with_name(f"{self.fitted.encoder}.onnx"), "patches")
        examples = {"patches": torch.rand(2, 3, 5, len(self.heads.mean))}
        sizes = {0: "count", 1: "rows", 2: "columns"}
        yield Graph(folder / GRAPH, Ensemble(self.heads), examples, sizes, "probabilities")

    @property
    def _encoders(self) -> Encoders:
        """They are frozen, so folds share them."""
        backbone = Backbone(self.settings.backbone, self.settings.pretrained, self.settings.weights)
        return self.shared.setdefault("encoders", Encoders(backbone, self.settings.layer))

    def _use(self, fitted: Fitted, encoder: FromPixels) -> None:
        self.adopt(fitted)
        self._encoder = encoder.to(self._device)
        self.forward = partial(encoder.run, dtype=torch.float16)
        self.is_on_gpu = self._device.type != "cpu"

    def forward_heads(self, patches: np.ndarray) -> np.ndarray:  # type: ignore[override]
        with plain_float32():
            return self.heads.probabilities(self._tensor(patches)).cpu().numpy()

    def _new_heads(self, channels: int) -> Heads:
        shape = self.settings.model_dump(
            include={"heads", "detectors", "pooling", "channel_dropout"}
        )
        return Heads(channels, self.class_count, **shape).to(self._device)

    def _train(
        self,
        fold: FoldDataModule,
        data: LabelledScans,
        left_out: np.ndarray,
        tile_counts: np.ndarray,
        context: FitContext,
    ) -> list[dict[str, float]]:
        """Encode the scans, and make and train new heads. Return the learning curves."""
        settings, patches = (
            self.settings,
            self._encode(data.scans, tile_counts, fold.augment, context),
        )
        torch.manual_seed(fold.seed)
        self.heads = heads = self._new_heads(patches.shape[-1])
        sample = patches[0, :: -(-patches.shape[1] // _TILES_FOR_MOMENTS)].flatten(0, 1)
        sample = sample.to(self._device).float()
        heads.mean, heads.sd = sample.mean(0), sample.std(0, correction=0) + 1e-3
        for part in patches.flatten(0, 1).split(_TILES_FOR_MOMENTS):
            part.copy_(heads.standardised(part.to(self._device)))
        is_left_out = left_out[:, None] == np.arange(settings.heads)
        batches = PatchDataModule(
            fold, data, patches, tile_counts, is_left_out, settings.batch_size
        )
        fused = not self.trainer_arguments.get("gradient_clip_val")  # or Lightning cannot clip
        curves = fit_network(
            heads,
            batches,
            self.trainer_arguments,
            context,
            learning_rate=settings.learning_rate,
            optimizer=partial(torch.optim.AdamW, weight_decay=_WEIGHT_DECAY, fused=fused),
            scheduler=warmup_cosine,
            loss=torch.nn.CrossEntropyLoss(label_smoothing=_LABEL_SMOOTHING),
        )
        if not heads.to(self._device, torch.float32).eval().weight.isfinite().all():
            raise InputError(DIVERGED)
        return curves

    def _encode(
        self, scans: Sequence[Bscan], tile_counts: np.ndarray, augment: Augment, context: FitContext
    ) -> torch.Tensor:
        """Return `[view, tile, patch, channel]`, which is on the device if there is room."""
        forward = partial(self._encoder.run, augment=augment, dtype=torch.float16)
        key = context.augment_key if augment else ""
        found: Any = self.patches(scans, partial(self._training_views, augment), forward, key)
        views, _, rows, columns, channels = (first := next(found)).shape
        shape = views, int(tile_counts.sum()), rows * columns, channels
        device = self._device if 2 * prod(shape) <= cache_limit_bytes(self._device) else "cpu"
        patches = torch.empty(shape, dtype=torch.bfloat16, device=device)
        parts = patches.split(tile_counts.tolist(), dim=1)
        for done, (values, part) in enumerate(zip(chain([first], found), parts, strict=True)):
            # The first fold does this for all, so its pace says nothing about the time left.
            context.progress(0, f"encoding B-scan {done + 1:,} of {len(parts):,}")
            part.copy_(torch.from_numpy(values).to(device).flatten(2, 3))
        return patches

    def _training_views(self, augment: Augment, scan: Bscan) -> list[list[Crop]]:
        """Each of a scan's views draws the user's transforms once, for all folds."""
        views = self.views(scan)
        if augment:
            drawn = draw_views(augment, np.random.default_rng(hash_keys([scan])), len(views))
            for crops, view in zip(views, drawn, strict=True):
                changes = {k: x for k, x in view._asdict().items() if x != View._field_defaults[k]}
                crops[:] = [crop._replace(view=crop.view._replace(**changes)) for crop in crops]
        return views

    def _calibrate(self, data: LabelledScans, left_out: np.ndarray) -> float:
        """Calibrate on each B-scan's logits from the head that left it out, and return the loss."""
        rows = np.flatnonzero(left_out != NO_HEAD)
        logits = np.zeros((len(rows), self.class_count))
        for number, views in enumerate(self.outputs(data.take(rows).scans, keep=True)):
            logits[number] = self._logits(views, left_out[rows[number]]).mean(dim=0).cpu()
        found = fit_scaling(logits, data.labels[rows], data.units["patient"][rows])
        if self.settings.calibrate:
            self.heads.logit_scale, self.heads.offsets = map(self._tensor, found[:2])
        return found.loss

    def _logits(self, views: Any, head: int) -> torch.Tensor:
        """Return one head's `[view, class]` for a scan's patches."""
        with plain_float32():
            return self.heads.logits(self._tensor(views))[:, head]

    def _tensor(self, values: Any) -> torch.Tensor:
        """Make float32 on the device. Patches travel as float16, and Apple's GPUs lack float64."""
        tensor = torch.as_tensor(np.asarray(values))
        return (
            (tensor if tensor.dtype == torch.float16 else tensor.float()).to(self._device).float()
        )
