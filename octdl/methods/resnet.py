"""`resnet`: Luo et al. (2022), a small residual network on vertical strips."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat

from octdl.data.datamodule import FoldDataModule
from octdl.data.layouts import Side
from octdl.errors import InputError
from octdl.methods.neural import NeuralMethod, NeuralSettings
from octdl.networks.resnet import StripResNet


class ResNetSettings(NeuralSettings):
    input_size: tuple[Side, Side] = (256, 128)
    separable: bool = False
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    flip: bool = True
    learning_rate: PositiveFloat | None = 1e-3
    min_steps: NonNegativeInt = 1000
    calibrate: bool = True


class ResNet(NeuralMethod[ResNetSettings]):
    settings_type = ResNetSettings
    summary = "a small residual network on vertical strips of each B-scan"
    citation = (
        "Luo H, Li S, Zeng Y, et al. (2022). Human colorectal cancer tissue assessment using "
        "optical coherence tomography catheter and deep learning. Journal of Biophotonics, "
        "e202100349. doi:10.1002/jbio.202100349"
    )

    @property
    def input_size(self) -> tuple[int, int]:
        return self.settings.input_size

    def build_network(self, class_count: int) -> torch.nn.Module:
        settings = self.settings
        return StripResNet(class_count, separable=settings.separable, dropout=settings.dropout)

    def prepare(self) -> None:
        if self.settings.weights and not self.exported_start:
            raise InputError("For method=resnet, method.weights is an exported model's folder.")
        super().prepare()

    def initialise(self, data: FoldDataModule) -> None:
        """Normalise by one mean and SD of all training strips, which keeps their brightness."""
        if not isinstance(self.network, StripResNet):  # a subclass's network scales for itself
            return
        batches = data.prepared_dataset("train").plain_batches()
        moments = [torch.var_mean(images, (1, 2, 3), correction=0) for images in batches]
        variances, means = (torch.cat(parts).cpu().double() for parts in zip(*moments, strict=True))
        self.network.mean.fill_(means.mean().item())
        self.network.sd.fill_((variances.mean() + means.var(correction=0)).sqrt().item())
