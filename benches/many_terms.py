"""Fits with tens of millions of generated terms, and one with a very large factor.

    python benches/many_terms.py [JOB ...]

Each job runs in a process of its own. Off the clock, NumPy recomputes the optimality conditions of
the mice's fits over all pairs. RIATA_DATA names a folder with mice.npz, which holds the `genotypes`
and `weight` of the mice in R's package BGLR (Valdar et al., 2006).
"""

import sys

import numpy as np
import pandas as pd
from harness import apart, data_file, print_header, print_row, timed, weighed
from riata import CV, Lasso, basis

COLUMNS_AT_ONCE = 500


def worst_gradient(model: Lasso, X: np.ndarray, y: np.ndarray) -> float:
    """Over all pairs, as a share of the term's penalty. At an optimum it is 1."""
    is_centred = model.path_.dictionary.atoms.profile.centred
    Z, (n, first), errors = X - is_centred * X.mean(axis=0), X.shape, y - model.predict(X)
    loadings, known, others, least = getattr(model, "loadings_", None), 0.0, 0.0, np.inf
    for start in range(0, len(X.T), COLUMNS_AT_ONCE):
        left, right = Z[:, start : start + COLUMNS_AT_ONCE], Z[:, start:]
        pairs = np.triu_indices(len(left.T), m=len(right.T))
        means, squares = (left.T @ right)[pairs] / n, ((left**2).T @ right**2)[pairs] / n
        gradients = np.abs((left * errors[:, None]).T @ right)[pairs] / n
        varies = squares - means**2 > 1e-10 * squares
        deviations = np.sqrt(np.where(varies, squares - means**2, np.inf))
        if loadings is not None:
            own = loadings[:, first : (first := first + len(means))].tocoo()
            known = max(known, (gradients[own.col] / own.data).max(initial=0))
            least = min(least, (own.data / deviations[own.col]).min(initial=np.inf))
            gradients[own.col] = 0
        others = max(others, (gradients / deviations).max())
    # The plug-in rule has one floor under all loadings, as a multiple of the term's deviation.
    return max(known, others / (1 if loadings is None else least)) / model.alpha_


def mice(alpha) -> list[str]:
    data = np.load(data_file("mice").with_name("mice.npz"))
    X, y = data["genotypes"], data["weight"]
    single = X.astype(np.float32)
    unit = timed(lambda own=single: len(own.T @ own), 3)[0]
    del single
    model = Lasso(alpha, basis=basis.polynomial(2), extrapolate=None)
    cells = fitted(model, X, y)
    remark = f"{float(cells[3]) / unit:.0f} times NumPy's `X.T @ X` in single precision"
    return [*cells, f"{remark}; largest gradient {worst_gradient(model, X, y):.5f} of its penalty"]


def triples(alpha) -> list[str]:
    rng = np.random.default_rng(0)
    X, planted = rng.standard_normal((500, 1000)), np.sort(rng.choice(1000, (3, 3), replace=False))
    model = Lasso(alpha, basis=basis.polynomial(3))
    cells = fitted(model, X, X[:, planted].prod(axis=2).sum(axis=1) + rng.standard_normal(500))
    found = sum("*".join(f"c(x{k})" for k in own) in model.selected_ for own in planted)
    return [*cells, f"finds {found} of 3 planted triples"]


def levels(alpha) -> list[str]:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((1_000_000, 3)), columns=list("abc"))
    codes = rng.integers(50_000, size=len(table))
    y = table["a"] + rng.standard_normal(50_000)[codes] + rng.standard_normal(len(table))
    return [*fitted(Lasso(alpha), table.assign(g=pd.Categorical(codes)), y), ""]


def fitted(model: Lasso, X, y) -> list[str]:
    cost = weighed(lambda: model.fit(X, y))[0]
    sizes = len(y), model.path_.coefs.shape[1], len(model.selected_)
    return [*(f"{size:,}" for size in sizes), f"{cost.seconds:.1f}", f"{cost.peak:,.0f}"]


JOBS = {
    "mice, plug-in": (mice, "plugin"),
    "mice, 5 folds": (mice, CV(5)),
    "triples, plug-in": (triples, "plugin"),
    "triples, 5 folds": (triples, CV(5)),
    "a factor, 10 folds": (levels, "cv"),
}

if __name__ == "__main__":
    print_header("<Job", "Rows", "Terms", "Selected", "Seconds", "Peak MB", "<Check")
    for name in sys.argv[1:] or JOBS:
        print_row(name, *apart(*JOBS[name]))
