"""Running one fit: train, score, and leave a whole folder."""

import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from pytorch_lightning.loggers import Logger, TensorBoardLogger

from octdl.data.datamodule import FoldDataModule
from octdl.data.scans.bscan import LabelledScans
from octdl.data.splits.sides import sides_of_fold
from octdl.evaluation.decisions import decisions, results_by_level, worst_mistakes
from octdl.evaluation.metrics import OVERALL
from octdl.evaluation.thresholds import thresholded_class
from octdl.files import write_csv
from octdl.methods.base import FitContext, Method
from octdl.progress import ProgressCallback, progress_between
from octdl.report.content import Explanation, Histograms, Mistake, histograms_of
from octdl.study.config.components import build
from octdl.study.config.job import Job, job_from
from octdl.study.results.runs import labelled, score_tables
from octdl.study.storage.fits import Fit
from octdl.study.storage.folder import StudyFolder

_RECORDED_PACKAGES = ("octdl", "torch", "timm", "pytorch-lightning", "numpy", "scikit-learn")
_TRAINING_SHARE = 0.9  # of a fit's progress; the rest is scoring


@contextmanager
def fresh_job(job: Job, fit: Fit) -> Iterator[Job]:
    """Yield the job with a new method object, and with torch seeded for the fit."""
    with torch.random.fork_rng([]):
        torch.manual_seed(_seed_of(fit))
        yield job_from(job.config)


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
        """Run a fit that is locked and claimed, going on from its checkpoint if it has one."""
        folder, started = self.study.fits.folder_of(fit), time.monotonic()
        loggers = build(self.job.settings, "logger", folder)
        try:
            scores, histograms = self._train_and_score(fit, loggers, progress)
            patients = self.data.units["patient"]
            table = labelled(scores, fit, self.data.labels, patients)
            decided = decisions(table, self.disease, fit.shrinks_threshold)
            for logger in loggers:
                _log_results(logger, fit, self._test_metrics(decided))
        finally:
            for logger in loggers:
                logger.finalize("success")
        self.method.save(folder)
        self.study.fits.save_scores(fit, scores)
        explanation = Explanation(
            self.method.learning_curves(),
            self.method.selected_features(),
            self._worst_mistakes(decided),
            histograms,
        )
        self.study.fits.save_explanation(fit, explanation)
        is_first = not any(
            x.protocol == fit.protocol for x in self.study.fits.finished_claims(fit.name)
        )
        if is_first or not self.study.fits.medians_file(fit).exists():
            self._save_features(fit)
        details = {
            "config": self.job.config | {"logger": None},  # which may hold a key or a password
            "summary": self.method.summary,
            "citation": self.method.citation,
            "is_calibrated": self.method.is_calibrated,
            "remarks": self.method.remarks(),
            **self.method.hardware(),
            "seconds": round(time.monotonic() - started, 1),
            "versions": {package: version(package) for package in _RECORDED_PACKAGES},
        }
        self.study.fits.mark_finished(fit, details)

    def _save_features(self, fit: Fit) -> None:
        scans = self.job.settings.data.used_frames(self.scans)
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
        self, fit: Fit, loggers: list[Logger], progress: ProgressCallback
    ) -> tuple[pd.DataFrame, Histograms]:
        settings, fits = self.job.settings, self.study.fits
        used, splits = (
            settings.data.used_frames(self.scans),
            self.study.splits(fit.protocol, fit.seed),
        )
        train, val, test = sides_of_fold(self.data, used, splits, fit.fold, settings.split)
        data = FoldDataModule(
            train,
            val,
            self.classes,
            positive=thresholded_class(self.disease, len(self.classes)),
            seed=_seed_of(fit),
            num_workers=settings.data.workers,
            augment=build(settings, "augment"),
        )
        context = FitContext(
            fits.folder_of(fit),
            progress_between(progress, 0, _TRAINING_SHARE),
            loggers,
            fits.checkpoint_file(fit),
            partial(build, settings),
            repr([settings.augment, fit.settings.get("training_code")]),
        )
        self.method.fit(data, context)
        tables, parts = [], {}
        for role, side, score, start in (
            ("val", val, self.method.score_validation, _TRAINING_SHARE),
            ("test", test, self.method.score, (1 + _TRAINING_SHARE) / 2),
        ):
            if not side.scans:
                continue
            share = progress_between(progress, start, start + (1 - _TRAINING_SHARE) / 2)
            scores = score(side.scans, share).without_flawed(side.scans)
            units = {level: side.units[level] for level in self.data.levels}
            tables += [
                table.assign(role=role) for table in score_tables(self.method, scores, units)
            ]
            if role == "test":
                parts = self.method.partial_scores(scores)
        histograms = histograms_of(parts, test.labels, len(self.classes))
        return pd.concat(tables, ignore_index=True), histograms

    def _test_metrics(self, decided: pd.DataFrame) -> dict[str, float]:
        """Compute this fold's figures, for the loggers."""
        values = {
            f"test/{level}_{metric}": result.test.by_fit[metric, None].item()
            for level, result in results_by_level(decided, self.disease).items()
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


def _log_results(logger: Logger, fit: Fit, metrics: dict[str, float]) -> None:
    settings = fit.settings | {"protocol": fit.protocol, "seed": fit.seed}
    if isinstance(logger, TensorBoardLogger):  # which shows the figures beside the settings
        logger.experiment.add_text("settings", textwrap.indent(yaml.dump(settings), "    "))
        logger.log_hyperparams(settings, metrics)
    else:
        logger.log_hyperparams(settings)
        logger.log_metrics(metrics)
