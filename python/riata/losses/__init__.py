"""Losses. Each is half a deviance; its formulas are in the engine, under the same name."""

from riata.losses.cox import Cox
from riata.losses.logistic import Logistic
from riata.losses.loss import Loss, as_loss
from riata.losses.robust import Huber, Quantile
from riata.losses.row_wise import NegativeBinomial, Poisson, Squared, Tweedie

__all__ = [
    "Cox",
    "Huber",
    "Logistic",
    "Loss",
    "NegativeBinomial",
    "Poisson",
    "Quantile",
    "Squared",
    "Tweedie",
    "as_loss",
]
