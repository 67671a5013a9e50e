"""The rows of a fit, wherever they are. Nothing outside this package knows where that is.

A table in memory is one block of rows, and a stream is many. Every question is a function of one
block, and a way to merge two answers.
"""

from riata.data.covariances import Covariances, Span
from riata.data.imputation import impute
from riata.data.intake import Intake
from riata.data.problem import Problem
from riata.data.reading import open_data, read_problem
from riata.data.variables import Variables

__all__ = [
    "Covariances",
    "Intake",
    "Problem",
    "Span",
    "Variables",
    "impute",
    "open_data",
    "read_problem",
]
