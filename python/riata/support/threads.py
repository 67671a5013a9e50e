"""How many threads a fit gets, and how work outside the engine uses them."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from numbers import Integral
from threading import RLock
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from riata import _core
from riata.support.types import Bools, Floats

T = TypeVar("T")

_THREADED_WORK = 1 << 19
_THREADED_BLAS_WORK = 1 << 27
_INTERRUPTIBLE_WORK = 1 << 30
# BLAS has one setting for the whole process, so one thread at a time may change and restore it.
_BLAS_OWNER = RLock()


def count_threads(n_jobs: int | None) -> int:
    """`n_jobs` as scikit-learn reads it, except that None means all the cores that are allowed."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    cores = _count_cores(int(time.monotonic()))
    # joblib and Dask tell their workers how many threads to use through this variable.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        cores = min(cores, int(limit))
    return cores if n_jobs is None else max(1, cores + 1 + int(n_jobs))


def threads_for(work: int, n_jobs: int | None) -> int:
    """`count_threads`, or one for a job of few operations."""
    return count_threads(n_jobs) if work >= _THREADED_WORK else 1


@lru_cache(maxsize=1)
def _count_cores(second: int) -> int:
    """Counted afresh each second, since it reads files, which takes a tenth of a small fit."""
    return _core.count_cores()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads(threads: int, work: int) -> Iterator[None]:
    """Cap NumPy and SciPy at `threads`, or at one for little `work`. A lower limit stays."""
    if not _BLAS_OWNER.acquire(blocking=False):
        yield
        return
    try:
        limit = threads if work >= _THREADED_BLAS_WORK else 1
        above = [own.filepath for own in _blas().lib_controllers if own.num_threads > limit]
        with _blas().select(filepath=above).limit(limits=limit):
            yield
    finally:
        _BLAS_OWNER.release()


def weighted_sum(weights: Floats, values: Floats | Bools) -> Any:
    """`weights @ values`, without BLAS, whose threads would spin on while the engine needs them."""
    return np.einsum("i,i...->...", weights, values)


def interruptibly(job: Callable[[], T], work: int) -> T:
    """The result of a long call to NumPy. Ctrl-C ends the wait, and the call ends on its own."""
    if work < _INTERRUPTIBLE_WORK:
        return job()
    pool = ThreadPoolExecutor(1)
    future = pool.submit(job)
    pool.shutdown(wait=False)
    return future.result()
