"""Time and memory of each family of estimators, at its usual size and at ten times that.

    python benches/scaling.py [ESTIMATOR ...]

Each case runs in a process of its own, with default settings. Memory is what the fit adds.
"""

import sys

import numpy as np
import pandas as pd
import riata
from harness import apart, print_header, print_row, weighed

# Rows, numeric inputs, and the levels of a factor.
SIZES = {
    "Usual": (3000, 20, 50),
    "Rows x 10": (30_000, 20, 50),
    "Inputs x 10": (3000, 200, 50),
    "Rows and levels x 10": (30_000, 20, 500),
}
# The class, its parameters, and the arguments of `fit`.
ESTIMATORS = {
    "Lasso": ("Lasso", {}, {}),
    "Lasso, plug-in": ("Lasso", {"alpha": "plugin", "post": True}, {}),
    "Lasso, absorbed": ("Lasso", {}, {"absorb": "g"}),
    "ElasticNet, BIC": ("ElasticNet", {"alpha": "bic"}, {}),
    "Ridge": ("Ridge", {}, {}),
    "Lava": ("Lava", {}, {}),
    "MCP": ("MCP", {}, {}),
    "AdaptiveLasso": ("AdaptiveLasso", {}, {}),
    "GroupLasso": ("GroupLasso", {}, {}),
    "FusedLasso": ("FusedLasso", {}, {}),
    "Stepwise": ("Stepwise", {}, {}),
    "LogisticLasso": ("LogisticLasso", {}, {"y": "d"}),
    "Lasso, Cox": ("Lasso", {"loss": "cox"}, {"y": ["time", "d"]}),
    "DoubleLasso": ("DoubleLasso", {}, {"treatment": "d"}),
    "TreatmentEffect": ("TreatmentEffect", {}, {"treatment": "d"}),
}


def measure(name: str, n_rows: int, n_inputs: int, n_levels: int) -> str:
    rng = np.random.default_rng(0)
    X, codes = rng.standard_normal((n_rows, n_inputs)), rng.integers(n_levels, size=n_rows)
    signal = X[:, :5].sum(axis=1) / 2 + rng.standard_normal(n_levels)[codes] / 2
    d = 1.0 * (signal / 2 > rng.logistic(size=n_rows))
    columns = {"y": signal + d + rng.standard_normal(n_rows), "d": d, "g": pd.Categorical(codes)}
    kind, parameters, arguments = ESTIMATORS[name]
    if parameters.get("loss") == "cox":
        columns["time"] = rng.exponential(np.exp(-signal))
    table, model = pd.DataFrame(X).add_prefix("x").assign(**columns), getattr(riata, kind)
    cost = weighed(lambda: model(**parameters).fit(table, **{"y": "y"} | arguments))[0]
    return f"{cost.seconds:.2f} s, {cost.added:.0f} MB"


if __name__ == "__main__":
    print_header("<Estimator", *SIZES)
    for name in sys.argv[1:] or ESTIMATORS:
        print_row(name, *(apart(measure, name, *size) for size in SIZES.values()))
