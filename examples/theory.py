"""The second lecture's claims: the lasso's error goes as log(p) / n, and a root removes sigma."""

import itertools

import numpy as np
import pandas as pd
from _common import finish, new_axes, read_options
from riata import Lasso, SqrtLasso


def error(model, n_rows, n_inputs, sigma):
    """The mean squared distance of the fit from the true mean, over sigma squared."""
    errors = []
    for seed in range(2 if options.quick else 20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_rows, n_inputs))
        mean = sigma * X[:, :3].sum(axis=1)
        model.fit(X, mean + sigma * rng.normal(size=n_rows))
        errors.append(np.mean((model.predict(X) - mean) ** 2) / sigma**2)
    return np.mean(errors)


def alpha(n_rows, n_inputs):
    return np.sqrt(2 * np.log(n_rows * n_inputs) / n_rows)


options = read_options(__doc__)
left, right = new_axes(2)
shapes = list(itertools.product((200, 400, 800, 1600), (10, 100, 1000)))
rates = np.array([np.log(n * p) / n for n, p in shapes])
errors = np.array([error(Lasso(alpha(n, p)), n, p, 1) for n, p in shapes])
slope = np.polyfit(np.log(rates), np.log(errors), 1)[0]
ratios = errors / rates
print(f"Slope in logs: {slope:.2f}. Error over rate: {ratios.min():.1f} to {ratios.max():.1f}")
left.plot(rates, errors, "o", np.sort(rates), 6 * np.sort(rates), "-")
left.legend(["lasso", "2 s log(p n) / n, with s = 3"])
left.set(xlabel="log(p n) / n", ylabel="error")

sigmas = pd.Index([0.01, 0.1, 1, 10, 100], name="sigma")
models = {"lasso": Lasso(alpha(400, 500)), "square-root lasso": SqrtLasso(alpha(400, 500))}
table = {name: [error(m, 400, 500, sigma) for sigma in sigmas] for name, m in models.items()}
table = pd.DataFrame(table, sigmas)
print(table.round(3))
table.plot(ax=right, loglog=True, marker="o", ylabel="error / sigma^2", title="One alpha for all")
finish(options)
