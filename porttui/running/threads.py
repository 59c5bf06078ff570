"""Keep PyTorch's threads asleep for an op too small to need them: waking them unsettles MAX's."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

# One core goes through this many elements in about the time that waking another costs the next segment.
FEW_ELEMENTS = 2**18


@cache
def _openmp() -> ctypes.CDLL | None:
    """The one that PyTorch has loaded, if it is GNU's."""
    try:
        return ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None


@contextmanager
def on_this_thread() -> Iterator[None]:
    """Unlike `torch.set_num_threads`, this rebuilds no pool and affects no other thread."""
    import torch

    threads = torch.get_num_threads()  # This also makes PyTorch set up the thread, which would undo ours.
    if openmp := _openmp():
        openmp.omp_set_num_threads(1)
    try:
        yield
    finally:
        if openmp:
            openmp.omp_set_num_threads(threads)
