"""Tuning the memory allocator of a process that is octdl's own. The Python API never does this."""

import ctypes
import os
import platform

# Parameters of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_allocator() -> None:
    """Have glibc keep freed memory, and torch use huge pages. Call it before any tensor is made.

    glibc otherwise hands tensors back to the system, and faulting those pages in again takes up to
    a quarter of a training step on the CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
