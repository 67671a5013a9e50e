"""What all benchmarks share: the clock, the memory reader, tables, and the search for peers."""

import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

# Every solver may use this many.
THREADS = 2
RSCRIPT = os.path.expanduser(os.environ.get("RSCRIPT", "Rscript"))
# Importing adelie would otherwise pin this process, and every worker that it starts, to one core.
os.environ["OMP_PROC_BIND"] = "false"


def timed(job: Callable[[], Any], budget: float = 1.0) -> tuple[float, Any]:
    """The least seconds of as many runs as fit in `budget`, at least one; and the last result."""
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < 1000):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


class Cost(NamedTuple):
    seconds: float
    peak: float
    """The most megabytes that the process held meanwhile, with its data and imports."""
    added: float
    """How far that is above what it held before."""


def weighed(job: Callable[[], Any]) -> tuple[Cost, Any]:
    """The cost of one run, and its result. It needs Linux."""
    # This sets the peak back to what the process holds now.
    Path("/proc/self/clear_refs").write_text("5")
    before = _peak_megabytes()
    seconds, result = timed(job, 0)
    peak = _peak_megabytes()
    return Cost(seconds, peak, peak - before), result


def _peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """A call in a new process, where no earlier job has left memory to reuse."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_header(*headings: str) -> None:
    """Begin a Markdown table. A heading that starts with "<" is of text, the rest of numbers."""
    print_row(*(heading.removeprefix("<") for heading in headings))
    print("".join("|---" if heading.startswith("<") else "|--:" for heading in headings) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def is_installed(peer: str) -> bool:
    """A Python package, or one of R's. The variable RSCRIPT names R's Rscript."""
    return bool(shutil.which(RSCRIPT) if peer in ("glmnet", "conquer") else find_spec(peer))


def data_file(name: str) -> Path:
    """A public data set that no package carries, in the folder that RIATA_DATA names."""
    return Path(os.environ.get("RIATA_DATA", "data"), f"{name}.csv.gz")
