"""The interface that all methods share, and the methods."""

import os

# Huge pages for large tensors on Linux. torch reads this once, when it makes its first tensor.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
