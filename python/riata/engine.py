"""What is asked of the native solver, and what it answers."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from riata import _core
from riata._types import Bools, Codes, Floats, Ints
from riata.results.path import Path

LASSO = ("elastic net", 1.0)


class Split(NamedTuple):
    """A fold's sorted held-out rows, and its training rows if they are not all the others."""

    test: Codes
    train: Codes | None = None

    def training_weights(self, weights: Floats) -> Floats:
        if self.train is not None:
            return weights * np.bincount(self.train, minlength=len(weights))
        training = weights.copy()
        training[self.test] = 0
        return training


@dataclass(frozen=True)
class Rows:
    """The data of a fit. All vectors are contiguous."""

    design: _core.Design
    y: Floats
    weights: Floats
    family: str = "least squares"
    offset: Floats | None = None
    intercept: bool = True
    levels: Codes | None = None
    """Each row's fixed effect."""
    metric: Floats | None = None
    """A symmetric M that makes the loss `e @ M @ e / 2`, for centred errors e."""
    held: tuple[Bools, float] | None = None
    """The terms that `extrapolate` holds on held-out rows, and its value."""


@dataclass(frozen=True)
class Request:
    """The penalty, the alphas and the accuracy. Arrays run over terms."""

    penalty: tuple[str, float] = LASSO
    """The name of a shape, and its own parameter."""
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
    bounds: tuple[Floats, Floats] | None = None
    fold_factors: Sequence[Floats] = ()
    """Each fold's own factors, where they are learnt from its rows."""
    groups: Codes | None = None
    """For the group lasso, whose factors then include the root of each group's size."""
    keep_folds: bool = False
    progress: Callable[[int, int], None] | None = None

    def at(self, alpha: float) -> Request:
        return replace(self, alphas=np.array([alpha], dtype=np.float64))

    def factors_of(self, n_terms: int, fold: int | None = None) -> Floats:
        """The penalty factors of a fold, or of the fit on all rows. Not to be written to."""
        if fold is not None and self.fold_factors:
            return self.fold_factors[fold]
        return np.ones(n_terms) if self.factors is None else self.factors

    def restricted(self, terms: Ints) -> Request:
        """The same request for a problem that has only these terms."""
        return replace(
            self,
            factors=None if self.factors is None else self.factors[terms],
            bounds=None if self.bounds is None else (self.bounds[0][terms], self.bounds[1][terms]),
            groups=None if self.groups is None else self.groups[terms],
            fold_factors=[factors[terms] for factors in self.fold_factors],
        )


@dataclass(frozen=True)
class Paths:
    """The path on all rows and, as folds by alphas, the held-out losses and the violations."""

    path: Path
    fold_losses: Floats
    fold_kkt: Floats
    fold_weights: Floats
    fold_paths: Sequence[Path] = ()
    """Only if the request keeps them."""

    @classmethod
    def alone(cls, path: Path) -> Paths:
        """A path with no folds."""
        nothing = np.zeros((0, len(path.alphas)))
        return cls(path, nothing, nothing, np.zeros(0))

    @classmethod
    def from_native(
        cls, answer: dict[str, Any], n_terms: int, deviations: Floats | None = None
    ) -> Paths:
        alphas, weights = answer["alphas"], answer["fold_weights"]

        def read(raw: dict[str, Any], deviations: Floats | None = None) -> Path:
            coefs = sp.csr_array(
                (raw["coefs"], raw["terms"], raw["starts"]), (len(alphas), n_terms)
            )
            names = "intercepts", "losses", "kkt", "iterations", "saturated"
            return Path(alphas, coefs, deviations=deviations, **{name: raw[name] for name in names})

        shape = len(weights), len(alphas)
        losses, kkt = answer["fold_losses"].reshape(shape), answer["fold_kkt"].reshape(shape)
        return cls(
            read(answer["path"], deviations),
            losses,
            kkt,
            weights,
            list(map(read, answer["fold_paths"])),
        )

    def widened(self, terms: Ints, n_terms: int) -> Paths:
        """The paths of a problem that was restricted to `terms`, over all terms."""
        folds = [path.widened(terms, n_terms) for path in self.fold_paths]
        return replace(self, path=self.path.widened(terms, n_terms), fold_paths=folds)

    def warn_if_unconverged(self, tol: float) -> None:
        kkt = np.concatenate([self.fold_kkt, self.path.kkt[None]])
        if kkt.max(initial=0) <= tol:
            return
        fit, index = np.unravel_index(np.argmax(kkt), kkt.shape)
        where = f"fold {fit}" if fit < len(self.fold_kkt) else "all rows"
        warnings.warn(
            f"The solver did not converge at {np.sum(~(kkt <= tol).all(axis=0))} alpha(s). The "
            f"worst is alpha={self.path.alphas[index]:.6g} on {where}, with a KKT violation of "
            f"{kkt[fit, index]:.2g} against tol={tol:g}. Raise max_iter or tol",
            ConvergenceWarning,
            stacklevel=2,
        )
