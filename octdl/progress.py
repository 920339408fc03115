"""Messages and progress, on standard error."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import cache
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

ProgressCallback = Callable[[float, str], None]
"""Takes the share of the work that is done, and what is being done now."""

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_LOG_INTERVAL_S = 20
_FRAMES_FOR_PROCESSES = 2000
_MAX_WORKERS = 16  # each may hold a whole volume

_console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    _console.print(message, soft_wrap=True)


@contextmanager
def progress_bar() -> Iterator[ProgressCallback]:
    """Show progress and time left: as a bar on a terminal, and as occasional lines in a log."""
    started = logged = time.monotonic()
    history = deque([(started, 0.0)])
    live = _console.is_terminal or _console.is_jupyter
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[left]}"),
        console=_console,
        transient=True,
        disable=not live,
        refresh_per_second=2,
    )
    task = bar.add_task("", total=1, left="")

    def progress(done: float, doing: str) -> None:
        nonlocal logged
        now = time.monotonic()
        # The pace is that of the later half of the time, so that a slow start is soon forgotten.
        while len(history) > 1 and history[1][0] < (started + now) / 2:
            history.popleft()
        (then, done_then), left = history[0], ""
        if done > done_then:
            seconds = (now - then) * (1 - done) / (done - done_then)
            left = f"{timedelta(seconds=round(seconds))} left"
        if now - history[-1][0] >= 1:
            history.append((now, done))
        bar.update(task, completed=done, description=doing, left=left)
        if not live and now - logged >= _LOG_INTERVAL_S:
            logged = now
            say(f"{doing}  {done:.0%}  {left}")

    with bar:
        yield progress


def progress_between(progress: ProgressCallback, start: float, stop: float) -> ProgressCallback:
    """For a part of the work, which takes it from the share `start` to `stop`."""
    return lambda done, doing: progress(start + done * (stop - start), doing)


def in_parallel(
    work: Callable[[_Item], _Result],
    items: Sequence[_Item],
    doing: str = "",
    *,
    frames: int = 0,
) -> list[_Result]:
    """Map `work` over `items` on all cores, showing progress if `doing` names the work.

    Threads suit decoders, hashing and SciPy's filters, which release the interpreter lock.
    Work on single `frames` holds it much of the time, so for many of them it takes processes.
    """
    results, processes = [], frames >= _FRAMES_FOR_PROCESSES
    with progress_bar() if doing else nullcontext(lambda *_: None) as progress:
        for result in (_by_processes if processes else _by_threads)(work, items):
            results.append(result)
            progress(len(results) / len(items), doing)
    return results


@cache
def core_count() -> int:
    """Those that this process may use, which in a container or a Slurm job is not all."""
    return cpu_count()


def _by_threads(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
    pool = ThreadPoolExecutor(min(core_count(), _MAX_WORKERS))
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


def _by_processes(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
    """Unlike multiprocessing's, joblib's processes do not run the user's script again."""
    with parallel_config("loky", idle_worker_timeout=1):
        parallel = Parallel(min(core_count(), _MAX_WORKERS), return_as="generator")
        yield from parallel(map(delayed(work), items))
