"""From the arguments of `fit` to a problem."""

from collections.abc import Mapping
from functools import partial
from operator import add
from typing import Any

from riata.basis import Basis, learn
from riata.data.blocks import Dataset, InMemory
from riata.data.chunk_stream import ChunkStream
from riata.data.dependence import as_vector, read_dependence
from riata.data.intake import Intake
from riata.data.labels import Labels, read_labels
from riata.data.problem import Problem, needs_memory
from riata.data.rows import Rows, TermList
from riata.data.shortlist import Shortlist
from riata.data.singletons import without_singletons
from riata.inputs.chunks import Chunks, is_streamed
from riata.losses import Cox, Loss
from riata.support.threads import count_threads


def open_data(
    X: Any,
    given: dict[str, Any],
    n_jobs: int | None,
    intake: Intake,
    in_memory_for: str | None = None,
) -> Dataset:
    """X and the arguments that go with it. A stream is refused if something needs all rows."""
    threads = count_threads(n_jobs)
    given = given | {"clusters": as_vector(given.get("clusters"))}
    if not is_streamed(X):
        part = intake.read(X, given, threads)
        return InMemory(X, intake.admit(part, checks=True, is_whole=True))
    if in_memory_for is not None:
        raise needs_memory(in_memory_for)
    if isinstance(X, Chunks):
        return ChunkStream(X, given, threads, intake)
    from riata.data.dask_stream import DaskStream  # Dask is optional

    return DaskStream(X, given, threads, intake)


def require_absorbable(loss: Loss, absorb: Any, intercept: bool = True) -> str | None:
    """Refuse fixed effects that cannot be fitted. Returns what they need all rows for, if so."""
    if absorb is None:
        return None
    if not loss.absorbs:
        raise ValueError(
            "absorb works only for least squares and Poisson regression. Put the fixed effects in "
            "the model instead, with keep=riata.basis.categorical(column)"
            + ", or use strata"
            * isinstance(loss, Cox)
        )
    if not intercept:
        raise ValueError("absorb includes an intercept, so it needs fit_intercept=True")
    return None if loss.is_quadratic else f"absorb with the {loss.name} loss"


def read_problem(
    data: Dataset,
    loss: Loss,
    basis: Basis | str | None,
    keep: Any,
    *,
    clusters: Any = None,
    intercept: bool = True,
    extrapolate: float | None = None,
    drops_singletons: bool = False,
    may_have_no_inputs: bool = False,
    fills: Mapping[int, float] | None = None,
    may_generate: bool = False,
) -> Problem:
    """Learn the terms, the classes and the groups. `clusters` is as the user gave it."""
    if not may_have_no_inputs:
        data.layout.schemas["X"].require_inputs()
    labels, n_singletons = _read_labels(data, loss), 0
    if drops_singletons and labels["absorb"]:
        data, n_singletons = without_singletons(data, labels["absorb"], loss)
        labels = _read_labels(data, loss) if n_singletons else labels
    for classes in labels["y"]:
        loss = loss.with_classes(classes.levels[classes.has_weight], data.has("sample_weight"))
    absorbed = labels["absorb"]
    data, dependence = read_dependence(data, clusters, labels["clusters"], absorbed)
    may_generate, shortlist = may_generate and data.whole is not None and not absorbed, None
    dictionary = learn(basis, data.statistics(), keep, fills=fills, may_generate=may_generate)
    if dictionary.families and data.whole is not None:
        shortlist = Shortlist(dictionary, data.whole)
        dictionary = shortlist.dictionary
    terms = TermList((("X", dictionary),), dictionary.terms)
    rows = data.map(partial(Rows.of, terms, loss, absorbed))
    if loss.needs_positive_y and not rows.reduce(Rows.total_y, add).any():
        raise ValueError("y is 0 in every row, so no finite intercept fits it")
    if isinstance(loss, Cox) and not rows.reduce(Rows.total_y, add).any():
        raise ValueError("y has no events, so no model of their times can be fitted")
    settings = data.threads, intercept, extrapolate
    groups = absorbed, dependence, n_singletons
    return Problem(
        data, terms, rows, loss, *settings, *groups, data.has("sample_weight"), shortlist
    )


def _read_labels(data: Dataset, loss: Loss) -> dict[str, tuple[Labels, ...]]:
    """The columns of each argument that holds labels."""
    roles = ("y",) * loss.is_classifier + ("absorb", "clusters")
    counts = {role: data.layout.schemas[role].n_columns for role in roles if data.has(role)}
    if counts.get("y", 1) != 1:
        raise ValueError(f"y should be a 1d array or one column, but has {counts['y']} columns")
    found = read_labels(data, [(role, k) for role in counts for k in range(counts[role])])
    return {
        role: tuple(own for own in found if own.role == role)
        for role in ("y", "absorb", "clusters")
    }
