"""How many threads a fit gets, and how it shows its progress."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from numbers import Integral

from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from riata import _core
from riata._checks import require_flag

_SILENT_SECONDS = 2
_THREADED_WORK = 1 << 19
_THREADED_BLAS_WORK = 1 << 27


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
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def blas_threads(threads: int, work: int) -> AbstractContextManager[object]:
    """A context in which NumPy and SciPy use at most `threads`, and one for little `work`."""
    limit = threads if work >= _THREADED_BLAS_WORK else 1
    context: AbstractContextManager[object] = _libraries().limit(limits=limit, user_api="blas")
    return context


@contextmanager
def progress_bar(progress: object, label: str) -> Iterator[Callable[[int, int], None] | None]:
    """A function that takes the steps done and their total, or None if nothing is to be shown."""
    is_automatic = isinstance(progress, str) and progress == "auto"
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_watched if is_automatic else require_flag("progress, unless 'auto',", progress)):
        yield None
        return
    delay = _SILENT_SECONDS if is_automatic else 0
    with tqdm(desc=label, unit=" fits", delay=delay, leave=False) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total or None
            bar.update(done - bar.n)

        yield show
