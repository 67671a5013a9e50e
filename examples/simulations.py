"""The first lecture's two simulations, over many draws and on to 200 inputs (21,900 terms)."""

import itertools

import numpy as np
import pandas as pd
from _common import finish, new_axes, read_options
from riata import CV, Lasso, SeriesRegression, basis
from sklearn.model_selection import cross_val_predict


def draw(rng, design, n_rows, n_inputs):
    # With one input, the second design's other four are there but unobserved.
    X = rng.normal(size=(n_rows, max(n_inputs, 5)))
    noise = rng.normal(size=n_rows)
    first, others = X[:, 0], X[:, 1:5]
    if design == 1:
        return X[:, :n_inputs], first + 0.25 * noise
    rest = others.sum(axis=1) + (others @ [1, -1, 1, -1]) ** 2 + noise
    return X[:, :n_inputs], np.exp(-first / 2) + 0.75 * first.clip(0) + 0.1 * rest


def cv_error(model, X, y):
    """The five-fold error: for a lasso, at the alpha that it chose."""
    if hasattr(model, "cv_"):
        return model.cv_.mean.min()
    # With more inputs than training rows, least squares has no unique fit.
    if X.shape[1] >= 0.8 * len(y):
        return np.nan
    return np.mean((y - cross_val_predict(model, X, y, cv=5)) ** 2)


options = read_options(__doc__)
inputs, n_draws = ((1, 5, 20), 1) if options.quick else ((1, 5, 20, 50, 90, 100, 200), 10)
settings = [(1, 100), (2, 100), (2, 200)]
models = {
    "OLS": SeriesRegression(basis.linear()),
    "lasso": Lasso(CV(5)),
    "nonlinear lasso": Lasso(CV(5), basis=basis.polynomial(2) + basis.piecewise(4)),
}
tables = {}
for ax, (design, n_rows) in zip(new_axes(3), settings, strict=True):
    records = []
    for n_inputs, seed in itertools.product(inputs, range(n_draws)):
        rng = np.random.default_rng(seed)
        (X, y), (new_X, new_y) = (draw(rng, design, size, n_inputs) for size in (n_rows, 2000))
        for name, model in models.items():
            if name != "OLS" or n_inputs < n_rows:
                error = np.mean((new_y - model.fit(X, y).predict(new_X)) ** 2)
                records.append((name, n_inputs, cv_error(model, X, y), error))
    errors = pd.DataFrame(records, columns=["model", "inputs", "CV", "test"])
    table = tables[design, n_rows] = errors.pivot_table(["CV", "test"], "model", "inputs")
    title = f"Design {design}, n = {n_rows}"
    print(f"{title}: mean squared errors", table.round(3).to_string(), sep="\n")
    table["test"].T.plot(ax=ax, loglog=True, marker="o", title=title, ylabel="mean test MSE")
finish(options)
