"""On how many rows two terms are both nonzero: L' R, for 0/1 matrices of the terms' supports.

The work follows the nonzeros, not the candidate products, and goes by chunks of rows.
"""

from itertools import pairwise
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from riata.basis.atoms import Terms
from riata.basis.terms import ranges, require_terms

Support: TypeAlias = "sp.csr_array[np.float64]"

_ENTRIES_PER_CHUNK = 1 << 20
# A dense product does a multiplication about this many times faster than a sparse one.
_DENSE_ADVANTAGE = 50


def count_overlaps(support: Support, left: Terms, right: Terms, min_count: int) -> Support:
    """The rows that terms share, exactly up to `min_count`. Atoms are columns of `support`."""
    n_rows, candidates = support.shape[0], len(left) * len(right)
    # A column of ones stands for the padding.
    support = sp.hstack([support, sp.csr_array(np.ones((n_rows, 1)))], format="csr")
    per_row = np.diff(support.indptr).astype(np.float64)
    degree = max(left.shape[1], right.shape[1])
    count = max(len(left), len(right))
    work = np.cumsum(per_row * np.minimum(per_row ** min(degree - 1, 30), count))
    ends = np.flatnonzero(np.diff(work // _ENTRIES_PER_CHUNK)) + 1
    counts = sp.csr_array((len(left), len(right)))
    for start, end in pairwise([0, *ends.tolist(), n_rows]):
        rows = support[start:end]
        first, second = _of_terms(rows, left), _of_terms(rows, right)
        products = int(np.diff(first.indptr).astype(np.int64) @ np.diff(second.indptr))
        require_terms(min(candidates, counts.nnz + products) // (degree + 1), "about ")
        if candidates * (end - start) < _DENSE_ADVANTAGE * products:
            counts = counts + sp.csr_array(first.toarray().T @ second.toarray())
        else:
            counts = counts + sp.csr_array(first.T) @ second
        if counts.nnz == candidates and counts.data.min() >= min_count:
            break
    return counts


def _of_terms(support: Support, terms: Terms) -> Support:
    """The supports of distinct `terms`, extended by one atom at a time."""
    n_rows, width = support.shape
    rows, prefixes = np.arange(n_rows), np.zeros(n_rows, dtype=np.int64)
    prefix_of_term = np.zeros(len(terms), dtype=np.int64)
    for atoms in terms.T % width:
        known, prefix_of_term = np.unique(prefix_of_term * width + atoms, return_inverse=True)
        choices = np.unique(atoms)
        options = support[:, choices]
        lengths = np.diff(options.indptr)[rows].astype(np.int64)
        chosen = choices[options.indices[ranges(options.indptr[rows].astype(np.int64), lengths)]]
        extended = np.repeat(prefixes, lengths) * width + chosen
        places = np.searchsorted(known, extended).clip(max=len(known) - 1)
        found = known[places] == extended
        rows, prefixes = np.repeat(rows, lengths)[found], places[found]
    entries = (np.ones(len(rows)), (rows, np.argsort(prefix_of_term)[prefixes]))
    return sp.csr_array(entries, shape=(n_rows, len(terms)))
