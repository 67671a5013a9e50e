"""The clock and the memory reader that all benchmarks share."""

import resource
import time
from collections.abc import Callable
from typing import Any


def timed(job: Callable[[], Any], budget: float = 1.0) -> tuple[float, Any]:
    """The least seconds of as many runs as fit in `budget`, at least one; and the last result."""
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < 1000):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_megabytes() -> int:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
