"""Warnings that point at the caller's line, however deep and on whichever thread they arise."""

import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from traceback import walk_stack
from typing import Any

# These call estimators on a user's behalf, as in a pipeline.
_GO_BETWEENS = "sklearn", "joblib"
_THREAD = threading.local()


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called riata."""
    file, line, names = _caller()
    registry = names.setdefault("__warningregistry__", {})
    module = names.get("__name__") or "<string>"
    warnings.warn_explicit(message, category, file, line, module, registry)


def thread_pool(workers: int) -> ThreadPoolExecutor:
    """Threads whose warnings point where this thread's would."""
    return ThreadPoolExecutor(workers, initializer=setattr, initargs=(_THREAD, "caller", _caller()))


def _caller() -> tuple[str, int, dict[str, Any]]:
    """The file, the line and the globals of the code that made riata's outermost call."""
    if caller := getattr(_THREAD, "caller", None):
        return caller  # type: ignore[no-any-return]
    stack = list(walk_stack(sys._getframe()))
    packages = [str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in stack]
    # The outermost, since `cached_property` and the like lie between riata's own frames.
    depth = len(packages) - packages[::-1].index("riata")
    outside = (k for k in range(depth, len(stack)) if packages[k] not in _GO_BETWEENS)
    frame, line = stack[next(outside, -1)]
    return frame.f_code.co_filename, line, frame.f_globals
