"""What is asked of a solver, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from riata import _core
from riata.data import Variables
from riata.data.generated import Entry
from riata.penalties import LASSO, Penalty
from riata.results.path import Path
from riata.support.progress import Progress
from riata.support.types import Codes, Floats, Ints
from riata.support.warn import warn


@dataclass(frozen=True)
class Request:
    """The penalty, the alphas and the accuracy. Arrays run over the coefficients."""

    penalty: Penalty = LASSO
    square_root: bool = False
    standardize: bool = True
    post: bool = False
    tol: float = 1e-4
    max_iter: int = 10_000
    alphas: Floats | None = None
    """From the largest down; None for the automatic grid."""
    max_terms: int | None = None
    """The automatic grid stops once it has selected more terms than this."""
    factors: Floats | None = None
    ridge_factors: Floats | None = None
    """What multiplies only the ridge part of the elastic net or of lava."""
    bounds: tuple[Floats, Floats] | None = None
    fold_factors: Sequence[Floats] = ()
    """Each fold's own factors, where they are learnt from its rows."""
    criterion: Callable[[Floats], Floats] | None = None
    """If a criterion is to choose: what it charges for each number of degrees of freedom."""
    neighbourhoods: Codes | None = None
    """Terms with the same number are near copies, which the path admits one at a time."""
    n_unlisted: int = 0
    entries: Sequence[Entry] | None = ()
    """Where unlisted terms enter in each output, in units of alpha, unless their factor is 1. None
    leaves them out, for a fit that is only a start."""
    keep_folds: bool = False
    """Whether the folds' own paths are wanted, if the solver has them."""
    progress: Progress | None = None

    @property
    def is_unpenalised(self) -> bool:
        return self.alphas is not None and not self.alphas.any()

    def at(self, alpha: float) -> Request:
        return replace(self, alphas=np.array([alpha], dtype=np.float64))

    def factors_of(self, n_terms: int, fold: int | None = None) -> Floats:
        """The penalty factors of a fold, or of the fit on all rows. Not to be written to."""
        if fold is not None and self.fold_factors:
            return self.fold_factors[fold]
        return np.ones(n_terms) if self.factors is None else self.factors

    def units(self, deviations: Floats) -> Floats:
        """What the penalty multiplies each coefficient by."""
        return deviations if self.standardize else np.ones(len(deviations))

    def divide_terms(self, deviations: Floats, fold: int | None = None) -> tuple[Ints, Ints]:
        """The unpenalised terms and the penalised ones, without those that cannot be used."""
        factors = self.factors_of(len(deviations), fold)
        is_usable = (deviations > 0) & np.isfinite(factors)
        return np.flatnonzero(is_usable & (factors == 0)), np.flatnonzero(is_usable & (factors > 0))

    def restricted(self, terms: Ints) -> Request:
        """The same request for a problem that has only these coefficients."""
        return replace(
            self,
            factors=None if self.factors is None else self.factors[terms],
            ridge_factors=None if self.ridge_factors is None else self.ridge_factors[terms],
            bounds=None if self.bounds is None else (self.bounds[0][terms], self.bounds[1][terms]),
            penalty=self.penalty.restricted(terms),
            fold_factors=[factors[terms] for factors in self.fold_factors],
        )


class Fold(NamedTuple):
    """A fold's held-out loss at each alpha, the weight that was scored, and its violations."""

    losses: Floats
    weight: float
    kkt: Floats


class FoldFits(NamedTuple):
    """The folds' own paths, over some of a problem's terms."""

    native: _core.FoldPaths
    terms: Ints

    def at(self, index: int) -> Variables:
        """At a point of the path, the linear predictor of each fold."""
        return self._variables(*self.native.at(index, len(self.terms)))

    def of(self, fold: int) -> Variables:
        """A fold's linear predictor at each point."""
        return self._variables(*self.native.of(fold, len(self.terms)))

    def _variables(self, places: Ints, coefs: Floats, intercepts: Floats) -> Variables:
        order = places.argsort()
        return Variables(self.terms[places[order]], coefs[order], intercepts)


@dataclass(frozen=True)
class Paths:
    """The path on all rows and, as folds by alphas, the held-out losses and the violations."""

    path: Path
    fold_losses: Floats
    fold_kkt: Floats
    fold_weights: Floats
    fold_fits: FoldFits | None = None

    @classmethod
    def of(cls, path: Path, folds: Sequence[Fold] = ()) -> Paths:
        shape = len(folds), len(path.alphas)
        losses, kkt = (np.reshape([fold[k] for fold in folds], shape) for k in (0, 2))
        return cls(path, losses, kkt, np.array([fold.weight for fold in folds]))

    @classmethod
    def from_native(cls, answer: dict[str, Any], n_terms: int, n_outputs: int = 1) -> Paths:
        alphas, arrays = answer["alphas"], (answer["coefs"], answer["terms"], answer["starts"])
        names = "intercepts", "losses", "kkt", "iterations", "saturated"
        coefs = sp.csr_array(arrays, (len(alphas), n_outputs * n_terms))
        path = Path(alphas, coefs, *(answer[name] for name in names))
        path = replace(path, deviations=answer["deviations"] if len(answer["deviations"]) else None)
        if n_outputs > 1:
            path = replace(path, intercepts=path.intercepts.reshape(-1, n_outputs))
        folds = FoldFits(answer["folds"], np.arange(n_terms)) if answer.get("folds") else None
        return cls(path, answer["fold_losses"], answer["fold_kkt"], answer["fold_weights"], folds)

    def widened(self, terms: Ints, n_terms: int) -> Paths:
        """The paths of a problem that was restricted to `terms`, over all terms."""
        folds = self.fold_fits and self.fold_fits._replace(terms=terms[self.fold_fits.terms])
        return replace(self, path=self.path.widened(terms, n_terms), fold_fits=folds)

    def warn_if_unconverged(self, tol: float) -> None:
        kkt = np.concatenate([self.fold_kkt, self.path.kkt[None]])
        if kkt.max(initial=0) <= tol:
            return
        fit, index = np.unravel_index(np.argmax(kkt), kkt.shape)
        where = f"fold {fit}" if fit < len(self.fold_kkt) else "all rows"
        warn(
            f"The solver did not converge at {np.sum(~(kkt <= tol).all(axis=0))} alpha(s). The "
            f"worst is alpha={self.path.alphas[index]:.6g} on {where}, with a KKT violation of "
            f"{kkt[fit, index]:.2g} against tol={tol:g}. Raise max_iter or tol",
            ConvergenceWarning,
        )
