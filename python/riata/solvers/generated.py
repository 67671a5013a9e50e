"""Extends the engine's certificate from the listed terms to all the generated ones."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from riata.data import Problem
from riata.data.generated import (
    Entry,
    plain_scale,
    require_current,
    require_list,
    sample_of,
    whitened,
)
from riata.data.shortlist import SieveScale
from riata.penalties import ElasticNet, Penalty
from riata.solvers.request import Paths, Request
from riata.support.threads import blas_threads
from riata.support.types import Floats

# Past what has been proved, a path soon lacks terms. So it is solved only so much further.
_ALPHAS_AHEAD, _TERMS_AHEAD = 16, 80
_GROWTH = 1.35
_USUAL_ALPHAS = 50


def require_sparse(problem: Problem, request: Request) -> None:
    """Unlisted terms can be bounded only if each enters by its own standardised gradient."""
    require_list(
        problem,
        penalty=not _entry_share(request.penalty),
        alpha=request.alphas is not None and not request.alphas.all(),
        standardize=not request.standardize,
    )


def certified(solve: Callable[[Request], Paths], problem: Problem, request: Request) -> Paths:
    """`solve(request)`, unless it finds that the problem lacks terms."""
    require_sparse(problem, request)
    shortlist, progress = problem.shortlist, request.progress
    assert shortlist is not None
    request = replace(request, n_unlisted=shortlist.n_unlisted, progress=None)
    limit = np.inf if request.max_terms is None else request.max_terms
    n_kept = int(np.sum(request.factors_of(problem.n_coefs) == 0))
    while True:
        own = replace(request, post=False, keep_folds=True)
        most_terms = int(min(limit, n_kept + shortlist.most_terms + _TERMS_AHEAD))
        alphas = None if own.alphas is None else own.alphas[: shortlist.n_alphas + _ALPHAS_AHEAD]
        paths = solve(replace(own, max_terms=most_terms, alphas=alphas))
        sizes = paths.path.sizes - n_kept
        with blas_threads(1, problem.n_rows * _USUAL_ALPHAS**4):
            samples, done = list(_residuals(problem, request, paths)), 0
            while samples:
                steps = [shortlist.prove(*sample) for sample in samples]
                samples = [own for own, k in zip(samples, steps, strict=True) if k is not None]
                done = min(len(sizes) - 1 if k is None else k for k in steps)
                shortlist.most_terms = max(shortlist.most_terms, int(_GROWTH * sizes[done]))
                shortlist.n_alphas = max(shortlist.n_alphas, done + 1)
                if progress is not None:
                    expected = max(_USUAL_ALPHAS, done + _ALPHAS_AHEAD)
                    progress(done, expected if request.alphas is None else len(request.alphas))
                require_current(problem)
        if request.alphas is None:
            is_whole = most_terms == limit or paths.path.sizes[-1] <= most_terms
        else:
            is_whole = len(sizes) == len(request.alphas)
        if is_whole:
            return solve(replace(request, alphas=paths.path.alphas)) if request.post else paths


def _entry_share(penalty: Penalty) -> float:
    """The share of alpha at which a term enters, or 0 if there is none."""
    return penalty.parameter if isinstance(penalty, ElasticNet) else float(penalty.starts_as_lasso)


def _residuals(
    problem: Problem, request: Request, paths: Paths
) -> Iterator[tuple[SieveScale, Floats]]:
    """For each sample and output, the residuals in units of the gradient at which terms enter."""
    fits = [] if paths.fold_fits is None else map(paths.fold_fits.of, range(problem.n_folds))
    for fold, predictors in [*enumerate(fits), (None, paths.path.predictors())]:
        rows = sample_of(problem, fold)
        residuals = rows.residuals(predictors)
        levels = paths.path.alphas * _entry_share(request.penalty)
        if request.square_root:
            shares = rows.weights / rows.weights.sum()
            levels = levels * np.sqrt(residuals[:, 0] ** 2 @ (1 / np.where(shares, shares, 1)))
        for output in range(problem.n_outputs):
            own = request.entries[output] if request.entries else None
            scale, level = own or Entry(plain_scale(problem, rows), 1)
            # Only a residual of 0 has a level of 0.
            units = np.where(levels, level * levels, 1)[:, None]
            yield whitened(problem, scale, residuals[:, output] / units)
