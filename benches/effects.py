"""Estimators of effects beside pyfixest and DoubleML, on the same jobs.

    RIATA_DATA=folder python benches/effects.py [census factors instruments pension]

The folder holds ak80.csv.gz (the 1980 census, from the R package ManyIV) and pension.csv.gz (from
the R package hdm). Each time is the best in two seconds of runs, after a first one. Memory is the
process's peak in that first run, with the data.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import timed, weighed
from riata import DoubleLasso, IVLasso, TreatmentEffect, basis
from workloads import local


def report(name: str, fit) -> None:
    peak, (seconds, result) = weighed(fit)[0].peak, timed(fit, 2)
    print(
        f"  {name:10}{seconds:8.2f} s {peak:6,.0f} MB {np.round(np.ravel(result), 5)}", flush=True
    )


def ours(model, *arguments, **roles) -> list:
    return [model.fit(*arguments, **roles).effect_[0], model.se_[0]]


def pyfixest(formula: str, data: pd.DataFrame, name: str, vcov) -> list:
    from pyfixest import feols

    model = feols(formula, data, vcov)
    return [model.coef()[name], model.se()[name]]


def census() -> None:
    data = local("ak80")[["lwage", "education", "qob", "yob", "sob"]]
    model = IVLasso(alpha=0, basis=basis.categorical(["yob", "sob"]))
    report("riata", partial(ours, model, data, "lwage", treatment="education", instruments="qob"))
    formula = "lwage ~ 1 | yob + sob | education ~ qob"
    report("pyfixest", partial(pyfixest, formula, data, "education", "HC1"))


def factors() -> None:
    rng, n = np.random.default_rng(0), 1_000_000
    data = pd.DataFrame(rng.standard_normal((n, 5)), columns=["y", "d", "a", "b", "c"])
    sizes = {"worker": 50_000, "firm": 2000, "year": 20}
    for name, size in sizes.items():
        data[name] = rng.integers(size, size=n)
        data[["y", "d"]] += rng.standard_normal((size, 2))[data[name]]
    fit = partial(ours, DoubleLasso(alpha=0), data, "y", treatment="d", absorb=list(sizes))
    report("riata", fit)
    formula = "y ~ d + a + b + c | worker + firm + year"
    report("pyfixest", partial(pyfixest, formula, data, "d", {"CRV1": "worker"}))


def instruments() -> None:
    data = local("ak80")[["lwage", "education", "qob", "yob", "sob"]]
    controls = basis.categorical(["yob", "sob"])
    model = IVLasso("instruments", basis=controls)
    model.set_params(instrument_basis=basis.categorical("qob") * controls)
    roles = {"treatment": "education", "instruments": data[["qob", "yob", "sob"]]}
    report("riata", partial(ours, model, data.drop(columns="qob"), "lwage", **roles))


def pension() -> None:
    from doubleml import DoubleMLData, DoubleMLIRM
    from sklearn.linear_model import LassoCV, LogisticRegressionCV
    from sklearn.preprocessing import scale

    data, terms = local("pension"), basis.polynomial(2)
    X = data[["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]]
    model = TreatmentEffect(basis=terms)
    report("riata", partial(ours, model, X, data.net_tfa, treatment=data.e401))
    stored = DoubleMLData.from_arrays(scale(terms.fit_transform(X)), data.net_tfa, data.e401)
    peer = DoubleMLIRM(stored, LassoCV(), LogisticRegressionCV(penalty="l1", solver="liblinear"))
    report("DoubleML", lambda: [peer.fit(n_jobs_cv=2).coef, peer.se])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    jobs = {job.__name__: job for job in (instruments, census, factors, pension)}
    for name in sys.argv[1:] or jobs:
        print(name)
        jobs[name]()
