"""`xception`: Saratxaga et al. (2021), a pretrained backbone on windows under the surface."""

from functools import cached_property

import torch

from octdl.data.datamodule import FoldDataModule
from octdl.data.layouts import Side, Window
from octdl.errors import InputError, first_line
from octdl.methods.backbones import Backbone
from octdl.methods.neural import NeuralMethod, NeuralSettings
from octdl.networks.backbone import BackboneClassifier

_PAPER_INPUT_PX = 299


class XceptionSettings(NeuralSettings):
    roi: Window
    backbone: str
    pretrained: bool
    input_size: Side | None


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
        if not self.settings.input_size and self._backbone.config.fixed_input_size:
            return self._backbone.config.input_size[1:]
        side = self.settings.input_size or _PAPER_INPUT_PX
        return side, side

    def build_network(self, class_count: int) -> BackboneClassifier:
        return BackboneClassifier(
            self._backbone.create(self.input_size), class_count, self.input_size
        )

    def initialise(self, data: FoldDataModule) -> None:
        if self._starting_weights:
            self.network.backbone.load_state_dict(self._starting_weights)

    def prepare(self) -> None:
        (rows, columns), usual = self.input_size, self._backbone.config.input_size[1]
        try:
            self.build_network(class_count=2)
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.settings.backbone} does not take {rows}×{columns} images "
                f"({first_line(error)}). Try method.input_size={usual}."
            ) from error
        super().prepare()
        _ = self._starting_weights

    @cached_property
    def _backbone(self) -> Backbone:
        return Backbone(self.settings.backbone, self.settings.pretrained, self.settings.weights)

    @property
    def _starting_weights(self) -> dict[str, torch.Tensor] | None:
        """Fetched once for all folds."""
        if self.exported_start or not (self.settings.weights or self.settings.pretrained):
            return None
        if "weights" not in self.shared:
            self.shared["weights"] = self._backbone.started(self.input_size).state_dict()
        return self.shared["weights"]
