"""A study's `fits` folder: each fit's files, and whether it is planned, running or finished.

A fit is finished once its `fit.json` exists, which is written last. Each file that is read back has
a checksum beside it.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from octdl.checksums import checksum_file, fails_checksum, verified, write_checksum
from octdl.errors import DamagedFileError
from octdl.files import (
    read_cached_json,
    read_csv,
    read_json,
    remove_drafts,
    safe_name,
    write_csv,
    write_json,
)
from octdl.report.content import Explanation
from octdl.study.storage import migrations

_RECORD, _SCORES, _EXPLANATION = "fit.json", "scores.csv", "explanation.json"
_CLAIM, _PLAN = "started.json", "planned.json"
_WITHOUT_CHECKSUM = (".", "events.", "hparams.", "plan.", "last.ckpt", "failed.", _CLAIM, _RECORD)


@dataclass(frozen=True, kw_only=True)
class Fit:
    """One method trained on one fold."""

    name: str
    protocol: str
    seed: int
    fold: int
    scheme: str
    settings: dict[str, Any]
    data_digest: str

    @property
    def shrinks_threshold(self) -> bool:
        return self.settings.get("method.shrink_threshold", True)

    def __str__(self) -> str:
        return f"{self.name}, {self.protocol}, seed {self.seed}, fold {self.fold}"


class Fits:
    def __init__(self, path: Path) -> None:
        self.path = path

    def run_folder(self, protocol: str, seed: int) -> Path:
        return self.path / protocol / f"seed{seed}"

    def folder_of(self, fit: Fit) -> Path:
        run = self.run_folder(fit.protocol, fit.seed)
        return run / safe_name(fit.name) / f"fold{fit.fold}"

    def medians_file(self, fit: Fit) -> Path:
        return self.path / fit.protocol / "medians" / f"{safe_name(fit.name)}.csv"

    def medians(self, fit: Fit) -> pd.DataFrame | None:
        file = self.medians_file(fit)
        return read_csv(verified(file), ("patient", "label")) if file.exists() else None

    def save_medians(self, fit: Fit, medians: pd.DataFrame) -> None:
        checksum_file(file := self.medians_file(fit)).unlink(missing_ok=True)
        write_csv(file, medians)

    def scores(self, fit: Fit, scans: pd.DataFrame, split: pd.DataFrame) -> pd.DataFrame:
        """Read a fit's scores. `split` has the rows of the splits for its fold."""
        scores = read_csv(file := verified(self.folder_of(fit) / _SCORES), ("role", "level"))
        if checksum_file(file).exists() or migrations.are_whole_scores(file, scores, scans, split):
            return scores
        raise DamagedFileError(
            f"{file} is cut short. Restore it, or delete its folder and repeat the train command."
        )

    def save_scores(self, fit: Fit, scores: pd.DataFrame) -> None:
        write_csv(self.folder_of(fit) / _SCORES, scores)

    def explanation(self, fit: Fit) -> Explanation:
        if not (file := self.folder_of(fit) / _EXPLANATION).exists():
            return Explanation([], [], [])
        return Explanation.from_json(read_json(verified(file)))

    def save_explanation(self, fit: Fit, explanation: Explanation) -> None:
        write_json(self.folder_of(fit) / _EXPLANATION, explanation._asdict(), indent=None)

    def record(self, fit: Fit) -> dict[str, Any]:
        """The content of `fit.json`."""
        return read_json(self.folder_of(fit) / _RECORD)

    def readable_records(self) -> Iterator[dict[str, Any]]:
        return filter(None, map(read_cached_json, self._record_files()))

    def is_finished(self, fit: Fit) -> bool:
        return (self.folder_of(fit) / _RECORD).exists()

    def mark_finished(self, fit: Fit, details: Mapping[str, Any]) -> None:
        folder = self.folder_of(fit)
        for file in self._files_of(fit):
            if file.parent == folder or not checksum_file(file).exists():
                write_checksum(file)
        write_json(folder / _RECORD, {"fit": asdict(fit), **details})
        for file in (self.checkpoint_file(fit), folder / _CLAIM):
            file.unlink(missing_ok=True)

    def check_whole(self, fit: Fit) -> None:
        for file in self._files_of(fit):
            verified(file)

    def reopen_if_damaged(self, fit: Fit) -> Path | None:
        """Make a finished fit unfinished if one of its files is damaged, and return that file."""
        record, scores = (self.folder_of(fit) / name for name in (_RECORD, _SCORES))
        if not record.exists():
            return None
        damaged = [file for file in self._files_of(fit) if fails_checksum(file)]
        if not read_cached_json(record):
            damaged.append(record)
        if not scores.exists():
            damaged.append(scores)
        for file in (record, *damaged) if damaged else ():
            file.unlink(missing_ok=True)
            checksum_file(file).unlink(missing_ok=True)
        return damaged[0] if damaged else None

    def finished(self) -> list[Fit]:
        fits = [Fit(**read_json(file)["fit"]) for file in self._record_files()]
        return sorted(fits, key=lambda fit: (fit.protocol, fit.name, fit.seed, fit.fold))

    def exist(self) -> bool:
        """Whether any fit is finished, or running now."""
        return any(self._record_files()) or any(self._running("*"))

    def exist_for(self, protocol: str, seed: int) -> bool:
        return any(self.run_folder(protocol, seed).glob(f"*/*/{_RECORD}"))

    def claims(self, name: str) -> list[Fit]:
        """List the fits that use this name: the running ones, and a finished one per seed."""
        return [*self.finished_claims(name), *self._running(safe_name(name))]

    def finished_claims(self, name: str) -> list[Fit]:
        runs = self.path.glob(f"*/*/{safe_name(name)}")
        records = (filter(None, map(read_cached_json, run.glob(f"*/{_RECORD}"))) for run in runs)
        return [Fit(**record["fit"]) for of_run in records for record in islice(of_run, 1)]

    def lock(self, fit: Fit) -> FileLock:
        """Return the lock that is held while the fit runs."""
        self.folder_of(fit).parent.mkdir(parents=True, exist_ok=True)
        return _lock_of(self.folder_of(fit))

    def claim(self, fit: Fit) -> None:
        """Keep what an earlier attempt at this very fit left, and nothing else."""
        folder = self.folder_of(fit)
        if read_cached_json(folder / _CLAIM) != asdict(fit):
            self.unclaim(fit)
            write_json(folder / _CLAIM, asdict(fit))
        remove_drafts(folder)

    def unclaim(self, fit: Fit) -> None:
        shutil.rmtree(self.folder_of(fit), ignore_errors=True)

    def checkpoint_file(self, fit: Fit) -> Path:
        return self.folder_of(fit) / "last.ckpt"

    def failure_file(self, fit: Fit) -> Path:
        return self.folder_of(fit) / "failed.json"

    def mark_planned(self, fit: Fit) -> None:
        """Record that this seed was asked for, so the method is incomplete without it."""
        if not read_cached_json(file := self.folder_of(fit).with_name(_PLAN)):
            write_json(file, {"protocol": fit.protocol, "name": fit.name, "seed": fit.seed})

    def planned_seeds(self, fits: Iterable[Fit]) -> dict[tuple[str, str], set[int]]:
        """Collect the seeds of `fits` and all that were asked for, by protocol and name."""
        seeds = defaultdict(set)
        for plan in (*map(vars, fits), *map(read_json, self.path.glob(f"*/*/*/{_PLAN}"))):
            seeds[plan["protocol"], plan["name"]].add(plan["seed"])
        return seeds

    def _record_files(self) -> Iterator[Path]:
        return self.path.glob(f"*/*/*/*/{_RECORD}")

    def _files_of(self, fit: Fit) -> list[Path]:
        """List the files that are read back: the fit's, and any it shares with other folds."""
        folder = self.folder_of(fit)
        files = *folder.iterdir(), *folder.parent.glob("*.safetensors"), self.medians_file(fit)
        return [x for x in files if x.is_file() and not x.name.startswith(_WITHOUT_CHECKSUM)]

    def _running(self, folder_name: str) -> Iterator[Fit]:
        for file in self.path.glob(f"*/*/{folder_name}/*/{_CLAIM}"):
            try:
                _lock_of(file.parent).acquire(timeout=0).lock.release()
            except Timeout:
                with suppress(FileNotFoundError):  # it has just finished
                    yield Fit(**read_json(file))


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_name(f".{folder.name}.lock"))
