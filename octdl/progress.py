"""Messages and progress, on standard error."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import cache

from joblib import Parallel, cpu_count, delayed, parallel_config
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

ProgressCallback = Callable[[float, str], None]
"""A callback that takes the share of the work done and a description of the current step."""


_LOG_INTERVAL_S = 20
_FRAMES_FOR_PROCESSES = 2000
_MAX_WORKERS = 16  # each worker may hold a whole volume in memory
_MAX_AHEAD = 6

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

    def progress(done: float, description: str) -> None:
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
        bar.update(task, completed=done, description=description, left=left)
        if not live and now - logged >= _LOG_INTERVAL_S:
            logged = now
            say(f"{description}  {done:.0%}  {left}")

    with bar:
        yield progress


def progress_between(progress: ProgressCallback, start: float, stop: float) -> ProgressCallback:
    """Return a callback for a subtask, which maps its progress onto `start` to `stop`."""
    return lambda done, description: progress(start + done * (stop - start), description)


def in_parallel[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], doing: str = "", *, frames: int = 0
) -> list[Result]:
    """Map `work` over `items` on all cores, showing progress if `doing` names the work.

    Threads suit decoders, hashing and SciPy's filters, which release the interpreter lock.
    Per-frame work holds the lock much of the time, so processes are used for many `frames`.
    """
    results, processes = [], frames >= _FRAMES_FOR_PROCESSES
    with progress_bar() if doing else nullcontext(lambda *_: None) as progress:
        for result in (_by_processes if processes else _by_threads)(work, items):
            results.append(result)
            progress(len(results) / len(items), doing)
    return results


def ahead[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map `work` in threads, which stay a few items ahead of whoever takes the results."""
    threads = min(core_count(), _MAX_AHEAD)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@cache
def core_count() -> int:
    """Count the cores that this process may use, which a container or Slurm job may limit."""
    return cpu_count()


def _by_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    pool = ThreadPoolExecutor(min(core_count(), _MAX_WORKERS))
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


def _by_processes[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Map in joblib's processes, which unlike multiprocessing's do not rerun the user's script."""
    with parallel_config("loky", idle_worker_timeout=1):
        parallel = Parallel(min(core_count(), _MAX_WORKERS), return_as="generator")
        yield from parallel(map(delayed(work), items))
