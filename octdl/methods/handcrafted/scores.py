"""`scores`: Photiou et al. (2025), one discriminant score per feature family, then one of those."""

from collections.abc import Sequence
from math import ceil
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt

from octdl.data.datamodule import FoldDataModule
from octdl.data.scans import Bscan
from octdl.evaluation.aggregation import LEVELS
from octdl.features import dispersion, spectral, tile_features
from octdl.imaging.outlines import Outlines, along, below
from octdl.imaging.rois import flatten
from octdl.methods.base import Scores
from octdl.methods.handcrafted.adasyn import synthetic_rows
from octdl.methods.handcrafted.base import (
    HandcraftedMethod,
    Model,
    contrasts,
    joined,
    mean_and_sd,
    nested,
    part,
)
from octdl.methods.handcrafted.discriminant import (
    fit_polynomial,
    polynomial_probability,
    pruned_discriminant,
)
from octdl.methods.handcrafted.mrmr import mrmr
from octdl.progress import in_parallel
from octdl.settings import Settings

_PAPER_AXIAL_UM = 5.0
_IMAGE_FAMILIES = 3


class ScoresSettings(Settings):
    band_um: PositiveFloat
    dynamic_range_db: Annotated[float, Field(gt=0, le=200)]
    neighbours: PositiveInt
    kept_share: Annotated[float, Field(gt=0, le=1)]
    degree: Annotated[int, Field(ge=1, le=10)]
    ridge: PositiveFloat


class FamilyScores(HandcraftedMethod[ScoresSettings]):
    settings_type = ScoresSettings
    summary = (
        "a polynomial of discriminant scores, one for each family of selected features from a "
        "band under the tissue surface"
    )
    citation = (
        "Photiou, Thrapp, Tearney and Pitris (2025). Classification of colon polyps with "
        "malignant potential using statistical analysis of features extracted from ex vivo "
        "optical coherence tomography images. BioMedical Engineering OnLine. "
        "doi:10.1186/s12938-025-01443-z"
    )
    feature_settings: ClassVar[set[str]] = {"band_um", "dynamic_range_db"}

    def features_of(self, scan: Bscan) -> pd.Series:
        pixels, surface, ascans = self.pixels_of(scan), scan.surface(), scan.ascans()
        rows = self._band_px(scan)
        band, _ = flatten(pixels, surface, rows, np.nan)
        if ascans is None:
            return tile_features(band, self.settings.dynamic_range_db)
        low, high = self.intensity.range_of(scan.scale)  # fringes give true decibels
        field, _ = flatten(ascans, surface, rows, np.nan)
        return pd.concat([tile_features(band, high - low), spectral(field), dispersion(field)])

    def learn(self, features: pd.DataFrame, data: FoldDataModule) -> Model:
        values, self._names = features.to_numpy(), features.columns
        mean, sd = mean_and_sd(values)
        standardised = values - mean
        standardised /= sd
        families = pd.Index([name.partition("_")[0] for name in features.columns]).factorize()[0]
        classes = contrasts(len(data.classes), data.positive)
        model = {"mean": mean, "sd": sd, "classes": np.array(classes)}
        rng = np.random.default_rng(data.seed)
        for c in classes:
            model |= nested(c, self._learn_contrast(standardised, families, c, data, rng))
        return model

    def probabilities(self, features: pd.DataFrame) -> np.ndarray:
        return self._probabilities(features, "bscan", np.arange(len(features)))

    def score_units(
        self, scans: Sequence[Bscan], scores: Scores, level: str, units: np.ndarray
    ) -> Scores:
        """From the medians of each unit's family scores, by that level's own polynomial."""
        scored = ~np.isnan(scores.plain[:, 0])
        probabilities = self._probabilities(self.feature_table(scans)[scored], level, units[scored])
        table = pd.DataFrame(probabilities, np.unique(units[scored])).reindex(np.unique(units))
        return Scores(table.to_numpy(), table.to_numpy())

    def remarks(self) -> dict[str, float | str]:
        if part(self.model["classes"][0], self.model)["weights"].shape[1] > _IMAGE_FAMILIES:
            return {}
        return {"feature families": "intensity, GLCM and fractal only, for lack of raw fringes"}

    def outlines(self, scan: Bscan) -> Outlines:
        surface = along(scan.surface())
        return Outlines(surface, [below(surface, self._band_px(scan))])

    def selected_features(self) -> list[tuple[str, int, float]]:
        models = {c: part(c, self.model) for c in self.model["classes"].tolist()}
        return [
            (self._names[index], c, weights.sum().item())  # a feature is in one family only
            for c, model in models.items()
            for index, weights in zip(model["features"], model["weights"], strict=True)
        ]

    def _band_px(self, scan: Bscan) -> int:
        rows = round(self.settings.band_um / (scan.axial_um or _PAPER_AXIAL_UM))
        return min(max(rows, 1), scan.volume.shape[1])

    def _learn_contrast(
        self,
        real: np.ndarray,
        families: np.ndarray,
        label: int,
        data: FoldDataModule,
        rng: np.random.Generator,
    ) -> Model:
        """One class against the rest."""
        settings, truth = self.settings, data.train.labels == label
        synthetic, minority = synthetic_rows(real, truth, settings.neighbours, rng)
        y = np.append(truth, np.full(len(synthetic), minority))

        def family_weights(family: int) -> np.ndarray:
            members = np.flatnonzero(families == family)
            columns = _transposed(members, real, synthetic)
            best = mrmr(columns, y, ceil(round(settings.kept_share * len(members), 6)))
            x = columns[best].T.astype(np.float64)
            weights = np.zeros(len(families))
            weights[members[best]] = pruned_discriminant(x, y, len(real), settings.ridge)
            return weights

        weights = np.column_stack(in_parallel(family_weights, range(families.max() + 1)))
        used = np.flatnonzero(weights.any(axis=1))
        model = {"features": used, "weights": weights[used]}
        scores = np.concatenate([rows[:, used] @ weights[used] for rows in (real, synthetic)])
        polynomial = fit_polynomial(scores, y, len(real), settings.degree, settings.ridge)
        model |= nested("bscan", polynomial)
        for level in LEVELS[1:]:
            units = data.train.units[level]
            shares = pd.Series(truth).groupby(units).mean().to_numpy()
            if np.isin(shares, (0, 1)).all():  # a level of mixed labels is never scored
                medians = _medians(scores[: len(real)], units)
                polynomial = fit_polynomial(
                    medians, shares == 1, len(medians), settings.degree, settings.ridge
                )
                model |= nested(level, polynomial)
        return model

    def _probabilities(self, features: pd.DataFrame, level: str, units: np.ndarray) -> np.ndarray:
        standardised = (features.to_numpy() - self.model["mean"]) / self.model["sd"]
        classes, against_the_rest = self.model["classes"].tolist(), []
        for c in classes:
            model = part(c, self.model)
            medians = _medians(standardised[:, model["features"]] @ model["weights"], units)
            against_the_rest.append(polynomial_probability(part(level, model), medians))
        return joined(against_the_rest, classes)


def _medians(scores: np.ndarray, units: np.ndarray) -> np.ndarray:
    return pd.DataFrame(scores).groupby(units).median().to_numpy()


def _transposed(columns: np.ndarray, *tables: np.ndarray) -> np.ndarray:
    """The tables' rows, joined, as `[column, row]`. Blocks of rows stay in the CPU's cache."""
    blocks = [table[start : start + 128] for table in tables for start in range(0, len(table), 128)]
    result = np.empty((len(columns), sum(map(len, blocks))), tables[0].dtype)
    start = 0
    for block in blocks:
        result[:, start : start + len(block)] = block.take(columns, axis=1).T
        start += len(block)
    return result
