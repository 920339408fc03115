"""Running one fit: train, score, and leave a whole folder."""

import shutil
import textwrap
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from filelock import FileLock
from pytorch_lightning.loggers import TensorBoardLogger

from octdl.data.datamodule import FoldDataModule
from octdl.data.scans import LabelledScans
from octdl.evaluation.aggregation import has_one_label
from octdl.evaluation.tables import decisions, metric_table
from octdl.files import write_csv
from octdl.methods.base import Method, Monitor, Scores
from octdl.progress import Report
from octdl.study.folder import Fit, StudyFolder

_RECORDED_PACKAGES = ("octdl", "torch", "timm", "pytorch-lightning", "numpy")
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
                logger.log_hyperparams(settings, self._test_metrics(fit, scores))
            finally:
                logger.finalize("finished")
            self.method.save(folder)
            self.study.save_scores(fit, scores)
            details = {
                "remarks": self.method.remarks(),
                "seconds": round(time.monotonic() - started, 1),
                "versions": {package: version(package) for package in _RECORDED_PACKAGES},
            }
            self.study.mark_finished(fit, details)

    def save_features(self, fit: Fit, scans: pd.DataFrame, file: Path) -> None:
        """Write the features that the finished `fit` gives these rows of the scan table."""
        self.method.load(self.study.folder_of(fit))
        features = self.method.feature_table([self.data.scans[row] for row in scans.index])
        if features is not None:
            described = scans.drop(columns=["position", "split"]).reset_index(drop=True)
            write_csv(file, pd.concat([described, features], axis=1))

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
        levels = [
            k for k, units in self.data.units.items() if has_one_label(units, self.data.labels)
        ]
        tables = []
        cut = len(val.scans)
        for role, side, rows in (("val", val, slice(cut)), ("test", test, slice(cut, None))):
            of_side = Scores(*(probabilities[rows] for probabilities in scores))
            for level in levels if side.scans else ():
                units = side.units[level]
                pooled = (
                    of_side
                    if level == "bscan"
                    else self.method.score_units(side.scans, of_side, level, units)
                )
                columns = {f"p{c}": column for c, column in enumerate(pooled.augmented.T)}
                columns |= {f"plain{c}": column for c, column in enumerate(pooled.plain.T)}
                names = {"role": role, "level": level, "unit": np.unique(units)}
                tables.append(pd.DataFrame(names | columns))
        return pd.concat(tables, ignore_index=True)

    def _test_metrics(self, fit: Fit, scores: pd.DataFrame) -> dict[str, float]:
        """This fold's own figures, for TensorBoard."""
        units = scores["unit"].to_numpy()
        labelled = scores.assign(
            seed=fit.seed,
            fold=fit.fold,
            label=self.data.labels[units],
            patient=self.data.units["patient"][units],
        )
        table = metric_table(decisions(labelled, self.positive))
        overall = table[table["class"].isna()].dropna(subset="value")
        return dict(
            zip("test/" + overall["level"] + "_" + overall["metric"], overall["value"], strict=True)
        )
