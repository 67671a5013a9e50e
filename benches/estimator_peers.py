"""Other libraries' paths, for `estimators.py`.

Each function takes standardised X, y and falling alphas, and returns the coefficients, as alphas by
terms, and the intercepts. Libraries are imported on use, and run at their default tolerances.
"""

from itertools import combinations

import numpy as np
from r_peers import run_in_r

GROUP_SIZE = 5


def centred(coefs, y):
    """X is centred, so every intercept is the mean of y."""
    return coefs, np.full(len(coefs), y.mean())


def sklearn_net(X, y, alphas, l1_ratio=1.0):
    from sklearn.linear_model import enet_path

    return centred(enet_path(X, y - y.mean(), l1_ratio=l1_ratio, alphas=alphas)[1].T, y)


def sklearn_ridge(X, y, alphas):
    """A copy of y for each alpha lets one SVD serve them all."""
    from sklearn.linear_model import Ridge

    fit = Ridge(len(y) * alphas, solver="svd").fit(X, np.tile(y[:, None], len(alphas)))
    return fit.coef_, fit.intercept_


def sklearn_matching_pursuit(X, y, sizes):
    """Cheaper than forward selection: it ranks terms by correlation with the residuals alone."""
    from sklearn.linear_model import orthogonal_mp

    size, y0 = int(sizes[-1]), y - y.mean()
    coefs = orthogonal_mp(X, y0, n_nonzero_coefs=size, precompute="auto", return_path=True).T
    return centred(np.vstack([np.zeros(X.shape[1]), coefs]), y)


def adelie_path(X, y, alphas, family="gaussian", l1_ratio=1.0, grouped=False):
    import adelie

    groups = np.arange(0, X.shape[1], GROUP_SIZE) if grouped else None
    settings = {"alpha": l1_ratio, "groups": groups, "early_exit": False, "progress_bar": False}
    state = adelie.grpnet(X, getattr(adelie.glm, family)(y), lmda_path=alphas, **settings)
    return state.betas.toarray(), state.intercepts


def pycasso_path(X, y, alphas, **settings):
    import pycasso

    solver = pycasso.Solver(X, y, lambdas=alphas, standardize=False, **settings)
    solver.train()
    return solver.coef()["beta"], solver.coef()["intercept"]


def glum_path(X, y, alphas, family):
    from glum import GeneralizedLinearRegressor

    fit = GeneralizedLinearRegressor(
        family=family, alpha=list(alphas), alpha_search=True, l1_ratio=1
    )
    return fit.fit(X, y).coef_path_, fit.intercept_path_


def skglm_path(X, y, alphas, penalty, *parameters):
    from skglm import datafits, penalties, solvers

    strategy = "fixpoint" if penalty == "L0_5" else "subdiff"
    solver = solvers.AndersonCD(fit_intercept=False, ws_strategy=strategy)
    own = getattr(penalties, penalty)(alphas[0], *parameters)
    return centred(skglm_warm_starts(solver, X, y - y.mean(), datafits.Quadratic(), own, alphas), y)


def skglm_groups(X, y, alphas):
    from skglm import datafits, penalties, solvers
    from skglm.utils.data import grp_converter

    indices, starts = grp_converter(GROUP_SIZE, X.shape[1])
    weights = np.full(len(starts) - 1, np.sqrt(GROUP_SIZE))
    penalty = penalties.WeightedGroupL2(alphas[0], weights, starts, indices)
    datafit, solver = datafits.QuadraticGroup(starts, indices), solvers.GroupBCD()
    return centred(skglm_warm_starts(solver, X, y - y.mean(), datafit, penalty, alphas), y)


def skglm_warm_starts(solver, X, y, datafit, penalty, alphas):
    coefs, start = [], np.zeros(X.shape[1])
    for alpha in alphas:
        penalty.alpha = alpha
        start = solver.solve(X, y, datafit, penalty, start.copy(), X @ start)[0]
        coefs.append(start)
    return np.array(coefs)


def fused_as_lasso(lasso, X, y, alphas):
    """The steps between neighbours are a lasso on sums of columns, with the level unpenalised."""
    sums = X[:, ::-1].cumsum(axis=1)[:, ::-1]
    level, rest = sums[:, 0] / (sums[:, 0] @ sums[:, 0]), sums[:, 1:]
    slopes, slope = level @ rest, level @ y
    partial = np.asfortranarray(rest - np.outer(sums[:, 0], slopes))
    steps = lasso(partial, y - slope * sums[:, 0], alphas)[0]
    return centred(np.column_stack([slope - steps @ slopes, steps]).cumsum(axis=1), y)


def two_lassos(lasso, X, y, alphas, first_alpha):
    """The adaptive lasso, as a lasso on the first one's terms times their coefficients."""
    first = lasso(X, y, first_alpha * np.geomspace(8, 1, 5))[0][-1]
    terms, coefs = np.flatnonzero(first), np.zeros((len(alphas), X.shape[1]))
    sizes = np.abs(first[terms])
    coefs[:, terms] = lasso(np.asfortranarray(X[:, terms] * sizes), y, alphas)[0] * sizes
    return centred(coefs, y)


def whitened_lasso(lasso, X, y, alphas, ridge):
    """Lava, as a lasso on data from which ridge's part has been taken."""
    n, y0 = len(y), y - y.mean()
    values, vectors = np.linalg.eigh((X @ X.T if n < X.shape[1] else X.T @ X) / n)
    values, vectors = values[values > 1e-9], vectors[:, values > 1e-9]
    left = vectors if n < X.shape[1] else X @ vectors / np.sqrt(n * values)
    taken = left * (1 - np.sqrt(ridge / (values + ridge)))
    whitened = np.asfortranarray(X - taken @ (left.T @ X))
    sparse = lasso(whitened, y0 - taken @ (left.T @ y0), alphas)[0]
    duals = (y0 - sparse @ X.T) @ left / (values + ridge) @ left.T
    return centred(sparse + duals @ X / n, y)


def every_subset(X, y, sizes):
    """Solves all subsets of each size from the Gram matrix, in one batch."""
    gram, products, coefs = X.T @ X, X.T @ y, np.zeros((len(sizes), X.shape[1]))
    for size in range(1, len(sizes)):
        subsets = np.array(list(combinations(range(X.shape[1]), size)))
        blocks = gram[subsets[:, :, None], subsets[:, None, :]]
        solutions = np.linalg.solve(blocks, products[subsets, None])[..., 0]
        best = np.argmax((solutions * products[subsets]).sum(axis=1))
        coefs[size, subsets[best]] = solutions[best]
    return centred(coefs, y)


def glmnet_cv(X, y, alphas, folds, family="gaussian", l1_ratio=1.0):
    """The seconds that cv.glmnet takes, and its least held-out loss."""
    found = run_in_r(family, X, y, alphas=alphas, folds=folds, l1_ratio=l1_ratio)
    return found["seconds"][0], found["losses"].min()
