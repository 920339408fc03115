"""`xception`: Saratxaga et al. (2021), a pretrained backbone on windows under the surface."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
)

from octdl.data.datamodule import FoldDataModule
from octdl.data.layouts import Layout, Side, Window
from octdl.methods.neural import NeuralMethod, NeuralSettings
from octdl.networks.backbones import Backbone, BackboneClassifier

_PAPER_INPUT_PX = 299


class XceptionSettings(NeuralSettings):
    roi: SerializeAsAny[Layout] = Window(min_width_share=0.6)
    backbone: str = "legacy_xception"
    pretrained: bool = True
    input_size: Side | Literal["native"] | None = "native"
    flip: bool = True
    balance: Literal["oversample", "weights", "none"] = "oversample"
    tta_draws: Annotated[int, Field(ge=0, le=1000)] = 10
    batch_size: PositiveInt = 24
    learning_rate: PositiveFloat | None = None
    l2: NonNegativeFloat = 0
    patience: PositiveInt | None = None
    min_steps: NonNegativeInt = 240
    cosine: bool = True
    calibrate: bool = True


class Xception(NeuralMethod[XceptionSettings]):
    settings_type = XceptionSettings
    summary = "an image classification network on windows under the tissue surface"
    citation = (
        "Saratxaga et al. (2021). Characterization of optical coherence tomography images for "
        "colon lesion differentiation under deep learning. Applied Sciences 11(7), 3119. "
        "doi:10.3390/app11073119"
    )
    network: BackboneClassifier

    @cached_property
    def input_size(self) -> tuple[int, int]:
        side, config = self.settings.input_size, self._backbone.config
        if isinstance(side, int):
            return side, side
        if config.get("fixed_input_size") or (side == "native" and config.get("input_size")):
            return tuple(config["input_size"][1:])
        return _PAPER_INPUT_PX, _PAPER_INPUT_PX

    def build_network(self, class_count: int) -> BackboneClassifier:
        size = self.input_size
        return BackboneClassifier(self._backbone.create(size), class_count, size)

    def initialise(self, data: FoldDataModule) -> None:
        if weights := self._starting_weights():
            self.network.backbone.load_state_dict(weights)

    def prepare(self) -> None:
        self.build_network(class_count=2)
        super().prepare()
        self._starting_weights()

    def code_sources(self) -> list[Any]:
        return [type(self), *self._backbone.code_sources()]

    def save(self, folder: Path) -> None:
        super().save(folder)
        self._backbone.save_recipe(folder)

    def load(self, folder: Path) -> None:
        self._backbone.load_recipe(folder)
        super().load(folder)

    @cached_property
    def _backbone(self) -> Backbone:
        return Backbone(self.settings.backbone, self.settings.pretrained, self.settings.weights)

    def _starting_weights(self) -> dict[str, torch.Tensor] | None:
        """Fetch them once for all folds. A plain module comes with its own."""
        is_pretrained = self.settings.pretrained and not self._backbone.is_plain
        if self.exported_start or not (self.settings.weights or is_pretrained):
            return None
        if "weights" not in self.shared:
            self.shared["weights"] = self._backbone.create_pretrained(self.input_size).state_dict()
        return self.shared["weights"]
