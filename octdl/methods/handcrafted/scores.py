"""`scores`: Photiou et al. (2025), one discriminant score per feature family, then one of those."""

from functools import partial
from math import ceil
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt

from octdl.data.scans.bscan import Bscan
from octdl.errors import InputError
from octdl.evaluation.aggregation import LEVELS
from octdl.features import dispersion, spectral, tile_features
from octdl.features.tiles import tile_maps
from octdl.imaging.outlines import Outlines, along, below
from octdl.imaging.rois import flatten
from octdl.methods.handcrafted import base, discriminant
from octdl.methods.handcrafted.adasyn import synthetic_rows
from octdl.methods.handcrafted.base import Arrays, HandcraftedMethod, add_prefix, strip_prefix
from octdl.methods.handcrafted.mrmr import mrmr
from octdl.methods.scorer import Scores
from octdl.progress import in_parallel
from octdl.settings import Settings

if TYPE_CHECKING:
    from octdl.data.datamodule import FoldDataModule

_PAPER_AXIAL_UM = 5.0
_IMAGE_FAMILIES = 3
_MAPPED_FEATURES = 4


class ScoresSettings(Settings):
    band_um: PositiveFloat = 150.0
    dynamic_range_db: Annotated[float, Field(gt=0, le=200)] = 50.0
    neighbours: PositiveInt = 5
    kept_share: Annotated[float, Field(gt=0, le=1)] = 0.15
    degree: Annotated[int, Field(ge=1, le=10)] = 5
    ridge: PositiveFloat = 1e-3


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
    feature_settings = {"band_um", "dynamic_range_db"}

    def features_of(self, scan: Bscan) -> pd.Series:
        features = tile_features(*self._band(scan))
        if (ascans := scan.ascans()) is None:
            return features
        field, _ = flatten(ascans, scan.surface(), self._band_px(scan), np.nan)
        return pd.concat([features, spectral(field), dispersion(field)])

    def learn(self, features: pd.DataFrame, data: "FoldDataModule") -> Arrays:
        values, self._names = features.to_numpy(), features.columns
        mean, sd = base.mean_and_sd(values)
        standardised = values - mean
        standardised /= sd
        families = pd.Index([name.partition("_")[0] for name in features.columns]).factorize()[0]
        classes = base.contrasts(len(data.classes), data.positive)
        model = {"mean": mean, "sd": sd, "classes": np.array(classes)}
        rng = np.random.default_rng(data.seed)
        for c in classes:
            model |= add_prefix(c, self._learn_contrast(standardised, families, c, data, rng))
        return model

    def probabilities(self, features: pd.DataFrame) -> np.ndarray:
        return self.scores_of(features).plain

    def scores_of(self, features: pd.DataFrame) -> Scores:
        """Score each row, with the family scores of every contrast as its evidence."""
        if features.shape[1] != len(self.model["mean"]):
            raise InputError("This model and the scan differ in whether they have raw fringes.")
        standardised = (features.to_numpy() - self.model["mean"]) / self.model["sd"]
        models = (strip_prefix(c, self.model) for c in self.model["classes"].tolist())
        evidence = np.hstack([standardised[:, x["features"]] @ x["weights"] for x in models])
        return Scores.of(self._probabilities(evidence, "bscan"))._replace(evidence=evidence)

    def score_units(self, scores: Scores, level: str, units: np.ndarray) -> Scores:
        """Score each unit from the medians of its family scores, with that level's polynomial."""
        if not strip_prefix(level, self._first_contrast()):  # training had no such units
            return super().score_units(scores, level, units)
        return Scores.of(self._probabilities(_medians(scores.evidence, units), level))

    def feature_maps(self, scan: Bscan) -> dict[str, np.ndarray]:
        """Return maps of the tile features whose summaries have the largest weights."""
        maps = tile_maps(*self._band(scan))
        model, names = self._first_contrast(), self.feature_table([scan]).columns
        weights = pd.Series(abs(model["weights"]).sum(axis=1), names[model["features"]])
        by_map = weights.groupby(lambda name: name.rpartition("_")[0]).sum()
        return {name: maps[name] for name in by_map.filter(maps).nlargest(_MAPPED_FEATURES).index}

    def remarks(self) -> dict[str, float | str]:
        if self._first_contrast()["weights"].shape[1] > _IMAGE_FAMILIES:
            return {}
        return {"feature families": "intensity, GLCM and fractal only, for lack of raw fringes"}

    def outlines(self, scan: Bscan) -> Outlines:
        surface = along(scan.surface())
        return Outlines(surface, [below(surface, self._band_px(scan))])

    def selected_features(self) -> list[tuple[str, int, float]]:
        models = {c: strip_prefix(c, self.model) for c in self.model["classes"].tolist()}
        return [
            (self._names[index], c, weights.sum().item())  # a feature is in one family only
            for c, model in models.items()
            for index, weights in zip(model["features"], model["weights"], strict=True)
        ]

    def _first_contrast(self) -> Arrays:
        return strip_prefix(self.model["classes"][0], self.model)

    def _band(self, scan: Bscan) -> tuple[np.ndarray, float]:
        """Return the flattened band and the dB between its 0 and 1, known exactly from fringes."""
        band, _ = flatten(self.pixels_of(scan), scan.surface(), self._band_px(scan), np.nan)
        low, high = self.intensity.range_of(scan.scale)
        return band, self.settings.dynamic_range_db if scan.ascans() is None else high - low

    def _band_px(self, scan: Bscan) -> int:
        rows = round(self.settings.band_um / (scan.axial_um or _PAPER_AXIAL_UM))
        return min(max(rows, 1), scan.volume.shape[1])

    def _learn_contrast(
        self,
        real: np.ndarray,
        families: np.ndarray,
        label: int,
        data: "FoldDataModule",
        rng: np.random.Generator,
    ) -> Arrays:
        """Fit the family discriminants and the polynomials for one class against the rest."""
        settings, truth = self.settings, data.train.labels == label
        synthetic, minority = synthetic_rows(real, truth, settings.neighbours, rng)
        y = np.append(truth, np.full(len(synthetic), minority))

        def family_weights(family: int) -> np.ndarray:
            members = np.flatnonzero(families == family)
            columns = _transposed(members, real, synthetic)
            best = mrmr(columns, y, ceil(round(settings.kept_share * len(members), 6)))
            x, weights = columns[best].T.astype(np.float64), np.zeros(len(families))
            fitted = discriminant.pruned_discriminant(x, y, len(real), settings.ridge)
            weights[members[best]] = fitted
            return weights

        weights = np.column_stack(in_parallel(family_weights, range(families.max() + 1)))
        used = np.flatnonzero(weights.any(axis=1))
        model = {"features": used, "weights": weights[used]}
        scores = np.concatenate([rows[:, used] @ weights[used] for rows in (real, synthetic)])
        fit = partial(discriminant.fit_polynomial, degree=settings.degree, ridge=settings.ridge)
        model |= add_prefix("bscan", fit(scores, y, len(real)))
        for level in (level for level in LEVELS[1:] if level in data.train.units):
            units = data.train.units[level]
            shares = pd.Series(truth).groupby(units).mean().to_numpy()
            if np.isin(shares, (0, 1)).all():  # a level of mixed labels is never scored
                medians = _medians(scores[: len(real)], units)
                model |= add_prefix(level, fit(medians, shares == 1, len(medians)))
        return model

    def _probabilities(self, evidence: np.ndarray, level: str) -> np.ndarray:
        classes = self.model["classes"].tolist()
        against_the_rest = [
            discriminant.polynomial_probability(
                strip_prefix(level, strip_prefix(c, self.model)), scores
            )
            for c, scores in zip(classes, np.hsplit(evidence, len(classes)), strict=True)
        ]
        return base.combine_one_vs_rest(against_the_rest, classes)


def _medians(scores: np.ndarray, units: np.ndarray) -> np.ndarray:
    return pd.DataFrame(scores).groupby(units).median().to_numpy()


def _transposed(columns: np.ndarray, *tables: np.ndarray) -> np.ndarray:
    """Stack the tables' `columns` as `[column, row]`, in blocks that fit the CPU's cache."""
    blocks = [table[start : start + 128] for table in tables for start in range(0, len(table), 128)]
    result = np.empty((len(columns), sum(map(len, blocks))), tables[0].dtype)
    start = 0
    for block in blocks:
        result[:, start : start + len(block)] = block.take(columns, axis=1).T
        start += len(block)
    return result
