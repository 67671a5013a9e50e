"""Penalised regression over interactions and splines that are never stored."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

# Each name is imported when it is first used, since scikit-learn alone takes most of a second.
_NAMES = {
    "baselines": "KNN CellMeans KernelRegression SeriesRegression SmoothingSpline",
    "data.dependence": "NeweyWest",
    "inference": "DoubleLasso IVLasso TreatmentEffect sup_score_test",
    "inputs.chunks": "Chunks",
    "losses": "Cox Huber NegativeBinomial Quantile Tweedie",
    "models.adaptive": "AdaptiveLasso",
    "models.estimator": "load",
    "models.lasso": "ElasticNet Lasso LogisticLasso PoissonLasso Ridge SqrtLasso",
    "models.lava": "Lava",
    "models.nonconvex": "MCP SCAD Bridge",
    "models.penalty_plot": "plot_constraints plot_penalties",
    "models.structured": "FusedLasso GroupLasso",
    "models.subsets": "BestSubset Stepwise",
    "results.comparison": "table",
    "rules": "ALO CV IC SIS PlugIn",
    "rules.budget": "Budget",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

if TYPE_CHECKING:
    from riata import basis as basis
    from riata.baselines import KNN as KNN
    from riata.baselines import CellMeans as CellMeans
    from riata.baselines import KernelRegression as KernelRegression
    from riata.baselines import SeriesRegression as SeriesRegression
    from riata.baselines import SmoothingSpline as SmoothingSpline
    from riata.data.dependence import NeweyWest as NeweyWest
    from riata.inference import DoubleLasso as DoubleLasso
    from riata.inference import IVLasso as IVLasso
    from riata.inference import TreatmentEffect as TreatmentEffect
    from riata.inference import sup_score_test as sup_score_test
    from riata.inputs.chunks import Chunks as Chunks
    from riata.losses import Cox as Cox
    from riata.losses import Huber as Huber
    from riata.losses import NegativeBinomial as NegativeBinomial
    from riata.losses import Quantile as Quantile
    from riata.losses import Tweedie as Tweedie
    from riata.models.adaptive import AdaptiveLasso as AdaptiveLasso
    from riata.models.estimator import load as load
    from riata.models.lasso import ElasticNet as ElasticNet
    from riata.models.lasso import Lasso as Lasso
    from riata.models.lasso import LogisticLasso as LogisticLasso
    from riata.models.lasso import PoissonLasso as PoissonLasso
    from riata.models.lasso import Ridge as Ridge
    from riata.models.lasso import SqrtLasso as SqrtLasso
    from riata.models.lava import Lava as Lava
    from riata.models.nonconvex import MCP as MCP
    from riata.models.nonconvex import SCAD as SCAD
    from riata.models.nonconvex import Bridge as Bridge
    from riata.models.penalty_plot import plot_constraints as plot_constraints
    from riata.models.penalty_plot import plot_penalties as plot_penalties
    from riata.models.structured import FusedLasso as FusedLasso
    from riata.models.structured import GroupLasso as GroupLasso
    from riata.models.subsets import BestSubset as BestSubset
    from riata.models.subsets import Stepwise as Stepwise
    from riata.results.comparison import table as table
    from riata.rules import ALO as ALO
    from riata.rules import CV as CV
    from riata.rules import IC as IC
    from riata.rules import SIS as SIS
    from riata.rules import PlugIn as PlugIn
    from riata.rules.budget import Budget as Budget

    __version__: str
else:
    __all__ = sorted([*_MODULES, "basis"])

    def __getattr__(name):
        if name == "__version__":
            value = _import_module("importlib.metadata").version("riata")
        elif name == "basis":
            value = _import_module("riata.basis")
        elif name in _MODULES:
            value = getattr(_import_module(f"riata.{_MODULES[name]}"), name)
        else:
            raise AttributeError(f"module 'riata' has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__():
        return [*__all__, "__version__"]
