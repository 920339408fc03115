"""`xception`: Saratxaga et al. (2021), a pretrained backbone on windows under the surface."""

from functools import cached_property
from typing import Any

import timm
import torch

from octdl.data.datamodule import FoldDataModule
from octdl.data.layouts import Side, Window
from octdl.errors import InputError, first_line, suggestion
from octdl.methods.neural import NeuralMethod, NeuralSettings
from octdl.methods.pretrained import published_weights, weights_in_file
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
        if not self.settings.input_size and self._timm_config.fixed_input_size:
            return self._timm_config.input_size[1:]
        side = self.settings.input_size or _PAPER_INPUT_PX
        return side, side

    def build_network(self, class_count: int) -> BackboneClassifier:
        return BackboneClassifier(self._create_backbone(), class_count, self.input_size)

    def initialise(self, data: FoldDataModule) -> None:
        if self._starting_weights:
            self.network.backbone.load_state_dict(self._starting_weights)

    def prepare(self) -> None:
        rows, columns = self.input_size
        try:
            self.build_network(class_count=2)
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.settings.backbone} does not take {rows}×{columns} images "
                f"({first_line(error)}). Try method.input_size={self._timm_config.input_size[1]}."
            ) from error
        super().prepare()
        _ = self._starting_weights

    @cached_property
    def _timm_config(self) -> timm.models.PretrainedCfg:
        name = self.settings.backbone
        try:
            if timm.is_model(name) and ":" not in name:  # a prefix would name a hub or a folder
                return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        except RuntimeError:  # the architecture exists, but not the tag after its dot
            pass
        known = [*timm.list_models(), *timm.list_pretrained()]
        raise InputError(f"method.backbone={name} is no timm model." + suggestion(name, known))

    def _create_backbone(self, **options: Any) -> torch.nn.Module:
        if self._timm_config.fixed_input_size and self.settings.input_size:
            options["img_size"] = self.settings.input_size
        return timm.create_model(self.settings.backbone, num_classes=0, **options)

    @cached_property
    def _starting_weights(self) -> dict[str, torch.Tensor] | None:
        """Fetched once for all folds."""
        settings = self.settings
        if self.exported_start:
            return None
        if settings.weights:
            return weights_in_file(settings.weights, settings.backbone, self._create_backbone)
        if settings.pretrained:
            return published_weights(settings.backbone, self._create_backbone)
        return None
