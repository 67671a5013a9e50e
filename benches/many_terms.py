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


def refitted_errors(model: Lasso, Z: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Those of least squares on the selected terms, which the plug-in rule's loadings come from."""
    columns = [np.ones(len(y))]
    for term in model.terms_:
        own = [own["position"] for own in term["factors"] for _ in range(own["power"])]
        columns.append((Z if len(own) > 1 else X)[:, own].prod(axis=1))
    design = np.column_stack(columns)
    return (y - design @ np.linalg.lstsq(design, y)[0]) * np.sqrt(len(y) / (len(y) - len(columns)))


def worst_gradient(model: Lasso, X: np.ndarray, y: np.ndarray) -> float:
    """Over all pairs, as a share of the term's penalty. At an optimum it is 1."""
    is_centred = model.path_.dictionary.atoms.profile.centred
    Z, n, errors, worst = X - is_centred * X.mean(axis=0), len(y), y - model.predict(X), 0.0
    refit = refitted_errors(model, Z, X, y) if model.alpha == "plugin" else None
    for start in range(0, len(X.T), COLUMNS_AT_ONCE):
        left, right = Z[:, start : start + COLUMNS_AT_ONCE], Z[:, start:]
        means, squares = left.T @ right / n, (left**2).T @ right**2 / n
        variances = squares - means**2
        varies = variances > 1e-10 * squares
        if refit is not None:
            weighted = left * refit[:, None] ** 2 / n
            robust = (weighted * left).T @ right**2 - 2 * means * (weighted.T @ right)
            variances = np.maximum(robust + means**2 * refit.var(), variances * refit.var())
        gradients = (left * errors[:, None]).T @ right / n
        worst = max(worst, np.abs(gradients[varies] / np.sqrt(variances[varies])).max())
    return worst / model.alpha_


def mice(alpha) -> list[str]:
    data = np.load(data_file("mice").with_name("mice.npz"))
    X, y = data["genotypes"], data["weight"]
    single = X.astype(np.float32)
    unit = timed(lambda own=single: own.T @ own, 2)[0]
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
