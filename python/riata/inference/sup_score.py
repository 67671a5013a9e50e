"""Tests on the largest of the terms' scores, each divided by its standard error.

Under the hypothesis that no term matters the residuals are known, so no lasso is needed. The same
test, of `y - effect * d` against the instruments, gives a confidence set for the effect. Each
instrument accepts the effects that satisfy a quadratic inequality, so that set needs no grid.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from riata.basis import Basis
from riata.data import Variables, open_data, read_problem
from riata.data.clusters import clusters_of, count_clusters
from riata.data.covariances import SPANNED
from riata.data.scores import Partialled
from riata.inference.effects import correction
from riata.inference.sample import Sample
from riata.losses import Squared
from riata.results.summary import Summary
from riata.rules.loadings import Spread
from riata.rules.plugin import bonferroni, is_robust
from riata.support.checks import require_count
from riata.support.types import Floats, Ints


@dataclass(frozen=True)
class SupScore:
    """The result of `sup_score_test`."""

    statistic: float
    p_value: float
    critical_value: float
    """At 5%."""
    term: str
    """The term with the largest score."""
    n_terms: int

    def summary(self) -> Summary:
        """The result as text, HTML or LaTeX."""
        facts = {"terms": self.n_terms, "largest score": self.term, "statistic": self.statistic}
        facts |= {"5% critical value": self.critical_value, "p": self.p_value}
        return Summary("Sup-score test that no term matters", facts)


def sup_score_test(
    X: Any,
    y: Any,
    *,
    basis: Basis | None = None,
    keep: Any = None,
    errors: str = "robust",
    sample_weight: Any = None,
    clusters: Any = None,
    absorb: Any = None,
    n_draws: int = 2000,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> SupScore:
    """Test that no term beyond `keep` matters: an F test for when there are too many terms.

    The p-value comes from `n_draws` of a multiplier bootstrap, and so is above `1 / (n_draws + 1)`
    or equal to it. The other arguments are those of `Lasso`, its `fit` and `PlugIn`.
    """
    require_count("n_draws", n_draws)
    given = {"sample_weight": sample_weight, "clusters": clusters, "absorb": absorb}
    data = open_data(X, given | {"y": y}, n_jobs, in_memory_for="sup_score_test")
    problem = read_problem(data, Squared(), basis, keep)
    if robust := is_robust(errors, problem):
        count_clusters(problem)
    terms = Partialled(problem, problem.dictionary.kept)
    spread = Spread.of_regression(terms, terms.kept, robust)
    loadings, tested = spread.loadings, np.flatnonzero(spread.loadings > 0)
    if not len(tested) or spread.sigma <= SPANNED * problem.scales.deviations[-1]:
        raise ValueError(
            "There is nothing to test: y, or every term, is constant or spanned by keep and absorb"
        )
    ratios = np.sqrt(problem.n_rows) * np.abs(terms.covariances()[tested]) / loadings[tested]
    maxima = spread.maxima(loadings, n_draws, random_state)
    return SupScore(
        float(ratios.max()),
        (1 + int(np.sum(maxima >= ratios.max()))) / (1 + n_draws),
        float(np.quantile(maxima, 0.95)),
        problem.dictionary.names(tested[[ratios.argmax()]])[0],
        len(tested),
    )


def score_lines(sample: Sample, controls: Ints) -> dict[str, Floats]:
    """Each instrument's score and its variance, as functions of the effect.

    At `effect = origin + unit * t`, the score is `scores @ [1, -t]` and its variance is
    `variances @ [1, -2 t, t^2]`.
    """
    left, rank = sample.residuals(Variables.stack([sample.problem.y, sample.treatments]), controls)
    y, d = left[0], left[1]
    d_size = np.sqrt(sample.moments(d, d).item())
    origin = sample.moments(d, y).item() / d_size**2
    y = y - d * origin
    y_size = np.sqrt(sample.moments(y, y).item()) or d_size
    y, d = y * (1 / y_size), d * (1 / d_size)
    terms, clusters = Partialled(sample.problem, controls), clusters_of(sample.problem)
    yy, dd, both = (terms.squares(terms.robust(own), clusters) for own in (y, d, y + d))
    scores = sample.problem.scan(Variables.stack([y, d]))
    is_instrument = np.isin(np.arange(len(yy)), sample.instruments) & (yy + dd > 0)
    sizes = (yy + dd)[is_instrument, None]
    variances = np.column_stack([yy, (both - yy - dd) / 2, dd])[is_instrument]
    return {
        "scale": np.array([origin, y_size / d_size]),
        "scores": scores[:2].T[is_instrument] / np.sqrt(sizes),
        "variances": variances * correction(sample, rank) / sizes,
    }


def accepted_effects(lines: dict[str, Floats], significance: float) -> Floats:
    """The intervals of effects at which no instrument's score passes the Bonferroni bound."""
    (y, d), (origin, unit) = lines["scores"].T, lines["scale"]
    yy, yd, dd = lines["variances"].T * bonferroni(significance, max(len(y), 1)) ** 2
    # Each instrument accepts the t with a t^2 - 2 b t + c <= 0.
    a, b, c = d * d - dd, y * d - yd, y * y - yy
    a = np.where(a == 0, np.finfo(np.float64).eps, a)
    reach = np.sqrt(np.maximum(b * b - a * c, 0)) / np.abs(a)
    lows, highs = b / a - reach, b / a + reach
    low, high = lows[a > 0].max(initial=-np.inf), highs[a > 0].min(initial=np.inf)
    # A weak instrument instead rejects what lies between its roots.
    is_gap, pieces = (a < 0) & (reach > 0), []
    for start, end in sorted(zip(lows[is_gap], highs[is_gap], strict=True)):
        pieces.append((low, min(start, high)))
        low = max(low, end)
    pieces = [piece for piece in [*pieces, (low, high)] if piece[0] <= piece[1]]
    return np.asarray(origin + unit * np.reshape(pieces, (-1, 2)))


def describe_set(intervals: Floats) -> str:
    """A union of intervals, as text."""
    return " and ".join(f"[{low:.5g}, {high:.5g}]" for low, high in intervals) or "empty"
