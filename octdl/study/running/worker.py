"""Running a list of fits. Any number of workers may share one, since each fit has a lock.

python -m octdl.study.running.worker STUDY TASKS_FILE
"""

import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from filelock import Timeout

from octdl.data.labels.disease import class_numbers
from octdl.data.scans.bscan import LabelledScans
from octdl.data.scans.loading import ScanSet
from octdl.errors import InputError, first_line
from octdl.files import read_json, write_json
from octdl.memory import tune_allocator
from octdl.progress import ProgressCallback, progress_bar, say
from octdl.study.config.job import Job, job_from
from octdl.study.storage.consistency import check_name
from octdl.study.storage.fits import Fit
from octdl.study.storage.folder import StudyFolder


class Failure(NamedTuple):
    message: str
    is_mistake: bool
    """Whether the cause is in the data or the settings, as opposed to a crash."""


def write_tasks(file: Path, tasks: Sequence[tuple[Fit, Job]]) -> None:
    write_json(
        file, [{"fit": asdict(fit), "config": job.config} for fit, job in tasks], indent=None
    )


def run_listed(study: str, file: str, index: int | None = None) -> None:
    """Run one task of the file, or all, in a process that octdl has started."""
    tune_allocator()
    tasks = read_json(Path(file))
    chosen = tasks if index is None else [tasks[index]]
    Worker(StudyFolder(Path(study))).run([(Fit(**x["fit"]), job_from(x["config"])) for x in chosen])


def failure_of(study: StudyFolder, fit: Fit) -> Failure:
    """Read why a fit did not finish."""
    if not (file := study.fits.failure_file(fit)).exists():
        return Failure("Its process was killed or cancelled.", is_mistake=False)
    saved = read_json(file)
    return Failure(saved["message"], saved["is_mistake"])


class Worker:
    def __init__(self, study: StudyFolder, loaded: dict[str, ScanSet] | None = None) -> None:
        self._study, self._loaded = study, loaded or {}
        self._data: dict[str, LabelledScans] = {}
        self._last_job: Job | None = None
        self.failures: dict[Path, Failure] = {}
        """The failures by the fit's folder, since a full disk has no room for `failed.json`."""

    def run(self, tasks: Sequence[tuple[Fit, Job]]) -> None:
        """Run the fits that nobody is running. Then wait for the rest, and finish any that died."""
        done, busy = 0, []
        with progress_bar() as progress:

            def attempt(fit: Fit, job: Job, timeout_s: float) -> None:
                nonlocal done
                with self._study.fits.lock(fit).acquire(timeout_s):
                    self._run(
                        fit,
                        job,
                        lambda x, doing: progress((done + x) / len(tasks), f"{fit}, {doing}"),
                    )
                done += 1

            for task in tasks:
                try:
                    attempt(*task, timeout_s=0)
                except Timeout:
                    busy.append(task)
            for task in busy:
                progress(done / len(tasks), f"Waiting for {task[0]} in another process")
                attempt(*task, timeout_s=-1)

    def _run(self, fit: Fit, job: Job, progress: ProgressCallback) -> None:
        study = self._study
        if study.fits.is_finished(fit) or study.fits.failure_file(fit).exists():
            return
        try:
            self._fit(fit, job, progress)
        except Exception as error:
            is_mistake = isinstance(error, InputError)
            # torch answers a full disk with an error of its own, which hides the cause.
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            message = str(error) if is_mistake else f"{type(cause).__name__}: {first_line(cause)}."
            self.failures[study.fits.folder_of(fit)] = failure = Failure(message, is_mistake)
            with suppress(OSError):
                trace = traceback.format_exc().splitlines()
                write_json(study.fits.failure_file(fit), failure._asdict() | {"traceback": trace})
            if not is_mistake:
                say(f"{fit} failed. {message}")

    def _fit(self, fit: Fit, job: Job, progress: ProgressCallback) -> None:
        from octdl.study.running.fitting import Fitter, fresh_job  # which need torch

        study = self._study
        with study.lock():
            description = study.description()
            if description["data_digest"] != fit.data_digest or job.identity != fit.settings:
                raise InputError(
                    "The data, the code or the starting weights have changed since it was queued."
                )
            study.fits.claim(fit)
            try:
                check_name(job, fit, study.fits.claims(fit.name))
            except InputError:
                study.fits.unclaim(fit)
                raise
        if (key := job.surface_key) not in self._loaded:
            self._loaded[key] = study.loaded(job.settings.data.surface.model_dump())
        scans, classes = self._loaded[key].scans, description["classes"]
        if key not in self._data:
            self._data[key] = self._loaded[key].labelled(classes)
        with fresh_job(job, fit) as job:
            if self._last_job and self._last_job.shared_config == job.shared_config:
                job.method.shared |= self._last_job.method.shared
            self._last_job, disease = job, class_numbers(classes, description["positive"])
            Fitter(study, job, scans, self._data[key], classes, disease).run(fit, progress)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the command that started it has the last word
    run_listed(sys.argv[1], sys.argv[2])
