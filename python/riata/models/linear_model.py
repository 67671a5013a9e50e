"""What every fitted linear model can do: name its terms and predict from the selected ones."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import r2_score

from riata.basis.automatic import describe_resolution
from riata.data import Intake, open_data
from riata.data.blocks import Part
from riata.data.predict import predict_on
from riata.inputs.levels import to_labels
from riata.inputs.values import Values
from riata.losses import Logistic
from riata.models.explanation import Explained
from riata.results.comparison import Column
from riata.results.fitted import INTERCEPT, Caller, Fitted
from riata.results.overview import Overview
from riata.results.path import Path
from riata.results.review import HeldOut, reviewed
from riata.results.summary import Summary
from riata.rules import Selection
from riata.support.checks import require_number
from riata.support.types import Floats

# scikit-learn's selectors take a smaller coefficient for 0, whatever the units of its column.
_SELECTORS_ZERO = 1e-5


class LinearModel(Explained):
    """An estimator whose result is a path of coefficients over the terms of a basis."""

    missing: str = "error"
    feature_names: Any = None

    def _store(self, selection: Selection) -> None:
        problem, index = selection.problem, selection.index
        held_out = None
        if selection.cv is not None and selection.folded is not None:
            fits = None if selection.fold_fits is None else selection.fold_fits(index)
            held_out = HeldOut(selection.folded, selection.cv.mean[index], fits)
        model = Fitted.of(problem, selection.path, index)
        self._fitted = reviewed(model, problem, held_out, self.missing != "error")
        self._remember(selection.problem.dictionary.schema)
        if self.missing == "drop":
            self.rows_used_ = selection.problem.data.rows_with_weight()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def _state_to_save(self) -> dict[str, Any]:
        state = super()._state_to_save()
        if "loadings_" in state:
            state["loadings_"] = np.where(self.coef_ != 0, state["loadings_"], np.nan)
        return state

    @property
    def coef_(self) -> Floats:
        """The coefficients of all terms, in the terms' own units."""
        coefs = self._model.coefs
        # `SelectFromModel` offers an estimator no other way to say what it selected.
        if sys._getframe(1).f_globals.get("__name__") == "sklearn.feature_selection._base":
            return np.where(coefs == 0, 0, np.copysign(np.abs(coefs).clip(_SELECTORS_ZERO), coefs))
        return coefs

    @property
    def penalty(self) -> str:
        """scikit-learn's word for the kind of penalty: "l1" if it selects terms, and else "l2"."""
        return "l1"

    @property
    def intercept_(self) -> float:
        return float(self._model.path.intercepts[self._model.index])

    @property
    def path_(self) -> Path:
        return self._model.path

    @property
    def fixed_effects_(self) -> dict[Any, Any]:
        """Each absorbed level's effect beyond the intercept. Several factors have a dict each."""
        if not (model := self._model).fixed_effects:
            raise AttributeError("fixed_effects_ needs a model that was fitted with absorb")
        each = {
            own.column or k: own.by_level(model.index) for k, own in enumerate(model.fixed_effects)
        }
        return each if len(each) > 1 else each.popitem()[1]

    @property
    def selected_(self) -> list[str]:
        """The names of the terms whose coefficient is not 0, in order."""
        model = self._model
        return model.dictionary.names(model.path.row(model.index)[0])

    @property
    def terms_(self) -> list[dict[str, Any]]:
        """The selected terms as plain records: enough, with `intercept_`, to predict elsewhere."""
        return self._model.records()

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """The names of all terms."""
        return np.array(self._model.dictionary.renamed(input_features).names(), dtype=object)

    def summary(self) -> Summary:
        """The fit and what leads in it, with no standard errors: selection would void them.

        "standardised" is the coefficient times its term's standard deviation.
        """
        model = self._model
        columns = {
            "term": [INTERCEPT, *self.selected_],
            "coefficient": [self.intercept_, *model.path.row(model.index)[1].tolist()],
            "standardised": [None, *model.standardised().tolist()],
        }
        if not getattr(self, "fit_intercept", True):
            columns = {heading: values[1:] for heading, values in columns.items()}
        # Where each input is one term, the terms say it all.
        is_short = len(self.selected_) == len(importances := model.importances or {})
        shown = {} if is_short and model.dictionary.terms.shape[1] == 1 else importances
        options = "", shown, not model.dictionary.is_automatic
        return Overview(type(self).__name__, self._facts(), columns, *options)

    def _facts(self) -> dict[str, Any]:
        """What `summary` states above its table."""
        model = self._model
        path, index = model.path, model.index
        loss = model.loss.measure
        facts: dict[str, Any] = {
            "Rows": model.n_rows,
            "Terms": model.dictionary.n_terms,
            "Selected": int(path.sizes[index]),
        }
        if model.dictionary.is_automatic:
            facts["Resolution"] = describe_resolution(model.dictionary.atoms)
        if fills := model.dictionary.atoms.fills:
            facts["Numbers with holes"] = len(fills)
        if hasattr(self, "rows_used_"):
            facts["Rows dropped"] = int(np.sum(~self.rows_used_))
        if not model.loss.is_quadratic:
            facts["Loss"] = model.loss.name
        if model.fixed_effects:
            facts["Fixed effects"] = sum(len(own.levels) for own in model.fixed_effects)
        # A setting that the fit chose, or settled, has its parameter's name and an underscore.
        for name in self.get_params(deep=False):
            if isinstance(chosen := getattr(self, f"{name}_", None), float | int):
                facts[name] = chosen
        if getattr(self, "post", False):
            facts["Coefficients"] = "refitted with no penalty"
        facts[f"Training {loss}"] = float(path.losses[index])
        if hasattr(self, "cv_"):
            facts[f"Cross-validated {loss}"] = float(self.cv_.mean[index])
        if hasattr(self, "ic_"):
            facts[self.ic_.criterion.upper()] = float(self.ic_.values[index])
        if hasattr(self, "classes_"):
            facts["Event"] = str(self.classes_[1])
        return facts

    def _column(self) -> Column:
        """Its column in `riata.table`."""
        model, columns = self._model, self.summary().columns
        rows = zip(columns["term"], columns["coefficient"], strict=True)
        facts: dict[str, Any] = {"Model": type(self).__name__}
        facts |= {f"{own.column or 'absorb'} fixed effects": "Yes" for own in model.fixed_effects}
        estimates: dict[str, Any] = {term: (coef, None, None) for term, coef in rows}
        return Column(None, estimates, facts | {"Observations": model.n_rows})

    def predict_interval(
        self, X: Any, level: float = 0.9, *, absorb: Any = None, offset: Any = None
    ) -> Any:
        """A row of (low, high) for each row of X, which holds a new y with this probability.

        It comes from the errors on held-out folds, and is wider where those were larger.
        """
        model = self._model
        if model.intervals is None:
            raise ValueError(
                "predict_interval needs a regression whose alpha was cross-validated. A linear fit "
                "of a stream in one pass has no held-out errors either"
            )
        if require_number("level", level, 0, 1, above=True) == 1:
            raise ValueError("level must be below 1")
        predict = partial(model.interval, level=level, caller=self._caller)
        return predict_on(X, predict, np.zeros((0, 2)), **model.arguments(absorb, offset))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        return bundle | ({"text/html": self._repr_html_()} if "text/html" in bundle else {})

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """In a notebook, a fitted model shows its summary."""
        unfitted: Callable[[], str] = super()._repr_html_
        return self.summary()._repr_html_ if hasattr(self, "_fitted") else unfitted

    def _index_of(self, alpha: float | str | None) -> int:
        model = self._model
        if alpha is None:
            return model.index
        if isinstance(alpha, str) and alpha in ("min", "1se"):
            if not hasattr(self, "cv_"):
                raise ValueError(f"alpha={alpha!r} needs a model that was cross-validated")
            alpha = getattr(self.cv_, f"alpha_{alpha}")
        alpha = require_number("alpha, unless it is 'min' or '1se',", alpha, 0)
        index = int(np.argmin(np.abs(model.path.alphas - alpha)))
        if abs(model.path.alphas[index] - alpha) > 1e-9 * alpha:
            raise ValueError(
                f"alpha={alpha:g} is not on the path, whose nearest point is "
                f"{float(model.path.alphas[index])!r}. Use one of path_.alphas, or fit again"
            )
        return index

    def _predict(
        self,
        X: Any,
        alpha: Any,
        finish: Callable[[Floats], Values],
        absorb: Any = None,
        offset: Any = None,
    ) -> Any:
        """`finish` of the linear predictor. On a Dask collection it is lazy."""
        model = self._model
        predict = partial(_predict, model, finish, self._index_of(alpha), self._caller)
        return predict_on(X, predict, finish(np.zeros(0)), **model.arguments(absorb, offset))

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        clusters: Any = None,
        absorb: Any = None,
        offset: Any = None,
    ) -> float:
        """R squared, or a classifier's accuracy. It takes whatever `fit` takes."""
        model = self._model
        given = {"y": y, "sample_weight": sample_weight, "clusters": clusters}
        intake = Intake(self.missing, {}, model.loss.is_classifier, self.feature_names)
        data = open_data(X, given | model.arguments(absorb, offset), self.n_jobs, intake)
        parts = data.reduce(partial(_outcomes, model, self._caller), add)
        observed, predicted, weights = map(np.concatenate, zip(*parts, strict=True))
        if model.loss.is_classifier:
            return float(np.average(observed == predicted, weights=weights))
        return float(r2_score(observed, predicted, sample_weight=weights))


def _predict(
    model: Fitted,
    finish: Callable[[Floats], Values],
    index: int,
    caller: Caller,
    X: Any,
    **given: Any,
) -> Values:
    return finish(model.linear_predictor(X, index, caller, **given))


def _outcomes(model: Fitted, caller: Caller, part: Part) -> list[tuple[Values, Values, Floats]]:
    """y, its prediction and the weights. Classes are given by their numbers."""
    loss, y = model.loss, part.vector("y")
    predicted = loss.predict(model.on_table(part.table, part.vectors, model.index, caller))
    if not isinstance(loss, Logistic):
        return [(y.matrix(), predicted, part.weights)]
    return [(loss.number(*y.labels()), loss.number(*to_labels(predicted)), part.weights)]
