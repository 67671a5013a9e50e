"""Confidence intervals and tests that stay valid after terms have been selected."""

from riata.inference.double_lasso import DoubleLasso
from riata.inference.iv_lasso import IVLasso
from riata.inference.sup_score import SupScore, sup_score_test
from riata.inference.treatment_effect import TreatmentEffect

__all__ = ["DoubleLasso", "IVLasso", "SupScore", "TreatmentEffect", "sup_score_test"]
