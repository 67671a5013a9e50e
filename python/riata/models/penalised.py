"""The fit that all penalised estimators share: a penalty, a basis and a rule for alpha."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metaestimators import available_if

from riata.basis import Basis
from riata.basis.automatic import penalty_factors
from riata.data import Problem
from riata.data.generated import require_list, with_enough_terms
from riata.data.imputation import hoping_for_no_holes
from riata.inputs.values import Values
from riata.losses import Logistic, Loss, as_loss
from riata.losses.loss import kind_of
from riata.models.reading import read_for
from riata.models.survival import SurvivalModel
from riata.models.term_options import read_bounds, read_factors
from riata.rules import CV, SIS, PlugIn, Rule, Selection, as_rule
from riata.rules.calibration import calibrated
from riata.rules.rule import Fixed
from riata.solvers import Paths, Request, solve
from riata.solvers.descent import warn_if_separated
from riata.support.checks import require_count, require_flag, require_number
from riata.support.limits import require_memory
from riata.support.progress import progress_bar

# With so many rows, two folds choose alpha for the automatic basis as well as five.
_MANY_ROWS = 200_000
_BY_TERM = "penalty_factor", "bounds", "ridge_factor"


def _is_classifier(model: Penalised) -> bool:
    return kind_of(model._given_loss).is_classifier


@dataclass(eq=False, repr=False)
class Penalised(SurvivalModel):
    """A subclass gives its penalty in `_requests`.

    Parameters
    ----------
    alpha : float, str or rule
        The strength of the penalty, or a way to choose it: `CV`, `ALO`, `PlugIn`, `IC`,
        `Budget`, or "cv", "alo", "plugin", "aic", "aicc", "bic" or "ebic".
    basis : "auto", riata.basis expression or None
        The terms. None is the columns, with text and categorical ones as indicators. "auto" is a
        curve in each column and a surface over each pair; "cv" then means five folds, or two
        from 200,000 rows on.
    screen : SIS or None
        Fit only the terms that survive screening.
    post : bool
        Report an unpenalised refit of the selected terms, and cross-validate that refit.
    keep : columns, basis or None
        Terms that are always in and never penalised.
    penalty_factor : array over terms, dict by term name, or None
        Multiplies alpha for each term. 0 is no penalty; infinity leaves the term out.
    bounds : (low, high), array of such pairs, dict by term name, or None
        Limits on the coefficients.
    missing : "impute", "error" or "drop"
        "impute" gives a hole in a number the column's mean and a term of its own, and makes a hole
        in a factor a level. "drop" leaves out incomplete rows, and sets the mask `rows_used_`.
    extrapolate : float or None
        In `predict` and on held-out folds, each curved term is held within its training range, and
        the prediction within that of y, both widened by this share of their width on each side.
        Straight lines go on for ever.
    standardize : bool
        Penalise each coefficient times its term's standard deviation.
    fit_intercept : bool
        Fit an unpenalised intercept.
    tol : float
        The largest violation of the optimality conditions, as a share of alpha.
    max_iter : int
        The most sweeps and Newton steps at one alpha.
    feature_names : list of str or None
        Names for the columns of an array, for libraries such as DoubleML that pass only arrays.
    progress : "auto" or bool
        "auto" shows a bar on long fits in a terminal or a notebook.
    n_jobs : int or None
        Threads; by default, all the cores that this process may use.

    Attributes
    ----------
    alpha_ : float
        The alpha that was used.
    kkt_ : float
        The worst violation of the optimality conditions over all terms, as a share of alpha.
    n_iter_ : int
        The solver's iterations up to that alpha.
    cv_ : CVCurve
        After cross-validation, the held-out loss at each alpha.
    ic_ : CriterionCurve
        After a criterion or "alo", its value at each alpha.
    loadings_ : array
        After a plug-in rule, each term's loading. With generated terms it is a sparse matrix, which
        has those of the terms that came near to entering.
    rows_used_ : array of bool
        With `missing="drop"`, the rows that were fitted.
    """

    alpha: float | str | Rule = "cv"
    _: KW_ONLY
    basis: Basis | str | None = None
    screen: SIS | None = None
    post: bool = False
    keep: Any = None
    penalty_factor: Any = None
    bounds: Any = None
    missing: str = "impute"
    extrapolate: float | None = 0.5
    standardize: bool = True
    fit_intercept: bool = True
    tol: float = 1e-4
    max_iter: int = 10_000
    feature_names: Any = None
    progress: bool | str = "auto"
    n_jobs: int | None = None
    _needs_list = False
    """Whether the penalty itself has something to learn of every term."""

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        clusters: Any = None,
        absorb: Any = None,
        offset: Any = None,
        strata: Any = None,
    ) -> Self:
        """Fit the model.

        Each argument after X may be the name of a column of X. That column is then left out of the
        predictors.

        Parameters
        ----------
        X : array, sparse matrix, table, Chunks or Dask collection
            The inputs. A table may be from pandas, Polars or Arrow.
        y : vector, columns or their names
            The outcome. For a Cox model it is (time, event) or (start, stop, event).
        sample_weight : vector, name or None
            Relative weights. At a given alpha, a weight of k equals k copies of the row. Where a
            count of rows matters, it is of those with weight.
        clusters : one or two columns, NeweyWest, False or None
            Which rows depend on each other. Plug-in loadings allow for that, and each cluster stays
            within one fold.
        absorb : one or more columns, or None
            Fixed effects, for least squares and Poisson regression.
        offset : vector, name or None
            Added to the linear predictor, such as the log of exposure.
        strata : vector, name or None
            For a Cox model, groups that each have their own baseline hazard.
        """
        self._forget()
        given = {"y": y, "sample_weight": sample_weight, "clusters": clusters, "absorb": absorb}
        hoping_for_no_holes(partial(self._fit, X, given | {"offset": offset, "strata": strata}))
        return self

    def _fit(self, X: Any, given: dict[str, Any], expects_holes: bool) -> None:
        rule, request, loss = as_rule(self.alpha), self._settings(), as_loss(self._given_loss)
        if not isinstance(self.screen, SIS | None):
            raise ValueError(f"screen must be None or like riata.SIS(1000), not {self.screen!r}")
        read = partial(read_for, self, X, given, loss, rule.needs_all_rows(), expects_holes)
        with progress_bar(self.progress, type(self).__name__) as progress:
            fit = partial(self._fit_problem, rule, replace(request, progress=progress))
            with_enough_terms(read, fit)

    def _fit_problem(self, rule: Rule, request: Request, problem: Problem) -> None:
        dictionary = problem.dictionary
        by_term = {name: getattr(self, name, None) is not None for name in _BY_TERM}
        require_list(problem, penalty=self._needs_list, **by_term)
        factors = read_factors(self.penalty_factor, dictionary)
        problem = calibrated(problem, factors, isinstance(rule, Fixed) and rule.alpha == 0)
        # The plug-in rule has loadings of its own.
        if dictionary.is_automatic and not isinstance(rule, PlugIn):
            own = penalty_factors(dictionary.atoms, dictionary.terms, problem.term_deviations)
            factors = own if factors is None else factors * own
            rule = CV(5 if problem.n_rows < _MANY_ROWS else 2) if self.alpha == "cv" else rule
        bounds = read_bounds(self.bounds, dictionary, factors)
        request = replace(request, factors=factors, bounds=bounds)
        if problem.n_outputs > 1:
            require_memory(64 * problem.n_coefs, f"The terms of {problem.n_outputs:,} outputs")
            request = request.restricted(np.tile(np.arange(problem.n_terms), problem.n_outputs))
        selection = self._select(rule, problem, request)
        warn_if_separated(selection.problem, selection.request, selection.path, selection.index)
        self._store(selection)
        self._report(selection)

    def predict(
        self, X: Any, alpha: float | str | None = None, *, absorb: Any = None, offset: Any = None
    ) -> Any:
        """The mean, the likeliest class, or a Cox model's log relative risk.

        `alpha` may be "min", "1se" or one on the path. A model with fixed effects or an offset
        needs them, unless they came from a column of X. `offset` may be one number for all rows:
        after a fit with the log of exposure, 0 gives a rate. On a Dask collection the result is
        lazy.
        """
        return self._predict(X, alpha, self._model.loss.prediction, absorb, offset)

    @available_if(_is_classifier)
    def predict_proba(self, X: Any, alpha: float | str | None = None, *, offset: Any = None) -> Any:
        """The probability of each of `classes_`, as columns."""
        return self._predict(X, alpha, self._classifier.probabilities, offset=offset)

    @available_if(_is_classifier)
    def decision_function(
        self, X: Any, alpha: float | str | None = None, *, offset: Any = None
    ) -> Any:
        """The log-odds of the second class, or with more classes the linear predictor of each."""
        return self._predict(X, alpha, np.asarray, offset=offset)

    @property
    def loss_(self) -> Loss:
        """The loss, with any parameter that the fit estimated."""
        return self._model.loss

    @property
    def classes_(self) -> Values:
        """A classifier's labels. Of two, the second is the event."""
        return np.asarray(self._classifier.classes)

    @property
    def _classifier(self) -> Logistic:
        if not isinstance(loss := self._model.loss, Logistic):
            raise AttributeError("Only a model that was fitted with loss='logistic' has classes")
        return loss

    def __sklearn_tags__(self) -> Tags:
        tags, loss = super().__sklearn_tags__(), kind_of(self._given_loss)
        tags.target_tags.positive_only = loss.needs_positive_y
        tags.target_tags.multi_output = loss.is_quadratic and self._allows_outputs
        if loss.is_classifier:
            tags.estimator_type, tags.regressor_tags = "classifier", None
            tags.classifier_tags = ClassifierTags()
        return tags

    def _settings(self) -> Request:
        return Request(
            standardize=require_flag("standardize", self.standardize),
            post=require_flag("post", self.post),
            tol=require_number("tol", self.tol, 0, 1, above=True),
            max_iter=require_count("max_iter", self.max_iter),
        )

    def _requests(self, request: Request, problem: Problem) -> Sequence[Request]:
        """`request` with this estimator's penalty: several, if the rule is to choose among them."""
        return [request]

    def _select(self, rule: Rule, problem: Problem, request: Request) -> Selection:
        if self.screen is not None and not rule.allows_screening():
            raise ValueError(
                f"alpha={self.alpha!r} cannot see that screening has used every row. Use "
                "alpha='cv', whose folds screen their own rows"
            )
        requests = self._requests(request, problem)
        for penalty in (own.penalty for own in requests if own.post and not own.penalty.selects):
            raise ValueError(
                f"post=True has no meaning for {penalty.description}, which selects every term"
            )
        return rule.select(self._screen_and_solve, problem, requests).settled(
            self._screen_and_solve
        )

    def _screen_and_solve(self, problem: Problem, request: Request) -> Paths:
        if self.screen is None:
            paths = self._solve(problem, request)
        else:
            paths = self.screen.solve(self._solve, problem, request)
        paths.warn_if_unconverged(request.tol)
        return paths

    def _solve(self, problem: Problem, request: Request) -> Paths:
        return solve(problem, request)

    def _report(self, selection: Selection) -> None:
        """Set the attributes that describe the fit."""
        path, index = selection.path, selection.index
        self.alpha_ = float(path.alphas[index])
        self.kkt_ = float(path.kkt[index])
        self.n_iter_ = max(1, int(path.iterations[: index + 1].sum()))
        if selection.loadings is not None:
            self.loadings_: Any = selection.loadings
            if (shortlist := selection.problem.shortlist) is not None:
                own = sp.csr_array(np.atleast_2d(selection.loadings))
                arrays = own.data, shortlist.numbers[own.indices], own.indptr
                self.loadings_ = sp.csr_array(arrays, (own.shape[0], shortlist.whole.n_terms))


@dataclass(eq=False, repr=False, kw_only=True)
class AnyLoss(Penalised):
    """A penalty that goes with every loss.

    Parameters
    ----------
    loss : str or loss
        "squared", for one column of y or several; "logistic", which makes a classifier; "poisson",
        "gamma", `Tweedie` or `NegativeBinomial`; "huber" or `Huber`; "quantile" or `Quantile`;
        "cox" or `Cox`.
    class_weight : None, "balanced" or dict by class
        With "logistic", multiplies the weight of each row. "balanced" gives all classes one total.
    """

    loss: str | Loss = "squared"
    class_weight: Any = None
    _allows_outputs = True

    @property
    def _given_loss(self) -> str | Loss:
        return self.loss
