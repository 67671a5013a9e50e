"""A linear model's shortcut on a plain matrix, which validates and multiplies in one pass."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from riata import _core
from riata.inputs.sources import as_block
from riata.support.threads import threads_for
from riata.support.types import Floats

_COMPRESSED = sp.csr_array, sp.csr_matrix, sp.csc_array, sp.csc_matrix


def finite_product(X: Any, coefs: Floats, n_jobs: int | None) -> Floats | None:
    """`X @ coefs.T`, or None if X needs reading as a table, or has a fault for that to name.

    Zero times NaN or infinity is NaN, so a finite product vouches for all of X.
    """
    is_dense = type(X) in (np.ndarray, np.memmap)
    is_sparse = isinstance(X, _COMPRESSED)
    if not (is_dense or is_sparse) or X.shape[1:] != coefs.shape[-1:] or not X.shape[0]:
        return None
    if is_sparse and X.dtype.kind in "iuf" and X.dtype.itemsize <= coefs.itemsize:
        product: Floats = X @ coefs.T
    elif is_dense and X.dtype in (np.float64, np.float32):
        product = _core.multiply(as_block(X), coefs.ravel(), threads_for(X.size, n_jobs))
        product = product.reshape(-1, *coefs.shape[:-1])
    else:
        return None
    return product if np.isfinite(product).all() else None
