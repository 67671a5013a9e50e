"""Time and peak memory of a cross-validated lasso, at ten times the usual rows, terms and folds.

python benches/scaling.py

Each case runs in a process of its own. Memory is that process's peak, with its data and imports.
"""

import numpy as np
from harness import apart, print_header, print_row, weighed
from riata import CV, Lasso, basis

# Rows, inputs, the degree of the polynomial, and folds.
CASES = {
    "columns": (10_000, 100, 1, 10),
    "columns, rows x 10": (100_000, 100, 1, 10),
    "columns, terms x 10": (10_000, 1000, 1, 10),
    "columns, folds x 10": (10_000, 100, 1, 100),
    "products": (500, 100, 2, 10),
    "products, rows x 10": (5000, 100, 2, 10),
    "products, terms x 10": (500, 320, 2, 10),
    "products, folds x 10": (500, 100, 2, 100),
}


def measure(n_rows, n_inputs, degree, folds):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_inputs))
    y = X[:, :5].sum(axis=1) + X[:, 0] * X[:, 1] + rng.standard_normal(n_rows)
    model = Lasso(CV(folds), basis=basis.polynomial(degree), progress=False)
    cost = weighed(lambda: model.fit(X, y))[0]
    sizes = f"{n_rows:,}", f"{len(model.coef_):,}", folds
    return *sizes, f"{cost.seconds:.2f}", f"{cost.peak:.0f}", f"{cost.added:.0f}"


if __name__ == "__main__":
    print_header("<Case", "Rows", "Terms", "Folds", "Seconds", "Peak MB", "Added by the fit")
    for name, case in CASES.items():
        print_row(name, *apart(measure, *case))
