"""From the arguments of `fit` to a problem."""

from functools import partial
from operator import or_
from typing import Any

from riata.basis import Basis, learn
from riata.data.blocks import Dataset, InMemory
from riata.data.chunk_stream import ChunkStream
from riata.data.labels import read_labels
from riata.data.problem import Problem, needs_memory
from riata.data.rows import Rows, TermList
from riata.inputs.chunks import Chunks, is_streamed
from riata.losses import Loss
from riata.support.threads import count_threads


def open_data(
    X: Any,
    given: dict[str, Any],
    n_jobs: int | None,
    *,
    bases: tuple[Any, ...] = (),
    in_memory_for: str | None = None,
) -> Dataset:
    """X and the arguments that go with it. A stream is refused if something needs all rows."""
    threads = count_threads(n_jobs)
    if not is_streamed(X):
        return InMemory(X, given, threads)
    if in_memory_for is not None:
        raise needs_memory(in_memory_for)
    leaves = [leaf for own in bases if isinstance(own, Basis) for leaf, _ in own.leaves()]
    picks_by_kind = bases[:1] == (None,) or any(leaf.columns is None for leaf in leaves)
    if isinstance(X, Chunks):
        return ChunkStream(X, given, threads, picks_by_kind)
    from riata.data.dask_stream import DaskStream  # Dask is optional

    return DaskStream(X, given, threads, picks_by_kind)


def read_problem(
    data: Dataset,
    loss: Loss,
    basis: Basis | None,
    keep: Any,
    *,
    intercept: bool = True,
    extrapolate: float | None = None,
) -> Problem:
    """Learn the terms, the classes and the groups."""
    if data.has("absorb") and not loss.is_quadratic:
        raise ValueError(
            "absorb works only for least squares. Put the fixed effects in the model instead, "
            "with keep=riata.basis.categorical(column)"
        )
    if data.has("absorb") and not intercept:
        raise ValueError("absorb includes an intercept, so it needs fit_intercept=True")
    roles = [
        role for role in ("y",) * loss.is_classifier + ("absorb", "clusters") if data.has(role)
    ]
    for role in roles:
        if (count := data.layout.schemas[role].n_columns) != 1:
            raise ValueError(f"{role} should be a 1d array or one column, but has {count} columns")
    labels = read_labels(data, [(role, 0) for role in roles])
    if loss.is_classifier:
        loss = loss.with_classes(labels[0].levels[labels[0].has_weight])
    absorbed, clusters = (
        tuple(own for own in labels if own.role == role) for role in ("absorb", "clusters")
    )
    dictionary = learn(basis, data.statistics(), keep)
    terms = TermList((("X", dictionary),), dictionary.terms)
    rows = data.map(partial(Rows.of, terms, loss, absorbed))
    if loss.needs_positive_y and not rows.reduce(_has_positive_y, or_):
        raise ValueError("y is 0 in every row, so no finite intercept fits it")
    return Problem(
        data, terms, rows, loss, data.threads, intercept, extrapolate, absorbed, clusters
    )


def _has_positive_y(rows: Rows) -> bool:
    return bool((rows.weights @ rows.y).any())
