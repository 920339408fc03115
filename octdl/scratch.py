"""Temporary folders that do not outlive the command, even if it is killed."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

_PREFIX = ".octdl-scratch-"
# Its input ends when the parent does. Worker processes may write for a moment longer.
_CLEANER = """\
import shutil, sys, time
sys.stdin.read()
for _ in range(30):
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    time.sleep(0.3)
"""


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new hidden folder in `parent`. It also removes those that killed commands left there.

    `TemporaryDirectory` is private to its user, and on Windows so is all that is moved out of it.
    """
    parent.mkdir(parents=True, exist_ok=True)
    for old_lock in parent.glob(f"{_PREFIX}*/lock"):
        with suppress(OSError):  # which includes the timeout, for a folder that is in use
            FileLock(old_lock).acquire(timeout=0).lock.release()
            shutil.rmtree(old_lock.parent)
    folder = parent / f"{_PREFIX}{uuid4().hex[:12]}"
    folder.mkdir()
    try:
        with FileLock(folder / "lock"):
            (folder / "files").mkdir()
            yield folder / "files"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_for_scans(parent: Path) -> Iterator[Path]:
    """A `scratch_folder` for patients' pixels. If this process is killed, another removes it."""
    with scratch_folder(parent) as folder:
        command = [sys.executable, "-I", "-S", "-c", _CLEANER, str(folder.parent)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as cleaner:
            try:
                yield folder
            finally:
                cleaner.kill()
