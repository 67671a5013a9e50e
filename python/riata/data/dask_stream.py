"""A stream over a Dask array or frame. Dask schedules the work, and redoes any that is lost."""

from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any

import dask
import numpy as np
from dask.delayed import delayed
from dask.utils import key_split

from riata.data.blocks import Merge, Part, T
from riata.data.intake import Intake
from riata.data.stream import CHANGED, NO_ROWS, Chunk, Opener, Stream, is_in_memory, rows_of
from riata.inputs.chunks import Chunks, is_streamed

_MERGED_AT_ONCE = 4
# These shuffles give the rows of a partition in whatever order they arrive.
_UNORDERED_METHODS = "disk", "p2p"
_UNORDERED_TASKS = "diskshuffle", "p2pshuffle", "hashjoinp2p", "shuffle-barrier", "shuffle-transfer"


class DaskStream(Stream):
    """Each task takes one thread, since Dask runs one task for each core."""

    def __init__(self, X: Any, given: dict[str, Any], threads: int, intake: Intake) -> None:
        super().__init__(X, given, threads, intake)
        require_table(X)
        self._threads_per_chunk = 1
        self.counts_weighted = given.get("sample_weight") is None and intake.missing != "drop"

    def _peek(self, look: Callable[[Chunk], T]) -> T:
        if not self._chunks:
            raise ValueError(NO_ROWS)
        seen: T = _call(_look, _shared(look), *self._chunks[0]).compute()
        return seen

    def _run(self, opener: Opener, task: Callable[[Part], T], merge: Merge[T]) -> T:
        work = _shared(partial(_open_and_run, opener, task))
        merger = _shared(merge)
        results = [_call(_look, work, *chunk) for chunk in self._chunks]
        while len(results) > 1:
            results = [
                _call(_merge_all, merger, *results[start : start + _MERGED_AT_ONCE])
                for start in range(0, len(results), _MERGED_AT_ONCE)
            ]
        total: T = results[0].compute()
        return total

    @cached_property
    def _chunks(self) -> list[tuple[Any, dict[str, Any], range]]:
        """Each partition that has rows, the other arguments on those rows, and their numbers."""
        blocks = _blocks(self.X)
        for role, value in self._given.items():
            if (is_streamed(value) or is_in_memory(value)) and _is_unordered(blocks):
                raise ValueError(
                    f"X comes from a shuffle that gives its rows in no fixed order, so they cannot "
                    f"be paired with {role}. Make it a column of X, or persist the frame first"
                )
        sizes = _sizes(self.X, blocks)
        starts = np.cumsum([0, *sizes[:-1]]).tolist()
        given = {role: _cut(role, value, starts, sizes) for role, value in self._given.items()}
        return [
            (block, {role: own[place] for role, own in given.items()}, range(start, start + size))
            for place, (block, start, size) in enumerate(zip(blocks, starts, sizes, strict=True))
            if size
        ]


def require_table(X: Any) -> None:
    if not hasattr(X, "to_delayed") or getattr(X, "ndim", None) != 2:
        raise TypeError(f"X must be a 2D Dask array or a Dask frame, not this {type(X).__name__}")


def is_frame(collection: Any) -> bool:
    """Asked of the type, since a frame has an attribute for each of its columns."""
    return hasattr(type(collection), "map_partitions")


def whole_rows(array: Any) -> Any:
    """The array with each row in one block."""
    return array if array.numblocks[1:] in ((), (1,)) else array.rechunk({1: -1})


def _blocks(collection: Any) -> list[Any]:
    if not is_frame(collection):
        return list(whole_rows(collection).to_delayed().ravel())
    # Only a shuffle by tasks gives the same order in every pass, and to X as to y.
    expression = collection.expr
    while (step := next(filter(_unordered_parameters, expression.walk()), None)) is not None:
        ordered = step.substitute_parameters(dict.fromkeys(_unordered_parameters(step), "tasks"))
        expression = expression.substitute(step, ordered)
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        # Full optimisation would fuse the files of a narrow column, and so cut it unlike its frame.
        lowered = type(collection)(expression.simplify().lower_completely())
        return list(lowered.to_delayed(optimize_graph=False))


def _unordered_parameters(step: Any) -> list[str]:
    names = {"method", "shuffle_method"}.intersection(step._parameters)
    return [name for name in names if step.operand(name) in _UNORDERED_METHODS]


def _is_unordered(blocks: list[Any]) -> bool:
    return any(key_split(key).startswith(_UNORDERED_TASKS) for key in blocks[0].dask)


def _is_measured(collection: Any) -> bool:
    return not (is_frame(collection) or np.isnan(collection.chunks[0]).any())


def _sizes(collection: Any, blocks: list[Any]) -> list[int]:
    if _is_measured(collection):
        return list(collection.chunks[0])
    # A columnar file gives up one column quickly, but a narrower frame may be cut otherwise.
    steps = collection.expr.walk() if is_frame(collection) and collection.ndim == 2 else None
    if steps and not any("Repartition" in type(step).__name__ for step in steps):
        blocks = _blocks(collection[list(collection.columns[:1])])
    return list(_call(list, [_call(_count_rows, block) for block in blocks]).compute())


def _cut(role: str, given: Any, starts: list[int], sizes: list[int]) -> list[Any]:
    """An argument on each partition of X."""
    if isinstance(given, Chunks):
        raise TypeError(f"With a Dask X, {role} must name a column or be a Dask collection too")
    if not is_streamed(given):
        cut = (rows_of(given, *span) for span in zip(starts, sizes, strict=True))
        return [piece if piece is given else _shared(piece) for piece in cut]
    own = _sizes(given, blocks := _blocks(given))
    if sum(own) != sum(sizes):
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {sum(sizes)} rows, "
            f"but {role} has {sum(own)}"
        )
    if own == sizes:
        return blocks
    edges, pieces = np.cumsum([0, *own]), []
    for start, size in zip(starts, sizes, strict=True):
        first = edges.searchsorted(start, "right") - 1
        end = edges.searchsorted(start + size)
        pieces.append(_call(_stretch, blocks[first:end], int(start - edges[first]), size))
    return pieces


def _stretch(blocks: list[Any], start: int, count: int) -> Any:
    """Some of the rows of consecutive partitions."""
    if hasattr(blocks[0], "iloc"):
        import pandas as pd

        return pd.concat(blocks).iloc[start : start + count]
    return np.concatenate(blocks)[start : start + count]


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return delayed(function, pure=False)(*arguments)


def _shared(value: object) -> Any:
    """A value that is put in the graph once, however many tasks use it."""
    return delayed(value, pure=False, traverse=False)


def _look(look: Callable[[Chunk], T], X: Any, given: dict[str, Any], rows: range) -> T:
    if X.shape[0] != len(rows):
        raise ValueError(CHANGED.format(f"a partition had {len(rows):,} rows, then {X.shape[0]:,}"))
    return look(Chunk(X, given, rows.start, rows.start))


def _open_and_run(opener: Opener, task: Callable[[Part], T], chunk: Chunk) -> T:
    return task(opener(chunk))


def _merge_all(merge: Merge[T], *results: T) -> T:
    return reduce(merge, results)


def _count_rows(block: Any) -> int:
    return int(block.shape[0])
