"""Running one fit: train, score, and leave a whole folder."""

import textwrap
import time
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from pytorch_lightning.loggers import TensorBoardLogger

from octdl.data.datamodule import FoldDataModule
from octdl.data.scans.bscan import LabelledScans
from octdl.data.scans.profile import ScanProfile, with_intensity_flaws
from octdl.data.splits.folds import groups_of
from octdl.evaluation.decisions import decisions, results_by_level, worst_mistakes
from octdl.evaluation.metrics import OVERALL
from octdl.evaluation.thresholds import thresholded_class
from octdl.files import write_csv
from octdl.methods.base import Method, Monitor
from octdl.progress import ProgressCallback, progress_between
from octdl.report.content import Explanation, Mistake
from octdl.study.config.job import Job, job_from
from octdl.study.results.runs import labelled, score_tables
from octdl.study.storage.fits import Fit
from octdl.study.storage.folder import StudyFolder

_RECORDED_PACKAGES = ("octdl", "torch", "timm", "pytorch-lightning", "numpy", "scikit-learn")
_TRAINING_SHARE = 0.9  # of a fit's progress; the rest is scoring


def fresh_job(job: Job, fit: Fit) -> Job:
    """With a new method object. What its constructor draws at random follows the fit's seed."""
    torch.manual_seed(_seed_of(fit))
    return job_from(job.config)


def _seed_of(fit: Fit) -> int:
    return int(np.random.SeedSequence([fit.seed, fit.fold]).generate_state(1)[0])


@dataclass(frozen=True)
class Fitter:
    study: StudyFolder
    job: Job
    scans: pd.DataFrame
    data: LabelledScans
    classes: list[str]
    disease: list[int]

    @property
    def method(self) -> Method[Any]:
        return self.job.method

    def run(self, fit: Fit, progress: ProgressCallback) -> None:
        """The fit must be locked and claimed. It goes on from its checkpoint if it has one."""
        folder, started = self.study.fits.folder_of(fit), time.monotonic()
        logger = TensorBoardLogger(folder, name="", version="", default_hp_metric=False)
        try:
            settings = fit.settings | {"protocol": fit.protocol, "seed": fit.seed}
            logger.experiment.add_text("settings", textwrap.indent(yaml.dump(settings), "    "))
            scores = self._train_and_score(fit, logger, progress)
            patients = self.data.units["patient"]
            decided = decisions(labelled(scores, fit, self.data.labels, patients), self.disease)
            logger.log_hyperparams(settings, self._test_metrics(decided))
        finally:
            logger.finalize("finished")
        self.method.save(folder)
        self.study.fits.save_scores(fit, scores)
        explanation = Explanation(
            self.method.learning_curves(),
            self.method.selected_features(),
            self._worst_mistakes(decided),
        )
        self.study.fits.save_explanation(fit, explanation)
        is_first = not any(
            x.protocol == fit.protocol for x in self.study.fits.finished_claims(fit.name)
        )
        if is_first or not self.study.fits.medians_file(fit).exists():
            self._save_features(fit)
        details = {
            "config": self.job.config,
            "summary": self.method.summary,
            "citation": self.method.citation,
            "is_calibrated": self.method.is_calibrated,
            "remarks": self.method.remarks(),
            **self.method.hardware(),
            "seconds": round(time.monotonic() - started, 1),
            "versions": {package: version(package) for package in _RECORDED_PACKAGES},
        }
        self.study.fits.mark_finished(fit, details)

    def _roles(self, fit: Fit) -> np.ndarray:
        """Each B-scan's side, or NaN if this fold does not use it."""
        split, splits = self.job.settings.split, self.study.splits(fit.protocol, fit.seed)
        role_of = splits[splits["fold"] == fit.fold].set_index("group")["role"]
        roles = (
            groups_of(self.job.in_use(self.scans), split.by).map(role_of).reindex(self.scans.index)
        )
        return roles.where(split.is_testable(self.scans) | (roles == "train")).to_numpy()

    def _save_features(self, fit: Fit) -> None:
        scans = self.job.in_use(self.scans)
        scans = scans[scans["patient"].isin(self.study.splits(fit.protocol, fit.seed)["patient"])]
        bscans = [self.data.scans[row] for row in scans.index]
        if (features := self.method.feature_table(bscans)) is not None:
            described = scans.drop(columns=["position", "split", "scanner"]).reset_index(drop=True)
            file = self.study.features_file(fit.name + self.job.frames_suffix)
            write_csv(file, pd.concat([described, features], axis=1))
            sites = described[[not bscan.flaw for bscan in bscans]]
            medians = features.groupby([sites["patient"], sites["label"]]).median()
            self.study.fits.save_medians(fit, medians.copy().reset_index())

    def _train_and_score(
        self, fit: Fit, logger: TensorBoardLogger, progress: ProgressCallback
    ) -> pd.DataFrame:
        roles, workers = self._roles(fit), self.job.settings.data.workers
        train, val, test = (
            self.data.take(np.flatnonzero(roles == role)) for role in ("train", "val", "test")
        )
        val, test = (_with_unknown_scales_checked(side, train) for side in (val, test))
        seed, positive = _seed_of(fit), thresholded_class(self.disease, len(self.classes))
        self.method.fit(
            FoldDataModule(train, val, self.classes, positive=positive, seed=seed, workers=workers),
            Monitor(
                logger,
                progress_between(progress, 0, _TRAINING_SHARE),
                self.study.fits.checkpoint_file(fit),
            ),
        )
        tables = []
        for role, side, score, start in (
            ("val", val, self.method.score_validation, _TRAINING_SHARE),
            ("test", test, self.method.score, (1 + _TRAINING_SHARE) / 2),
        ):
            if not side.scans:
                continue
            own = score(
                side.scans, progress_between(progress, start, start + (1 - _TRAINING_SHARE) / 2)
            )
            own = own.unscored_where(np.array([bool(scan.flaw) for scan in side.scans]))
            units = {level: side.units[level] for level in self.data.levels}
            tables += [table.assign(role=role) for table in score_tables(self.method, own, units)]
        return pd.concat(tables, ignore_index=True)

    def _test_metrics(self, decided: pd.DataFrame) -> dict[str, float]:
        """This fold's own figures, for TensorBoard."""
        values = {
            f"test/{level}_{metric}": judged.test.by_fit[metric, None].item()
            for level, judged in results_by_level(decided, self.disease).items()
            for metric in OVERALL
        }
        return {name: value for name, value in values.items() if not np.isnan(value)}

    def _worst_mistakes(self, decided: pd.DataFrame) -> list[Mistake]:
        mistakes = []
        for row in worst_mistakes(decided).to_dict("records"):
            scan = self.data.scans[row["unit"]]
            if not scan.stored.has_burnt_in_text:
                decision = row["unit"], row["p_predicted"], row["score"]
                mistakes.append(Mistake(*decision, scan.source, self.method.outlines(scan)))
        return mistakes


def _with_unknown_scales_checked(side: LabelledScans, train: LabelledScans) -> LabelledScans:
    """A scanner or pixel type that training lacks borrows another's range, which may not fit."""
    if {scan.scale for scan in side.scans} <= {scan.scale for scan in train.scans}:
        return side
    typical = ScanProfile.of_intensities(train.scans)
    return replace(side, scans=with_intensity_flaws(side.scans, typical))
