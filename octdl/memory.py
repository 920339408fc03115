"""Keeping freed memory for the next tensor, where the C library would give it back."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

# Parameters of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_reusing = Lock()


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Have glibc keep freed memory until the outermost block ends, up to its largest size for that.

    It otherwise hands tensors back to the system, and faulting those pages in again takes a quarter
    of a training step on the CPU. Larger tensors get huge pages, which are few enough to fault.
    """
    if platform.libc_ver()[0] != "glibc" or not _reusing.acquire(blocking=False):
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)  # where glibc's own tuning settles
        libc.malloc_trim(0)
        _reusing.release()
