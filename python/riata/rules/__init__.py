"""Rules that choose alpha, and the screening of terms."""

from riata.rules.criteria import CRITERIA, IC
from riata.rules.cross_validation import CV
from riata.rules.leave_one_out import ALO
from riata.rules.plugin import PlugIn
from riata.rules.rule import Fixed, Rule, Selection, Solver
from riata.rules.screening import SIS
from riata.support.checks import require_number

__all__ = ["ALO", "CV", "IC", "SIS", "Fixed", "PlugIn", "Rule", "Selection", "Solver", "as_rule"]


def as_rule(alpha: object) -> Rule:
    """The rule that a value of `alpha` stands for."""
    if isinstance(alpha, Rule):
        return alpha
    if not isinstance(alpha, str):
        return Fixed(require_number("alpha, unless it is a rule such as CV(alphas=...),", alpha, 0))
    named: dict[str, Rule] = {"cv": CV(), "alo": ALO(), "plugin": PlugIn()}
    named |= {name: IC(name) for name in CRITERIA}
    if alpha not in named:
        raise ValueError(f"alpha must be a number, a rule or one of {list(named)}, not {alpha!r}")
    return named[alpha]
