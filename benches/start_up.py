"""What a new process waits for, from its start to its end.

python benches/start_up.py
"""

import subprocess
import sys
from functools import partial

from harness import print_header, print_row, timed

FIT = "fit([[k, k % 3] for k in range(20)], list(range(20)))"
SCRIPTS = {
    "Python alone": "pass",
    "`import riata`": "import riata",
    "and a first small `Lasso().fit`": f"import riata; riata.Lasso().{FIT}",
    "`import sklearn.base`, which that needs": "import sklearn.base",
    "scikit-learn's `LassoCV().fit`": f"from sklearn.linear_model import LassoCV; LassoCV().{FIT}",
}

if __name__ == "__main__":
    print_header("<Process", "Seconds")
    for name, script in SCRIPTS.items():
        job = partial(subprocess.run, [sys.executable, "-c", script], check=True)
        print_row(name, f"{timed(job, 3)[0]:.3f}")
