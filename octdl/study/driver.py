"""label table -> scans -> store -> split -> method.fit -> scores -> metrics -> report."""

import re
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from octdl.data.labels.source import Source, Table
from octdl.errors import FitError, InputError, listing
from octdl.progress import say
from octdl.search_path import ConfigDir, searching
from octdl.study.config.components import targets_in
from octdl.study.config.compose import composed, config_files
from octdl.study.config.job import Job, job_from, make_jobs
from octdl.study.config.overrides import Overrides, as_overrides
from octdl.study.results.study import Study
from octdl.study.running import launching
from octdl.study.running.planning import PlannedFits, plan
from octdl.study.running.worker import Failure, Worker, failure_of
from octdl.study.storage.fits import Fit
from octdl.study.storage.folder import StudyFolder
from octdl.study.storage.stamp import Stamp


def train(
    data: Table,
    out: str | PathLike[str],
    overrides: Overrides = (),
    *,
    multirun: bool = False,
    config_dir: ConfigDir = None,
    pattern: str | None = None,
    labels: Table | None = None,
    leak_check: bool = False,
    earlier: str | PathLike[str] | None = None,
    repeat: bool = False,
) -> Study:
    """Run the fits that the study `out` lacks, and return its results.

    `data` is a label table as a path or a DataFrame, a folder with `labels.csv`, or a folder that
    `pattern` describes, perhaps with a table of `labels`. `overrides` are settings, such as
    `{"method": "resnet"}` or `["method=resnet"]`. With `multirun`, a list of values is swept.

    `leak_check` repeats each method with a split by B-scan. `earlier` is a study whose folds and
    cache to keep, and `repeat` runs its fits again. A mistake raises `InputError`. Fits that crash
    raise `FitError`, once the others are done and reported.
    """
    study, before = StudyFolder(Path(out)), StudyFolder(Path(earlier)) if earlier else None
    with searching(config_dir):
        placement, words = launching.split_off_placement(as_overrides(overrides, multirun=multirun))
        source = Source.of(data, pattern, labels)
        stamp = Stamp(study, source, words, [multirun, leak_check, str(earlier)])
        if not repeat and stamp.is_current():
            say("0 fits to run: they are finished, and the report is current.")
            return Study(out)
        jobs = _recorded_jobs(before, words) if repeat else make_jobs(words, multirun=multirun)
        if leak_check:
            jobs += [job.split_by_bscan() for job in jobs]
        planned = plan(jobs, source, study, before, elsewhere=bool(placement.launcher))
        failures = _run_missing(planned, study, placement)
    if not failures or any(study.fits.is_finished(fit) for fit, _ in planned.fits):
        is_asked = any(word.startswith("report_level=") for word in words)
        Study(out).report(level=jobs[0].settings.report_level if is_asked else None)
    _raise(failures, len(planned.fits))
    if not repeat:
        stamp.write(fit for fit, _ in planned.fits)
    return Study(out)


def _recorded_jobs(earlier: StudyFolder | None, overrides: Sequence[str]) -> list[Job]:
    if not earlier or overrides:
        raise InputError("--repeat takes its settings from the study in --from, and no others.")
    earlier.description()
    configs = []
    for fit in earlier.fits.finished():
        config = earlier.fits.record(fit)["config"]
        configs.append(config | {"fold": None if config["fold"] is None else fit.fold})
    if not configs:
        raise InputError(f"{earlier.path} has no finished fit to repeat.")
    # A study may come from anybody, so it cannot name code that this machine's files do not.
    texts = " ".join(file.read_text("utf-8", "replace") for file in config_files())
    known = set(re.findall(r"_target_:\W+([\w.]+)", texts))
    if unknown := sorted(set(targets_in(configs)) - known):
        raise InputError(
            f"{earlier.path} used {unknown[0]}, which no configuration file here names. Add "
            "--config-dir, or give the settings again in place of --repeat."
        )
    distinct, logger = {str(config): config for config in configs}, composed([])["logger"]
    return [job_from(config | {"logger": logger}) for config in distinct.values()]


def _run_missing(
    planned: PlannedFits, study: StudyFolder, placement: launching.Placement
) -> list[tuple[Fit, Failure]]:
    missing = [task for task in planned.fits if not study.fits.is_finished(task[0])]
    names = ", ".join(dict.fromkeys(fit.name for fit, _ in planned.fits))
    say(f"{names}: {len(missing)} of {len(planned.fits)} fits to run.")
    for fit, _ in missing:
        study.fits.failure_file(fit).unlink(missing_ok=True)
    if missing and not placement.launcher:
        for job in {job.name: job for _, job in missing}.values():
            say(_hardware_in_words(job))
    worker = Worker(study, planned.loaded)
    if placement.launcher and missing:
        launching.run_by_launcher(study, missing, placement.launcher)
    elif missing:
        gpus = launching.visible_gpus(missing)
        if (processes := min(placement.processes or len(gpus), len(missing))) > 1:
            launching.run_side_by_side(study, missing, processes, gpus)
        else:
            worker.run(missing)
    unfinished = (fit for fit, _ in missing if not study.fits.is_finished(fit))
    return [
        (x, worker.failures.get(study.fits.folder_of(x)) or failure_of(study, x))
        for x in unfinished
    ]


def _hardware_in_words(job: Job) -> str:
    used = job.method.hardware()
    text = f"{job.name} trains on {used['device']}, in {used['precision']} precision."
    return f"{text} {used.get('reason', '')}".strip()


def _raise(failures: list[tuple[Fit, Failure]], total: int) -> None:
    fits_by_cause = defaultdict(list)
    for fit, failure in failures:
        fits_by_cause[failure.message].append(str(fit))
    causes = "\n".join(f"{cause} In:{listing(fits)}" for cause, fits in fits_by_cause.items())
    if any(not failure.is_mistake for _, failure in failures):
        raise FitError(
            f"{len(failures)} of {total} fits failed. The same command tries them again, and "
            f"their failed.json under fits/ has the traceback.\n{causes}"
        )
    if failures:
        raise InputError(causes)
