"""Running one fit: train, score, and leave a whole folder."""

import shutil
import textwrap
import time
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import yaml
from filelock import FileLock
from pytorch_lightning.loggers import TensorBoardLogger

from octdl.data.datamodule import FoldDataModule
from octdl.data.scans import LabelledScans
from octdl.evaluation.judgement import decisions, judged_by_level, worst_mistakes
from octdl.evaluation.metrics import OVERALL
from octdl.files import write_csv
from octdl.methods.base import Method, Monitor
from octdl.methods.scorer import Scores
from octdl.progress import Report
from octdl.report.content import Explanation, Mistake
from octdl.study.folder import Fit, StudyFolder
from octdl.study.runs import labelled, score_tables

_RECORDED_PACKAGES = ("octdl", "torch", "timm", "pytorch-lightning", "numpy", "scikit-learn")
_TRAINING_SHARE = 0.9  # of a fit's progress; the rest is scoring


@dataclass(frozen=True)
class Fitter:
    """What the fits of one command share."""

    study: StudyFolder
    method: Method[Any]
    data: LabelledScans
    classes: list[str]
    positive: int
    workers: int

    def run(self, fit: Fit, roles: np.ndarray, report: Report) -> None:
        """Run `fit` unless another process just has. `roles` gives each B-scan's side."""
        folder = self.study.folder_of(fit)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if self.study.is_finished(fit):
                return
            shutil.rmtree(folder, ignore_errors=True)
            started = time.monotonic()
            logger = TensorBoardLogger(folder, name="", version="", default_hp_metric=False)
            try:
                settings = fit.settings | {"protocol": fit.protocol, "seed": fit.seed}
                logger.experiment.add_text("settings", textwrap.indent(yaml.dump(settings), "    "))
                scores = self._train_and_score(fit, roles, logger, report)
                patients = self.data.units["patient"]
                decided = decisions(
                    labelled(scores, fit, self.data.labels, patients), self.positive
                )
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
            details = {
                "summary": self.method.summary,
                "citation": self.method.citation,
                "remarks": self.method.remarks(),
                "seconds": round(time.monotonic() - started, 1),
                "versions": {package: version(package) for package in _RECORDED_PACKAGES},
            }
            self.study.mark_finished(fit, details)

    def save_features(self, fit: Fit, scans: pd.DataFrame, name: str) -> None:
        """Write the features that the finished `fit` gives these rows of the scan table."""
        self.method.load(self.study.folder_of(fit))
        bscans = [self.data.scans[row] for row in scans.index]
        features = self.method.feature_table(bscans)
        if features is not None:
            described = scans.drop(columns=["position", "split", "scanner"]).reset_index(drop=True)
            write_csv(self.study.features_file(name), pd.concat([described, features], axis=1))
            sites = described[[not bscan.is_blank for bscan in bscans]]
            medians = features.groupby([sites["patient"], sites["label"]]).median()
            write_csv(self.study.medians_file(fit), medians.copy().reset_index())

    def _train_and_score(
        self, fit: Fit, roles: np.ndarray, logger: TensorBoardLogger, report: Report
    ) -> pd.DataFrame:
        train, val, test = (
            self.data.take(np.flatnonzero(roles == role)) for role in ("train", "val", "test")
        )
        seed = int(np.random.SeedSequence([fit.seed, fit.fold]).generate_state(1)[0])
        self.method.fit(
            FoldDataModule(
                train, val, self.classes, positive=self.positive, seed=seed, workers=self.workers
            ),
            Monitor(logger, lambda done, doing: report(_TRAINING_SHARE * done, doing)),
        )
        scores = self.method.score(
            [*val.scans, *test.scans],
            lambda done, doing: report(_TRAINING_SHARE + (1 - _TRAINING_SHARE) * done, doing),
        )
        cut, tables = len(val.scans), []
        for role, side, rows in (("val", val, slice(cut)), ("test", test, slice(cut, None))):
            own = Scores(*(values[rows] for values in scores))
            units = {level: side.units[level] for level in self.data.levels if side.scans}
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
