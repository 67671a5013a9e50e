"""The second lecture's claims: the lasso's rates, the oracle's, and a root that removes sigma."""

import itertools

import numpy as np
import pandas as pd
from _common import finish, new_axes, read_options
from riata import Lasso, SqrtLasso

N_TRUE = 3


def errors(model, n_rows, n_inputs, sigma=1):
    """Means over the draws, in units of sigma: the squared error of the fit, and the sum of the
    coefficients' absolute errors."""
    truth, found = sigma * (np.arange(n_inputs) < N_TRUE), []
    for seed in range(4 if options.quick else 20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_rows, n_inputs))
        model.fit(X, X @ truth + sigma * rng.normal(size=n_rows))
        misses = (model.predict(X) - X @ truth) / sigma
        found.append([np.mean(misses**2), np.abs(model.coef_ - truth).sum() / sigma])
    return np.mean(found, axis=0)


def alpha(n_rows, n_inputs):
    return np.sqrt(2 * np.log(n_rows * n_inputs) / n_rows)


def oracle(n_inputs):
    """Least squares on just the terms that matter."""
    factors = np.where(np.arange(n_inputs) < N_TRUE, 0, np.inf)
    return Lasso(0, penalty_factor=factors, fit_intercept=False)


options = read_options(__doc__)
left, middle, right = new_axes(3)
shapes = list(itertools.product((200, 400, 800, 1600), (10, 100, 1000)))
rates = np.array([np.log(n * p) / n for n, p in shapes])
fits, coefs = np.transpose([errors(Lasso(alpha(n, p)), n, p) for n, p in shapes])
best_fits, best_coefs = np.transpose([errors(oracle(p), n, p) for n, p in shapes])

slopes = {}
for ax, name, lasso, best, rate, label in [
    (left, "squared error of the fit", fits, best_fits, rates, "log(p n) / n"),
    (middle, "error of the coefficients", coefs, best_coefs, rates**0.5, "sqrt(log(p n) / n)"),
]:
    slopes[name], ratios = np.polyfit(np.log(rate), np.log(lasso), 1)[0], lasso / rate
    print(
        f"The {name} is {ratios.min():.1f} to {ratios.max():.1f} times {label}, "
        f"with a slope of {slopes[name]:.2f} in logs"
    )
    ax.plot(rate, lasso, "o", label="lasso")
    ax.plot(rate, best, "s", label="oracle")
    ax.set(xlabel=label, ylabel=name)
    ax.legend()
oracle_ratio = np.mean(best_fits * [n for n, _ in shapes]) / N_TRUE
print(f"The oracle's squared error is {oracle_ratio:.2f} times s / n, with s = {N_TRUE}")
prices = fits / best_fits
print(f"The lasso's is {prices.min():.0f} to {prices.max():.0f} times the oracle's")

sigmas = pd.Index([0.01, 0.1, 1, 10, 100], name="sigma")
models = {"lasso": Lasso(alpha(400, 500)), "square-root lasso": SqrtLasso(alpha(400, 500))}
table = {name: [errors(m, 400, 500, sigma)[0] for sigma in sigmas] for name, m in models.items()}
table = pd.DataFrame(table, sigmas)
print(table.round(3))
table.plot(ax=right, loglog=True, marker="o", ylabel="error / sigma^2", title="One alpha for all")
finish(options)
