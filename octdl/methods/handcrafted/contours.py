"""`contours`: Luo et al. (2019), the variation along lines that follow the surface."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from octdl.data.scans.bscan import Bscan
from octdl.features.contours import AXIAL_UM, BAND_ROWS, contours
from octdl.imaging.outlines import Outlines, along, below
from octdl.imaging.rois import flatten
from octdl.methods.handcrafted import base, first_revision
from octdl.methods.handcrafted.base import Arrays, HandcraftedMethod, add_prefix, strip_prefix
from octdl.methods.handcrafted.classifiers import CLASSIFIERS, ClassifierSettings
from octdl.settings import as_list

if TYPE_CHECKING:
    from octdl.data.datamodule import FoldDataModule


class ContoursSettings(ClassifierSettings):
    features: Annotated[
        list[Literal["S1", "S2", "S3", "S4", "S5"]], BeforeValidator(as_list), Field(min_length=1)
    ] = ["S4"]
    classifier: Literal["svm", "neighbours", "forest", "logistic", "threshold"] = "svm"
    window_px: Annotated[int, Field(ge=2, le=1000)] = 15

    @model_validator(mode="after")
    def _a_threshold_has_one_feature(self) -> Self:
        if self.classifier == "threshold" and len(self.features) > 1:
            raise ValueError("method.classifier=threshold takes one of method.features")
        return self


class Contours(HandcraftedMethod[ContoursSettings]):
    settings_type = ContoursSettings
    summary = (
        "a classifier on the variation of intensity along lines that follow the tissue surface"
    )
    citation = (
        "Luo S, Fan Y, Chang W, Liao H, Kang H, Huo L (2019). Classification of human stomach "
        "cancer using morphological feature analysis from optical coherence tomography images. "
        "Laser Physics Letters 16(9), 095602. doi:10.1088/1612-202X/ab3638"
    )
    feature_settings = {"window_px"}
    revision = 2

    def features_of(self, scan: Bscan) -> pd.Series:
        pixels, rows = self.pixels_of(scan), _band_rows(scan)
        rows = rows[rows < len(pixels)]
        band, _ = flatten(pixels, scan.surface(), rows[-1] + 1, np.nan)
        compute = first_revision.contours if self.is_first_revision else contours
        return compute(band[rows], self.settings.window_px)

    def outlines(self, scan: Bscan) -> Outlines:
        surface = along(scan.surface())
        return Outlines(surface, [below(surface, int(_band_rows(scan)[-1]) + 1)])

    def learn(self, features: pd.DataFrame, data: "FoldDataModule") -> Arrays:
        x = features[self.settings.features].to_numpy(np.float64)
        mean, sd = base.mean_and_sd(x)
        classes = base.contrasts(len(data.classes), data.positive)
        model = {"mean": mean, "sd": sd, "classes": np.array(classes)}
        fit = CLASSIFIERS[self.settings.classifier].fit
        for c in classes:
            fitted = fit((x - mean) / sd, data.train.labels == c, self.settings, data.seed)
            model |= add_prefix(c, fitted)
        return model

    def probabilities(self, features: pd.DataFrame) -> np.ndarray:
        model, classifier = self.model, CLASSIFIERS[self.settings.classifier]
        x = (features[self.settings.features].to_numpy(np.float64) - model["mean"]) / model["sd"]
        classes = model["classes"].tolist()
        return base.combine_one_vs_rest(
            [classifier.probability(strip_prefix(c, model), x) for c in classes], classes
        )


def _band_rows(scan: Bscan) -> np.ndarray:
    """Return the nearest row to each depth, as interpolating lowers speckle contrast unevenly."""
    return np.round(np.arange(BAND_ROWS) * AXIAL_UM / (scan.axial_um or AXIAL_UM)).astype(int)
