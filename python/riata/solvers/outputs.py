"""Several outputs: solving them one by one, and settling what their loss leaves open."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from riata.data import Problem
from riata.results.path import Path
from riata.solvers.request import Paths, Request


def by_output(
    solve: Callable[[Problem, Request], Paths], problem: Problem, request: Request
) -> Paths:
    """Least squares under a penalty that ties no outputs, on the alphas of the first."""
    problem.read_moments()
    each: list[Paths] = []
    for output, numbers in enumerate(np.split(np.arange(problem.n_coefs), problem.n_outputs)):
        alphas = each[0].path.alphas if each else request.alphas
        own = replace(request.restricted(numbers), alphas=alphas)
        each.append(solve(problem.with_response(problem.y[output]), own))
    paths = [own.path for own in each]
    dofs = [own.dof for own in paths if own.dof is not None]
    path = replace(
        paths[0],
        coefs=sp.csr_array(sp.hstack([own.coefs for own in paths], format="csr")),
        intercepts=np.column_stack([own.intercepts for own in paths]),
        losses=np.sum([own.losses for own in paths], axis=0),
        kkt=np.max([own.kkt for own in paths], axis=0),
        dof=np.sum(dofs, axis=0) if len(dofs) == len(paths) else None,
        deviations=None,
    )
    losses = np.sum([own.fold_losses for own in each], axis=0)
    return Paths(path, losses, np.max([own.fold_kkt for own in each], axis=0), each[0].fold_weights)


def centred_over_classes(path: Path, request: Request) -> Path:
    """One number added to all classes changes nothing. Unless a penalty settles it, it is 0."""
    intercepts = path.intercepts - path.intercepts.mean(axis=1, keepdims=True)
    count, path = path.n_outputs, replace(path, intercepts=intercepts)
    factors = request.factors_of(path.coefs.shape[1]).reshape(count, path.n_terms)
    is_open = np.asarray(np.isfinite(factors).all(axis=0))
    for side in request.bounds or ():
        is_open = is_open & np.isinf(side[: path.n_terms])
    is_free = np.asarray((factors == 0).all(axis=0))
    if not (is_open & (is_free | (path.alphas[-1] == 0))).any():
        return path
    shifts = sp.coo_array(path.coefs @ sp.vstack([sp.identity(path.n_terms) / count] * count))
    shifts.data *= is_open[shifts.col] & (is_free[shifts.col] | (path.alphas == 0)[shifts.row])
    coefs = sp.csr_array(path.coefs - sp.hstack([shifts] * count))
    coefs.eliminate_zeros()
    coefs.sort_indices()
    return replace(path, coefs=coefs, deviations=None)
