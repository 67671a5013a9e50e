"""Runs a peer in R, by way of `r_peers.R` and a folder of arrays."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from harness import RSCRIPT, THREADS


def run_in_r(loss, X, y, *, peer="glmnet", limit=None, **given) -> dict[str, np.ndarray]:
    """The "seconds" of cv.glmnet by R's clock, and its results, as flat arrays by name.

    `given` may hold `weights`, `alphas`, `folds` from 0, `l1_ratio`, and the loss's `parameter`;
    glmnet's defaults stand for any that it lacks. The results are the held-out `losses`, and the
    `coefs` and `intercepts` of a path that has one output; or, given `new_X`, the `predictors`
    there at the best alpha. R is stopped after `limit` seconds.
    """
    arrays = {"n_rows": len(y), "y": y, **given}
    for name, matrix in {"X": X, "new_X": arrays.pop("new_X", None)}.items():
        if sp.issparse(matrix):
            own = sp.csc_array(matrix)
            arrays |= {name: own.data, f"{name}_rows": own.indices, f"{name}_starts": own.indptr}
            arrays[f"{name}_shape"] = own.shape
        elif matrix is not None:
            arrays |= {name: matrix, f"{name}_shape": matrix.shape}
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            np.asarray(values, float).ravel(order="F").tofile(Path(folder, name))
        (results := Path(folder, "results")).mkdir()
        command = [RSCRIPT, Path(__file__).with_suffix(".R"), folder, peer, loss, str(THREADS)]
        # Unlike the timeout of `run`, this ends R's workers too.
        subprocess.run(["timeout", str(limit or 0), *command], check=True)
        return {file.name: np.fromfile(file) for file in results.iterdir()}
