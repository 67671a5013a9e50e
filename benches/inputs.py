"""Simulated inputs that several benchmarks share."""

import numpy as np
import scipy.sparse as sp


def correlated(rng: np.random.Generator, n: int, p: int, rho: float) -> np.ndarray:
    """Gaussian columns with corr(x_j, x_k) = rho ** |j - k|, in NumPy's usual row order."""
    X = np.asfortranarray(rng.standard_normal((n, p)))
    for j in range(1, p if rho else 0):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return np.ascontiguousarray(X)


def word_counts(rng: np.random.Generator, n: int, p: int, words_per_row: int) -> sp.csc_matrix:
    """Of words with Zipf frequencies, but for those that are in fewer than five rows."""
    frequency = 1 / np.arange(10, p + 10)
    words = rng.choice(p, n * words_per_row, p=frequency / frequency.sum())
    rows = np.repeat(np.arange(n), words_per_row)
    X = sp.csc_matrix((np.ones(len(words)), (rows, words)), shape=(n, p))
    return X[:, X.getnnz(axis=0) >= 5]
