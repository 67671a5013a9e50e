"""Penalised regression over interactions and splines that are never stored."""

from importlib import metadata as _metadata

from riata import basis
from riata.baselines import KNN, CellMeans, KernelRegression, SeriesRegression, SmoothingSpline
from riata.data.dependence import NeweyWest
from riata.inference import DoubleLasso, IVLasso, TreatmentEffect, sup_score_test
from riata.inputs.chunks import Chunks
from riata.losses import Cox, Huber, NegativeBinomial, Quantile, Tweedie
from riata.models.adaptive import AdaptiveLasso
from riata.models.estimator import load
from riata.models.lasso import ElasticNet, Lasso, LogisticLasso, PoissonLasso, Ridge, SqrtLasso
from riata.models.lava import Lava
from riata.models.nonconvex import MCP, SCAD, Bridge
from riata.models.penalty_plot import plot_constraints, plot_penalties
from riata.models.structured import FusedLasso, GroupLasso
from riata.models.subsets import BestSubset, Stepwise
from riata.results.comparison import table
from riata.rules import ALO, CV, IC, SIS, PlugIn
from riata.rules.budget import Budget

__version__ = _metadata.version("riata")

__all__ = [
    "ALO",
    "CV",
    "IC",
    "KNN",
    "MCP",
    "SCAD",
    "SIS",
    "AdaptiveLasso",
    "BestSubset",
    "Bridge",
    "Budget",
    "CellMeans",
    "Chunks",
    "Cox",
    "DoubleLasso",
    "ElasticNet",
    "FusedLasso",
    "GroupLasso",
    "Huber",
    "IVLasso",
    "KernelRegression",
    "Lasso",
    "Lava",
    "LogisticLasso",
    "NegativeBinomial",
    "NeweyWest",
    "PlugIn",
    "PoissonLasso",
    "Quantile",
    "Ridge",
    "SeriesRegression",
    "SmoothingSpline",
    "SqrtLasso",
    "Stepwise",
    "TreatmentEffect",
    "Tweedie",
    "basis",
    "load",
    "plot_constraints",
    "plot_penalties",
    "sup_score_test",
    "table",
]
