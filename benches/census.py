"""The census with all one-, two- and three-way indicators, beside glmnet on the stored matrix.

    python benches/census.py

glmnet gets the alphas that riata's automatic grid chose, and its clock starts once the matrix is
built. RIATA_DATA names the folder that holds the census.
"""

import numpy as np
import scipy.sparse as sp
from harness import THREADS, print_header, print_row, timed
from memory import census
from r_peers import run_in_r
from riata import CV
from riata.inputs import read_table

if __name__ == "__main__":
    model, X, y = census()
    folds = np.arange(len(y)) % 10
    seconds = timed(lambda: model.set_params(alpha=CV(folds), n_jobs=THREADS).fit(X, y))[0]
    design = model.path_.dictionary.design(read_table(X))
    starts, rows, values = design.sparse_columns(np.arange(design.n_terms))
    stored = sp.csc_array((values, rows, starts), shape=(len(y), design.n_terms))
    peer = run_in_r("squared", stored, y, alphas=model.path_.alphas, folds=folds)
    print_header("<Solver", "Seconds", "Least held-out loss")
    print_row("riata", f"{seconds:.2f}", f"{model.cv_.mean.min():.6f}")
    print_row("glmnet", f"{peer['seconds'][0]:.2f}", f"{peer['losses'].min():.6f}")
