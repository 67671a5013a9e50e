"""Shares a fit's threads among tasks in Python, such as one for each fold."""

from collections.abc import Callable

from riata.data.blocks import T
from riata.data.problem import Problem
from riata.support.progress import Progress
from riata.support.threads import blas_threads
from riata.support.warn import thread_pool

# A task of fewer operations than this spends its time in Python, where threads only contend.
_THREADED_WORK = 1 << 21


def run_tasks(
    problem: Problem, task: Callable[[int], T], count: int, work: int, progress: Progress | None
) -> list[T]:
    """`task` of each number below `count`, in parallel if its operations are worth it."""
    rows, results = problem.rows.whole, []
    if rows is None or work < _THREADED_WORK:
        workers = 1
    else:
        workers = max(1, min(problem.threads, count))
        rows.design.use_threads(problem.threads // workers)
    pool = thread_pool(workers)
    try:
        with blas_threads(1, work):
            for result in (pool.map if workers > 1 else map)(task, range(count)):
                results.append(result)
                if progress is not None:
                    progress(len(results), count)
    finally:
        # After Ctrl-C, nothing waits for the folds that have started.
        pool.shutdown(wait=False, cancel_futures=True)
        if rows is not None and workers > 1:
            rows.design.use_threads(problem.threads)
    return results
