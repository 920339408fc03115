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
# The cleaner's input closes when its parent dies. It retries, as workers may still be writing.
_CLEANER = """\
import shutil, sys, time
sys.stdin.read()
for _ in range(30):
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    time.sleep(0.3)
"""


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a new hidden folder in `parent`, first removing any that killed commands left.

    `TemporaryDirectory` is private to its user, and on Windows so is all that is moved out of it.
    """
    parent.mkdir(parents=True, exist_ok=True)
    for old_lock in parent.glob(f"{_PREFIX}*/lock"):
        with suppress(OSError):  # a folder in use times out, which is an OSError too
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
    """Yield a `scratch_folder` for patients' pixels, removed even if this process is killed."""
    with scratch_folder(parent) as folder:
        command = [sys.executable, "-I", "-S", "-c", _CLEANER, str(folder.parent)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as cleaner:
            try:
                yield folder
            finally:
                cleaner.kill()
