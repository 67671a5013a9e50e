"""Losses. Each is half a deviance; its formulas are in the engine, under the same name."""

from riata.losses.loss import Loss, as_loss
from riata.losses.row_wise import Logistic, Poisson, Squared

__all__ = ["Logistic", "Loss", "Poisson", "Squared", "as_loss"]
