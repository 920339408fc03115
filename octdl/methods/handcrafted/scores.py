"""`scores`: Photiou et al. (2025), one discriminant score per feature family, then one of those."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt

from octdl.data.scans.bscan import Bscan
from octdl.data.scans.extent import signal_depth_px
from octdl.errors import InputError
from octdl.evaluation.aggregation import LEVELS, balance_classes
from octdl.features import dispersion, spectral, tile_features
from octdl.features.tiles import PIXEL_UM, TILE_ROWS, box_dimensions, tile_maps
from octdl.imaging.outlines import Outlines, along, below
from octdl.imaging.rois import flatten
from octdl.methods.handcrafted import base, discriminant, first_revision
from octdl.methods.handcrafted.adasyn import synthetic_rows
from octdl.methods.handcrafted.base import Arrays, HandcraftedMethod, add_prefix, strip_prefix
from octdl.methods.handcrafted.families import Contrast
from octdl.methods.scorer import Scores
from octdl.progress import in_parallel
from octdl.settings import Settings

if TYPE_CHECKING:
    from octdl.data.datamodule import FoldDataModule

_FAMILIES = "Intensity", "GLCM", "Fractal", "Spectral", "Dispersion"
_IMAGE_FAMILIES = 3
_SPECTRAL_ROWS = 3, 105  # the fewest that show a spectrum, and the most that its samples resolve
_MAPPED_FEATURES = 4
_AUC_TITLES = {
    "training_auc": "AUC on training scans",
    "held_out_auc": "AUC on held-out training patients",
}


class ScoresSettings(Settings):
    band_um: PositiveFloat = 150.0
    band_px: PositiveInt | None = None
    dynamic_range_db: Annotated[float, Field(gt=0, le=200)] = 50.0
    neighbours: PositiveInt = 5
    kept_share: Annotated[float, Field(gt=0, le=1)] = 0.15
    degree: Annotated[int, Field(ge=1, le=10)] = 5
    ridge: PositiveFloat = 1.0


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
    revision = 2

    def plan(self, scans: Sequence[Bscan]) -> dict[str, int]:
        """Without a pixel size the paper's depth is unknown, so take all that has a signal."""
        if not (unsized := [scan for scan in scans if not scan.axial_um]):
            return super().plan(scans)
        rows = self.settings.band_px
        if not rows and self.settings.band_um != ScoresSettings().band_um:
            rows = round(self.settings.band_um / PIXEL_UM)
        return super().plan(scans) | {"band_px": rows or signal_depth_px(unsized)}

    def features_of(self, scan: Bscan) -> pd.Series:
        dimensions = first_revision.box_slopes if self.is_first_revision else box_dimensions
        features = tile_features(*self._band(scan), dimensions=dimensions)
        if (ascans := scan.ascans()) is None:
            return features
        field, _ = flatten(ascans, scan.surface(), self._band_px(scan), np.nan)
        if self.is_first_revision:
            return pd.concat([features, first_revision.spectral(field), dispersion(field)])
        field = field[:, _every_5_um(scan.width, scan.lateral_um)]
        tile_rows = round(TILE_ROWS * PIXEL_UM / (scan.axial_um or PIXEL_UM))
        window = np.hanning(2 * len(ascans)) ** 2  # which reconstruction gave every spectrum
        bands = spectral(field, window, np.clip(tile_rows, *_SPECTRAL_ROWS))
        return pd.concat([features, bands, dispersion(field)])

    def learn(self, features: pd.DataFrame, data: "FoldDataModule") -> Arrays:
        values, self._names = features.to_numpy(), features.columns
        mean, sd = base.mean_and_sd(values)
        standardised = values - mean
        standardised /= sd
        classes = base.contrasts(len(data.classes), data.positive)
        model = {"mean": mean, "sd": sd, "classes": np.array(classes)}
        rng, self._contrasts = np.random.default_rng(data.seed), [data.classes[c] for c in classes]
        for c in classes:
            model |= add_prefix(c, self._learn_contrast(standardised, c, data, rng))
        return model

    def probabilities(self, features: pd.DataFrame) -> np.ndarray:
        return self.scores_of(features).plain

    def scores_of(self, features: pd.DataFrame) -> Scores:
        """Score each row, with the family scores of every contrast as its evidence."""
        if features.shape[1] != len(self.model["mean"]):
            kind = "raw fringes" if features.shape[1] < len(self.model["mean"]) else "images"
            raise InputError(f"This model was trained on {kind}, and can score only those.")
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
        remarks: dict[str, float | str] = {}
        for key, title in _AUC_TITLES.items():
            area = np.mean([self.model[f"{c}/bscan/{key}"] for c in self.model["classes"]])
            if not np.isnan(area):
                remarks[title] = float(area)
        if self._first_contrast()["weights"].shape[1] == _IMAGE_FAMILIES:
            remarks["feature families"] = (
                "intensity, GLCM and fractal only, for lack of raw fringes"
            )
        return remarks

    def partial_scores(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return each family's score, for each class that is set against the rest."""
        parts = np.hsplit(scores.evidence, len(self._contrasts))
        return {
            f"{family}, for {name}": column
            for name, part in zip(self._contrasts, parts, strict=True)
            for family, column in zip(_FAMILIES, part.T, strict=False)
        }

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
        if not self.is_first_revision:
            band = band[_every_5_um(len(band), scan.axial_um)]
            band = band[:, _every_5_um(scan.width, scan.lateral_um)]
        low, high = self.intensity.range_of(scan.scale)
        return band, self.settings.dynamic_range_db if scan.ascans() is None else high - low

    def _band_px(self, scan: Bscan) -> int:
        rows = round(self.settings.band_um / (scan.axial_um or PIXEL_UM))
        rows = rows if scan.axial_um else self.about.get("band_px", rows)
        return min(max(rows, 1), scan.volume.shape[1])

    def _learn_contrast(
        self, real: np.ndarray, label: int, data: "FoldDataModule", rng: np.random.Generator
    ) -> Arrays:
        """Fit the family discriminants and the polynomials for one class against the rest."""
        settings, units, truth = self.settings, data.train.units, data.train.labels == label
        folds = discriminant.held_out_folds(truth, units["patient"], rng)
        contrast = Contrast(
            real, truth, *synthetic_rows(real, truth, settings.neighbours, rng), folds
        )
        families = self._names.str.partition("_").get_level_values(0).factorize()[0]
        is_linear = np.asarray(self._names.str.contains("_linear_"))
        weights = np.zeros((len(families), families.max() + 1))

        def fit_family(family: int) -> np.ndarray:
            members = np.flatnonzero(families == family)
            weights[members, family], held_out = contrast.fit_family(
                members, is_linear[members], settings.kept_share, settings.ridge
            )
            return held_out

        def fit_polynomial(scores: np.ndarray, y: np.ndarray, patients: np.ndarray) -> Arrays:
            folds = discriminant.held_out_folds(y, patients, rng)
            degree, area = discriminant.best_degree(
                scores, y, folds, settings.degree, settings.ridge
            )
            # Plain accuracy would never call a class that is small beside all the others.
            counts = balance_classes(np.ones(len(y)), y) if data.classes[2:] else np.ones(len(y))
            fitted = discriminant.fit_polynomial(scores, y, counts, degree, settings.ridge)
            is_held_out = not any((learn & held).any() for learn, held in folds)
            return fitted | {"held_out_auc": np.array(area if is_held_out else np.nan)}

        held_out = np.column_stack(in_parallel(fit_family, range(weights.shape[1])))
        used = np.flatnonzero(weights.any(axis=1))
        polynomial = fit_polynomial(held_out, truth, units["patient"])
        seen = discriminant.polynomial_probability(polynomial, real[:, used] @ weights[used])
        polynomial["training_auc"] = discriminant.auc(seen, truth)[0]
        model = {"features": used, "weights": weights[used]} | add_prefix("bscan", polynomial)
        for level in (level for level in LEVELS[1:] if level in units):
            shares = pd.Series(truth).groupby(units[level]).mean().to_numpy()
            if np.isin(shares, (0, 1)).all():  # a level of mixed labels is never scored
                patients = pd.Series(units["patient"]).groupby(units[level]).first().to_numpy()
                fitted = fit_polynomial(_medians(held_out, units[level]), shares == 1, patients)
                model |= add_prefix(level, fitted)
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


def _every_5_um(length_px: int, pixel_um: float | None) -> np.ndarray:
    """Return the nearest pixel to each place, as interpolating would lower speckle contrast."""
    step = PIXEL_UM / (pixel_um or PIXEL_UM)
    return (
        ((np.arange(max(round(length_px / step), 1)) + 0.5) * step)
        .astype(int)
        .clip(0, length_px - 1)
    )
