"""Paths and held-out losses from the moments of a stream.

As a rule the solver does everything in one call. It is led a few alphas at a time if a working set
must be checked against the other terms, or if `extrapolate` changes a held-out loss, since both of
those take a pass.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from riata._types import Floats, Ints
from riata.engine import Paths, Request
from riata.results.path import Path
from riata.streams.folds import Fold, Folds
from riata.streams.grid import AutomaticGrid, GivenGrid
from riata.streams.problem import StreamedProblem, is_small
from riata.streams.working_set import WorkingSet, errors_along, is_selective, solve_on

_ALPHAS_PER_SCORING = 40


def solve(problem: StreamedProblem, request: Request, folds: Folds | None) -> Paths:
    """The path on all rows, and each fold's held-out losses."""
    dealt = folds if problem.without is None else problem.without.folds
    is_penalised = request.alphas is None or request.alphas.all()
    if is_penalised and is_selective(request.penalty) and not is_small(problem.n_terms, dealt):
        paths = _follow(problem, request, folds, WorkingSet(problem, request, folds))
    else:
        paths = solve_on(problem, np.arange(problem.n_terms), request, folds)
        if _clipped(problem, paths, folds):
            paths = _follow(problem, request, folds, float(paths.path.alphas[0]))
    return paths if request.keep_folds else replace(paths, fold_paths=())


def _follow(
    problem: StreamedProblem, request: Request, folds: Folds | None, source: WorkingSet | float
) -> Paths:
    """Go down the alphas with a working set, or else with all terms from the largest alpha."""
    working = source if isinstance(source, WorkingSet) else None
    progress, request = request.progress, replace(request, progress=None)
    grid: AutomaticGrid | GivenGrid
    if request.alphas is None:
        alpha_max = source.start() if isinstance(source, WorkingSet) else source
        grid = AutomaticGrid(alpha_max, problem.n_rows, problem.n_terms, request.max_terms)
    else:
        name, parameter = request.penalty
        is_convex = name == "elastic net" or (name == "bridge" and parameter >= 1)
        top = 0 if working is None or is_convex else working.start()
        grid = GivenGrid(request.alphas, request.penalty, top)

    done, pieces = 0, []
    while True:
        count = _ALPHAS_PER_SCORING if working is None else working.prepare(grid.alphas[done:])
        terms = np.arange(problem.n_terms) if working is None else working.terms
        # From the top each time, because the way down defines a non-convex fit.
        own = replace(request, alphas=grid.alphas[: done + count])
        paths = solve_on(problem, terms, replace(own, post=own.post and working is None), folds)
        outside = np.zeros((1, len(paths.path.alphas) - done))
        if working is not None and not (outside := working.check(paths, done)).size:
            continue
        if working is not None and own.post:
            paths = solve_on(problem, terms, own, folds)
        paths = _take(paths, done + np.arange(outside.shape[1]))
        kkt = np.maximum(np.vstack([paths.fold_kkt, paths.path.kkt]), outside)
        paths = replace(paths, path=replace(paths.path, kkt=kkt[-1]), fold_kkt=kkt[:-1])
        pieces.append(_rescored(problem, paths, folds))
        done += outside.shape[1]
        if progress is not None:
            progress(done * len(kkt), 0)
        paths = _join(pieces)
        is_costly = working is not None and not is_small(len(terms), folds)
        if (wanted := grid.finish(paths, is_costly)) is not None:
            return _take(paths, wanted)


def _clipped(problem: StreamedProblem, paths: Paths, folds: Folds | None) -> list[Fold]:
    """The folds in which `extrapolate` holds a selected term on some held-out row."""
    if folds is None:
        return []
    pairs = ((Fold(folds, number), path) for number, path in enumerate(paths.fold_paths))
    return [fold for fold, path in pairs if problem.is_clipped(fold, path.used())]


def _rescored(problem: StreamedProblem, paths: Paths, folds: Folds | None) -> Paths:
    if not (clipped := _clipped(problem, paths, folds)):
        return paths
    numbers, losses = [fold.number for fold in clipped], paths.fold_losses.copy()
    errors = [errors_along(problem, paths.fold_paths[number], slice(None)) for number in numbers]
    losses[numbers] = problem.score(clipped, errors)
    return replace(paths, fold_losses=losses)


_BY_ALPHA = "alphas", "intercepts", "losses", "kkt", "iterations", "saturated"


def _take(paths: Paths, index: Ints) -> Paths:
    def take(path: Path) -> Path:
        fields = {name: getattr(path, name)[index] for name in _BY_ALPHA}
        return Path(coefs=path.coefs[index], **fields)

    by_fold: tuple[Floats, Floats] = paths.fold_losses[:, index], paths.fold_kkt[:, index]
    return Paths(take(paths.path), *by_fold, paths.fold_weights, list(map(take, paths.fold_paths)))


def _join(pieces: Sequence[Paths]) -> Paths:
    def join(*parts: Path) -> Path:
        fields: dict[str, Any] = {
            name: np.concatenate([getattr(p, name) for p in parts]) for name in _BY_ALPHA
        }
        return Path(coefs=sp.vstack([part.coefs for part in parts], format="csr"), **fields)

    return Paths(
        join(*(piece.path for piece in pieces)),
        np.hstack([piece.fold_losses for piece in pieces]),
        np.hstack([piece.fold_kkt for piece in pieces]),
        pieces[0].fold_weights,
        list(map(join, *(piece.fold_paths for piece in pieces))),
    )
