"""Where fits run: in this process, in several side by side, or through one of Hydra's launchers."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from octdl.errors import InputError, first_line
from octdl.files import read_json
from octdl.progress import core_count, say
from octdl.study.config.compose import hydra_launcher
from octdl.study.config.job import Job
from octdl.study.config.overrides import split_override
from octdl.study.running.worker import run_listed, write_tasks
from octdl.study.storage.fits import Fit
from octdl.study.storage.folder import StudyFolder

Tasks = Sequence[tuple[Fit, Job]]

_TASKS = "tasks.json"
_POLL_S = 5


class Placement(NamedTuple):
    """Where a command's fits run, which changes none of their settings."""

    launcher: list[str]
    """The overrides of Hydra's launcher. It is empty without one."""
    processes: int | None


def split_off_placement(overrides: Sequence[str]) -> tuple[Placement, list[str]]:
    """Separate `processes` and the launcher's overrides from all others."""
    launcher: list[str] = []
    others: list[str] = []
    processes = None
    for override in overrides:
        _, key, value = split_override(override)
        if key == "processes":
            if not re.fullmatch(r"[1-9]\d{0,2}", value):
                raise InputError(f"processes={value} is not a whole number from 1 to 999.")
            processes = int(value)
        elif override != "hydra/launcher=basic":
            (launcher if re.match(r"hydra[./]launcher", key) else others).append(override)
    if launcher:
        if not any(override.startswith("hydra/launcher=") for override in launcher):
            raise InputError(f"{launcher[0]} needs a launcher, such as hydra/launcher=slurm.")
        with hydra_launcher(launcher, Path(), print):  # so that a mistake shows before any work
            pass
    return Placement(launcher, processes), others


def visible_gpus(tasks: Tasks) -> list[str]:
    """Return the GPUs to share out: none if no fit can use one, or if a setting picks one."""
    trainers = [job.settings.trainer for _, job in tasks if job.method.uses_trainer]
    if not trainers or any(
        x["accelerator"] not in ("auto", "gpu", "cuda") or x["devices"] != 1 for x in trainers
    ):
        return []
    from octdl.training.hardware import gpu_problems  # which needs torch

    problems, named = gpu_problems(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = named.split(",") if named else map(str, range(len(problems)))
    return [name for name, problem in zip(names, problems, strict=False) if not problem]


def run_side_by_side(study: StudyFolder, tasks: Tasks, processes: int, gpus: list[str]) -> None:
    folder = _new_launch(study, tasks)
    command = [sys.executable, "-m", "octdl.study.running.worker", study.path, folder / _TASKS]
    shared = {"OMP_NUM_THREADS": str(max(core_count() // processes, 1))} | dict(os.environ)
    shared["TTY_COMPATIBLE"] = "0"  # lines of progress, since bars would overwrite each other
    workers = []
    try:
        for number in range(processes):
            card = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}
            workers.append(subprocess.Popen(command, env=shared | card))  # type: ignore[arg-type]
        for worker in workers:
            worker.wait()
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
        shutil.rmtree(folder, ignore_errors=True)


def run_by_launcher(study: StudyFolder, tasks: Tasks, overrides: Sequence[str]) -> None:
    """Submit one job for each fit that is not queued yet, and wait until all have ended."""
    on_slurm = any(x.startswith("hydra/launcher=") and "slurm" in x for x in overrides)
    wanted = {study.fits.folder_of(fit) for fit, _ in tasks}

    def queued() -> set[Path]:
        return wanted & _in_slurms_queue(study) if on_slurm else set()

    if earlier := queued():
        say(f"Fits in the queue already: {len(earlier)}. Ctrl-C leaves them there.")
    if new := [task for task in tasks if study.fits.folder_of(task[0]) not in earlier]:
        folder = _new_launch(study, new)
        work = partial(_run_job, str(study.path.resolve()), str(folder.resolve() / _TASKS))
        say(f"Submitting {len(new)} fits. Their logs go to {folder}.")
        with hydra_launcher(overrides, folder, work) as launcher:
            try:
                launcher.launch([[f"+task={index}"] for index in range(len(new))], 0)
            except Exception as error:  # also raised for the first job that dies, as others go on
                if not any(folder.rglob("*_submitted.pkl")):
                    raise InputError(f"No fit could be submitted: {first_line(error)}.") from error
    while queued():
        time.sleep(_POLL_S)
    for fit, _ in tasks:
        with study.fits.lock(fit):  # which a job that still runs holds
            pass


def _run_job(study: str, file: str, config: Any) -> None:
    run_listed(study, file, config.task)


def _new_launch(study: StudyFolder, tasks: Tasks) -> Path:
    """Write the tasks to a new folder, whose name the jobs will also have."""
    folder = study.launches / f"octdl-{uuid4().hex[:8]}"
    write_tasks(folder / _TASKS, tasks)
    return folder


def _in_slurms_queue(study: StudyFolder) -> set[Path]:
    """The folders of the fits that Slurm has waiting or running."""
    names = [folder.name for folder in study.launches.glob("octdl-*")]
    if not shutil.which("squeue"):
        raise InputError("This machine has no Slurm: squeue is not on the PATH.")
    if not names:
        return set()
    command = ["squeue", "--noheader", "--array", "--format=%j %K", f"--name={','.join(names)}"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"Slurm does not say which fits are queued: {done.stderr.strip()}")
    jobs = [line.split() for line in done.stdout.splitlines()]
    listed = {name: read_json(study.launches / name / _TASKS) for name in dict(jobs)}
    return {
        # A launch of one fit is no array.
        study.fits.folder_of(Fit(**listed[name][int(index) if index.isdigit() else 0]["fit"]))
        for name, index in jobs
    }
