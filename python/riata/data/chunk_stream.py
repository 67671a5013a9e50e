"""A stream of `Chunks`, each reduced on a second thread while this one reads the next."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp
from narwhals.dependencies import is_pandas_dataframe

from riata.data.blocks import Merge, Part, T
from riata.data.stream import NO_ROWS, Chunk, Opener, Stream, rows_of
from riata.inputs.chunks import Chunks, is_streamed
from riata.support.threads import blas_threads
from riata.support.warn import thread_pool


def tables_of(chunks: Chunks) -> Iterator[Any]:
    """The chunks that have rows."""
    tables = chunks.make_iterator()
    if hasattr(tables, "shape"):
        raise TypeError("The function in Chunks must return an iterator of tables, not one table")
    for table in tables:
        if is_streamed(table) or len(getattr(table, "shape", ())) != 2:
            raise TypeError(
                f"Each chunk must be a 2D array or a table in memory, not a {type(table).__name__}."
                " Keep y in a column of it, and give that column's name to fit"
            )
        try:
            yield from [table] * bool(table.shape[0])
        except GeneratorExit:
            # A pass that ends early must not leave a file open.
            getattr(tables, "close", list)()
            raise


class ChunkStream(Stream):
    """The reader stays on the caller's thread, to which a database cursor may be tied."""

    _begun: Iterator[Any] | None = None

    def _peek(self, look: Callable[[Chunk], T]) -> T:
        tables = tables_of(self.X)
        if (first := next(tables, None)) is None:
            raise ValueError(NO_ROWS)
        # The first pass goes on from here, so that a look costs no reading.
        self._begun = chain(iter([first]), tables)
        return look(self._chunk(first, 0, 0))

    def _run(self, opener: Opener, task: Callable[[Part], T], merge: Merge[T]) -> T | None:
        tables, self._begun = self._begun or tables_of(self.X), None
        total: T | None = None
        pending: Future[None] | None = None
        first_row = first_weighted = 0

        def absorb(part: Part) -> None:
            nonlocal total
            result = task(part)
            total = result if total is None else merge(total, result)

        # Idle BLAS threads would spin on the cores that the reader and the engine need.
        with blas_threads(1, 0), thread_pool(1) as worker:
            table = next(tables, None)
            while table is not None:
                part = opener(self._chunk(table, first_row, first_weighted))
                first_row += part.table.n_rows
                first_weighted += int(np.count_nonzero(part.weights))
                watched = _glimpse(table)
                if pending is not None:
                    pending.result()
                pending = worker.submit(absorb, part)
                current, table = table, next(tables, None)
                if _glimpse(current) != watched:
                    raise ValueError(
                        "A chunk was overwritten while it was in use. riata reads one chunk "
                        "ahead, so a stream that refills one buffer must yield copies of it"
                    )
            if pending is not None:
                pending.result()
        return total

    def _chunk(self, table: Any, first_row: int, first_weighted: int) -> Chunk:
        given = {role: rows_of(v, first_row, table.shape[0]) for role, v in self._given.items()}
        # Tables borrow such a matrix, and no glimpse of it would show that it was refilled.
        is_borrowed = isinstance(table, sp.csc_array | sp.csc_matrix)
        return Chunk(table.copy() if is_borrowed else table, given, first_row, first_weighted)


def _glimpse(table: Any) -> str:
    """The first row of a table whose memory its maker could write to."""
    is_mutable = isinstance(table, np.ndarray) or is_pandas_dataframe(table)
    return repr(np.asarray(getattr(table, "iloc", table)[:1]).tolist()) if is_mutable else ""
