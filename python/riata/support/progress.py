"""The progress bar of a long fit."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from riata.support.checks import require_flag

# Takes the steps that are done, and their total or 0 if that is unknown.
Progress: TypeAlias = Callable[[int, int], None]

_SILENT_SECONDS = 2


@contextmanager
def progress_bar(progress: object, label: str) -> Iterator[Progress | None]:
    """A function that shows progress, or None if nothing is to be shown."""
    is_automatic = isinstance(progress, str) and progress == "auto"
    is_watched = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    if not (is_watched if is_automatic else require_flag("progress, unless 'auto',", progress)):
        yield None
        return
    from tqdm import tqdm

    delay = _SILENT_SECONDS if is_automatic else 0
    with tqdm(desc=label, unit=" fits", delay=delay, leave=False) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total or None
            bar.update(done - bar.n)

        yield show
