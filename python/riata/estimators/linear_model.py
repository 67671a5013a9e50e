"""What every fitted linear model can do: name its terms and predict from the selected ones."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from riata._checks import require_count, require_number
from riata._runtime import threads_for
from riata._types import Floats, Ints
from riata.basis import Dictionary
from riata.basis.encodings import plain_level
from riata.estimators.parameters import refuse_unsaved
from riata.inputs import Schema, Table, Vector, read_data, read_table
from riata.inputs.product import finite_product
from riata.problem import Problem
from riata.results import effects, plots
from riata.results.path import Path
from riata.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class FixedEffects:
    """The absorbed levels that had weight, and their effects, as levels by alphas."""

    column: str | None
    levels: list[Any]
    effects: Floats

    def by_level(self, index: int) -> dict[Any, float]:
        return dict(zip(self.levels, self.effects[:, index].tolist(), strict=True))

    def at(self, given: Vector, index: int) -> Floats:
        codes, levels = given.labels()
        known = self.by_level(index)
        # A saved model holds such levels as dates and periods as text.
        wanted = [level if level in known else plain_level(level) for level in levels.tolist()]
        if new := [level for level in wanted if level not in known]:
            where = "absorb" if given.column is None else f"column {given.column!r}"
            raise ValueError(f"{where} has {len(new)} level(s) with no fixed effect: {new[:10]}")
        return np.array([known[level] for level in wanted])[codes]


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that a linear model keeps of its data. Nothing here but `path.coefs` spans all terms."""

    dictionary: Dictionary
    path: Path
    index: int
    """The point of the path that was chosen."""
    used: Ints
    """The terms that are selected anywhere on the path. The next two have a row for each."""
    limits: Floats
    deviations: Floats
    n_rows: int
    fixed_effects: FixedEffects | None
    has_offset: bool
    offset_column: str | None

    @classmethod
    def of(cls, problem: Problem, path: Path, index: int, offset: Vector | None = None) -> Fitted:
        fixed_effects, used = None, path.used()
        if problem.absorb is not None:
            effects = problem.fixed_effects(path)
            seen = ~np.isnan(effects[:, 0])
            levels = problem.absorb.levels[seen].tolist()
            fixed_effects = FixedEffects(problem.absorb.column, levels, effects[seen])
        return cls(
            problem.dictionary,
            replace(path, dictionary=problem.dictionary, deviations=None),
            index,
            used,
            problem.limits(used),
            path.known_deviations(problem.deviations),
            problem.n_rows,
            fixed_effects,
            offset is not None,
            None if offset is None else offset.column,
        )

    def places(self, terms: Ints) -> Ints:
        """Where some of the used terms are among them."""
        return np.searchsorted(self.used, terms).astype(np.int64)

    def standardised(self) -> Floats:
        """Each selected term's coefficient times its standard deviation."""
        terms, coefs = self.path.row(self.index)
        return coefs * self.deviations[self.places(terms)]


class Estimator(BaseEstimator):
    """The base of all of riata's estimators."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `riata.load` reads, and that holds no code."""
        from riata.storage import save  # which lists every estimator

        save(self, path)

    @staticmethod
    def _is_learnt(name: str) -> bool:
        """Whether an attribute is one that `fit` sets."""
        return name == "_fitted" or (name.endswith("_") and not name.startswith("__"))

    def _state_to_save(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if self._is_learnt(name)}

    def _forget(self) -> None:
        """Drop the results of an earlier fit, some of which the next may not have."""
        refuse_unsaved(self)
        for name in list(filter(self._is_learnt, vars(self))):
            delattr(self, name)

    def _remember(self, schema: Schema) -> None:
        self.n_features_in_ = schema.n_columns
        if schema.names is not None:
            self.feature_names_in_ = np.array(schema.names, dtype=object)

    def _align(self, X: Any, schema: Schema) -> Table:
        return schema.align(read_table(X), type(self).__name__)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = tags.target_tags.required = True
        return tags


class LinearModel(Estimator):
    """An estimator whose result is a path of coefficients over the terms of a basis."""

    n_jobs: int | None
    _family: ClassVar[str] = "least squares"

    def _store(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._remember(fitted.dictionary.schema)
        self.path_ = replace(fitted.path, deviations=fitted.deviations, chosen=fitted.index)
        self.coef_ = fitted.path.dense(fitted.index)
        self.intercept_ = float(fitted.path.intercepts[fitted.index])
        if (absorbed := fitted.fixed_effects) is not None:
            self.fixed_effects_ = absorbed.by_level(fitted.index)

    def _state_to_save(self) -> dict[str, Any]:
        state = super()._state_to_save()
        if "loadings_" in state:
            state["loadings_"] = np.where(self.coef_ != 0, state["loadings_"], np.nan)
        if "fixed_effects_" in state and (absorbed := self._fitted.fixed_effects) is not None:
            absorbed = replace(absorbed, levels=list(map(plain_level, absorbed.levels)))
            state["_fitted"] = replace(self._fitted, fixed_effects=absorbed)
            state["fixed_effects_"] = absorbed.by_level(self._fitted.index)
        return state

    @property
    def _model(self) -> Fitted:
        if not hasattr(self, "_fitted"):
            check_is_fitted(self)
        return self._fitted

    @property
    def selected_(self) -> list[str]:
        """The names of the terms whose coefficient is not 0, in order."""
        model = self._model
        return model.dictionary.names(model.path.row(model.index)[0])

    @property
    def terms_(self) -> list[dict[str, Any]]:
        """The selected terms as plain records: enough, with `intercept_`, to predict elsewhere."""
        model = self._model
        terms, coefs = model.path.row(model.index)
        parts = model.dictionary.records(terms), coefs.tolist(), model.limits[model.places(terms)]
        return [
            {
                **record,
                "limits": limits.tolist() if np.isfinite(limits).all() else None,
                "coefficient": coef,
            }
            for record, coef, limits in zip(*parts, strict=True)
        ]

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """The names of all terms."""
        return np.array(self._model.dictionary.renamed(input_features).names(), dtype=object)

    def summary(self) -> Summary:
        """The fit and its selected terms, with no standard errors: selection would void them.

        "standardised" is the coefficient times its term's standard deviation.
        """
        model = self._model
        columns = {
            "term": ["(intercept)", *self.selected_],
            "coefficient": [self.intercept_, *model.path.row(model.index)[1].tolist()],
            "standardised": [None, *model.standardised().tolist()],
        }
        if not getattr(self, "fit_intercept", True):
            columns = {heading: values[1:] for heading, values in columns.items()}
        return Summary(type(self).__name__, self._facts(), columns)

    def _facts(self) -> dict[str, Any]:
        """What `summary` states above its table."""
        model = self._model
        path, index = model.path, model.index
        loss = "MSE" if self._family == "least squares" else "deviance"
        facts: dict[str, Any] = {
            "Rows": model.n_rows,
            "Terms": model.dictionary.n_terms,
            "Selected": int(path.sizes[index]),
        }
        if (absorbed := model.fixed_effects) is not None:
            facts["Fixed effects"] = len(absorbed.levels)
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

    def plot_coefs(self, *, n_terms: int = 25, ax: Axes | None = None) -> Axes:
        """Draw the `n_terms` largest standardised coefficients."""
        model = self._model
        values = model.standardised()
        order = np.argsort(-np.abs(values), kind="stable")[: require_count("n_terms", n_terms)]
        names = model.dictionary.names(model.path.row(model.index)[0][order])
        return plots.plot_bars(names, values[order], len(values), ax)

    def plot_effect(self, column: str | int, X: Any, *, ax: Axes | None = None) -> Axes:
        """Draw the mean prediction over the rows of X, as one column is set to each of its values.

        It is on the scale of the linear predictor, and leaves out fixed effects and offsets.
        """
        model = self._model
        dictionary, (terms, coefs) = model.dictionary, model.path.row(model.index)
        if np.ndim(column):
            raise ValueError(
                f"plot_effect takes one column and then X, not {type(column).__name__}"
            )
        position = int(dictionary.schema.positions(column)[0])
        name = dictionary.schema.name(position)
        if position not in dictionary.inputs():
            raise ValueError(f"No term of this model's basis uses column {name!r}")
        table = self._align(X, dictionary.schema)
        values = effects.values_to_try(dictionary, table, position)
        selected = terms, coefs, model.limits[model.places(terms)]
        effect = self.intercept_ + effects.mean_effect(
            dictionary, table, position, values, selected
        )
        scale = {"logistic": "log-odds", "poisson": "log mean"}.get(self._family, "prediction")
        ax = plots.plot_effect(name, values, effect, f"average {scale}", ax)
        if not isinstance(values, list):
            plots.add_rug(ax, table.numbers([position]))
        return ax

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

    def _sum_of_terms(self, X: Any, index: int) -> Floats:
        model = self._model
        if model.dictionary.is_plain:
            product = finite_product(X, model.path.dense(index), self.n_jobs)
            if product is not None:
                return product
        table, (terms, coefs) = self._align(X, model.dictionary.schema), model.path.row(index)
        table.threads = threads_for(table.n_rows * max(len(terms), table.n_columns), self.n_jobs)
        design = model.dictionary.design(table, terms)
        design.use_threads(table.threads)
        limits = model.limits[model.places(terms)]
        return design.predict(np.arange(len(terms)), coefs[:, None], limits)[:, 0]

    def _linear_predictor(
        self, X: Any, alpha: float | str | None = None, absorb: Any = None, offset: Any = None
    ) -> Floats:
        model, index = self._model, self._index_of(alpha)
        absorbed = model.fixed_effects
        given = {
            "absorb": _argument(
                "absorb", absorb, absorbed is not None, getattr(absorbed, "column", None)
            ),
            "offset": _argument("offset", offset, model.has_offset, model.offset_column),
        }
        X, vectors = (
            read_data(X, **given) if any(v is not None for v in given.values()) else (X, {})
        )
        predictor = self._sum_of_terms(X, index)
        predictor += model.path.intercepts[index]
        if absorbed is not None and (levels := vectors["absorb"]) is not None:
            predictor += absorbed.at(levels, index)
        if (offsets := vectors.get("offset")) is not None:
            predictor += offsets.numbers()
        return predictor


def _argument(name: str, given: Any, was_fitted: bool, column: str | None) -> Any:
    """What `predict` is to use for an argument that goes with the rows."""
    if given is not None and not was_fitted and name == "absorb":
        raise ValueError("absorb was given, but the model was fitted without fixed effects")
    if given is None and was_fitted and column is None:
        raise ValueError(f"The model was fitted with {name}, so predict needs {name}= too")
    return column if given is None else given
