"""Running one fit: train, score, and leave a whole folder."""

import textwrap
import time
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import yaml
from pytorch_lightning.loggers import TensorBoardLogger

from octdl.data.datamodule import FoldDataModule
from octdl.data.scans import LabelledScans
from octdl.data.splits import groups_of
from octdl.evaluation.judgement import decisions, judged_by_level, worst_mistakes
from octdl.evaluation.metrics import OVERALL
from octdl.files import write_csv
from octdl.methods.base import Method, Monitor
from octdl.progress import Report, within
from octdl.report.content import Explanation, Mistake
from octdl.study.folder import Fit, StudyFolder
from octdl.study.job import Job
from octdl.study.runs import labelled, score_tables

_RECORDED_PACKAGES = ("octdl", "torch", "timm", "pytorch-lightning", "numpy", "scikit-learn")
_TRAINING_SHARE = 0.9  # of a fit's progress; the rest is scoring


@dataclass(frozen=True)
class Fitter:
    study: StudyFolder
    job: Job
    method: Method[Any]
    scans: pd.DataFrame
    data: LabelledScans
    classes: list[str]
    positive: int

    def run(self, fit: Fit, report: Report) -> None:
        """The fit must be locked and claimed. It goes on from its checkpoint if it has one."""
        folder, started = self.study.folder_of(fit), time.monotonic()
        logger = TensorBoardLogger(folder, name="", version="", default_hp_metric=False)
        try:
            settings = fit.settings | {"protocol": fit.protocol, "seed": fit.seed}
            logger.experiment.add_text("settings", textwrap.indent(yaml.dump(settings), "    "))
            scores = self._train_and_score(fit, logger, report)
            patients = self.data.units["patient"]
            decided = decisions(labelled(scores, fit, self.data.labels, patients), self.positive)
            logger.log_hyperparams(settings, self._test_metrics(decided))
        finally:
            logger.finalize("finished")
        self.method.save(folder)
        self.study.save_scores(fit, scores)
        explanation = Explanation(
            self.method.learning_curves(),
            self.method.selected_features(),
            self._worst_mistakes(decided),
        )
        self.study.save_explanation(fit, explanation)
        if not self.study.medians_file(fit).exists():
            self._save_features(fit)
        details = {
            "config": self.job.config,
            "summary": self.method.summary,
            "citation": self.method.citation,
            "is_calibrated": self.method.is_calibrated,
            "remarks": self.method.remarks(),
            "seconds": round(time.monotonic() - started, 1),
            "versions": {package: version(package) for package in _RECORDED_PACKAGES},
        }
        self.study.mark_finished(fit, details)

    def _roles(self, fit: Fit) -> np.ndarray:
        """Each B-scan's side, or NaN if this fold does not use it."""
        split, splits = self.job.settings.split, self.study.splits(fit.protocol, fit.seed)
        role_of = splits[splits["fold"] == fit.fold].set_index("group")["role"]
        roles = (
            groups_of(self.job.in_use(self.scans), split.by).map(role_of).reindex(self.scans.index)
        )
        return roles.where(split.may_judge(self.scans) | (roles == "train")).to_numpy()

    def _save_features(self, fit: Fit) -> None:
        scans = self.job.in_use(self.scans)
        bscans = [self.data.scans[row] for row in scans.index]
        if (features := self.method.feature_table(bscans)) is not None:
            described = scans.drop(columns=["position", "split", "scanner"]).reset_index(drop=True)
            file = self.study.features_file(fit.name + self.job.frames_suffix)
            write_csv(file, pd.concat([described, features], axis=1))
            sites = described[[not bscan.is_blank for bscan in bscans]]
            medians = features.groupby([sites["patient"], sites["label"]]).median()
            write_csv(self.study.medians_file(fit), medians.copy().reset_index())

    def _train_and_score(self, fit: Fit, logger: TensorBoardLogger, report: Report) -> pd.DataFrame:
        roles, workers = self._roles(fit), self.job.settings.data.workers
        train, val, test = (
            self.data.take(np.flatnonzero(roles == role)) for role in ("train", "val", "test")
        )
        seed = int(np.random.SeedSequence([fit.seed, fit.fold]).generate_state(1)[0])
        self.method.fit(
            FoldDataModule(
                train, val, self.classes, positive=self.positive, seed=seed, workers=workers
            ),
            Monitor(logger, within(report, 0, _TRAINING_SHARE), self.study.checkpoint_file(fit)),
        )
        tables = []
        for role, side, score, start in (
            ("val", val, self.method.score_validation, _TRAINING_SHARE),
            ("test", test, self.method.score, (1 + _TRAINING_SHARE) / 2),
        ):
            if not side.scans:
                continue
            own = score(side.scans, within(report, start, start + (1 - _TRAINING_SHARE) / 2))
            units = {level: side.units[level] for level in self.data.levels}
            tables += [table.assign(role=role) for table in score_tables(self.method, own, units)]
        return pd.concat(tables, ignore_index=True)

    def _test_metrics(self, decided: pd.DataFrame) -> dict[str, float]:
        """This fold's own figures, for TensorBoard."""
        values = {
            f"test/{level}_{metric}": judged.test.by_fit[metric, None].item()
            for level, judged in judged_by_level(decided, self.positive).items()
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
