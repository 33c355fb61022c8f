"""The p-value of a statistic for which large values are extreme: from a known law, or from toys."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, gammaln

from hepfit.calculators.sampled import BOUND_CL, SampledDistribution
from hepfit.core.checks import whole_number
from hepfit.core.errors import FitError, ModelError
from hepfit.core.result import Result
from hepfit.core.table import number, probability
from hepfit.core.typing import Array

DEFAULT_TOYS = 1000


@dataclass(frozen=True, repr=False, eq=False)
class TestResult(Result):
    """A statistic and the probability of one at least as large.

    Attributes
    ----------
    dof
        The degrees of freedom, or `None` for a statistic that has no chi-square law.
    p, log10_p
        The logarithm stays exact where `p` underflows.
    p_error
        The Monte Carlo error; 0 without toys.
    p_is_bound
        Whether no toy reached the statistic, so that `p` is an upper bound at 95% confidence.
    asymptotic_log10_p
        What the formula gives, whether or not it holds; `None` if there is no formula.
    toys, failed
        How many toys were made, and how many of them `p` leaves out because their fit failed.
    """

    statistic: float
    dof: int | None
    p: float
    log10_p: float
    p_error: float
    p_is_bound: bool
    asymptotic_log10_p: float | None
    toys: int
    failed: int
    method: str
    flags: tuple[str, ...]

    @property
    def summary(self) -> str:
        """The statistic and the p-value in one line."""
        dof = "" if self.dof is None else f" for {self.dof} degree{'s' * (self.dof != 1)} of freedom"
        p = f"{'<' if self.p_is_bound else '='} {probability(self.log10_p * math.log(10))}"
        error = f" +- {number(self.p_error, 2)}" if self.p_error else ""
        return f"{number(self.statistic, 5)}{dof}, p {p}{error} ({self.method})"


def chi2_log_p(statistic: float, dof: int) -> float:
    """The natural logarithm of P(chi-square > statistic), however far in the tail.

    >>> round(chi2_log_p(4000, 2))
    -2000
    """
    if (p := chdtrc(dof, max(statistic, 0))) > 1e-290:
        return math.log(p)
    # Legendre's continued fraction for the incomplete gamma function; this far out a few terms are exact.
    a, x, tail = dof / 2, statistic / 2, 0.0
    for k in range(40, 0, -1):
        tail = k * (a - k) / (x - a + 2 * k + 1 + tail)
    return float(a * math.log(x) - x - gammaln(a) - math.log(x - a + 1 + tail))


def p_value_fields(
    statistic: float,
    law: tuple[str, float] | None,
    doubts: Sequence[str],
    toys: int | None,
    simulate: Callable[[int], Array],
    flags: Sequence[str],
) -> dict[str, Any]:
    """The fields of a `TestResult` other than `dof`.

    `law` is the name of a formula and the logarithm of its p-value, and `doubts` are the reasons why it does not
    hold. Those decide whether toys are made if `toys` is `None`. `simulate` gives NaN for a toy that failed.
    """
    count = DEFAULT_TOYS * bool(doubts) if toys is None else whole_number(toys, "toys")
    why, notes = "; ".join(doubts), list(flags)
    error, bound, failed = 0.0, False, 0
    if not count:
        if law is None:
            raise ModelError(f"this p-value needs toys: {why}")
        method, log_p = law
        notes += [f"the {method} may not hold, so use toys: {why}"] * bool(doubts)
    else:
        values = simulate(count)
        values = values[~np.isnan(values)]
        failed, ones = count - len(values), np.ones(len(values))
        if 2 * failed > count:
            raise FitError(f"the fits of {failed} of {count} toys failed, so they give no p-value")
        nothing = (ones[:0],) * 4
        empty = SampledDistribution("", math.nan, math.nan, 0, 0, statistic, *nothing)
        tail = empty.filled(values, ones, ones, len(values), failed).tail(statistic)
        p, bound = tail.p, tail.bound
        extreme, error = (0, 0.0) if bound else (round(p * len(values)), tail.error)
        method, log_p = f"{count} toys", math.log(p)
        notes += [f"p is from toys, because {why}"] * (toys is None)
        if bound:
            formula = f"; the {law[0]} gives {probability(law[1])}" if law else ""
            notes.append(f"no toy reached the observed statistic, so p is a {BOUND_CL:.0%} upper bound{formula}")
        if failed:
            notes.append(
                f"the fits of {failed} toys failed and are left out; with them p lies between "
                f"{extreme / count:.3g} and {max(p, (extreme + failed) / count):.3g}"
            )
    return {
        "statistic": statistic,
        "p": math.exp(log_p),
        "log10_p": log_p / math.log(10),
        "p_error": error,
        "p_is_bound": bound,
        "asymptotic_log10_p": law and law[1] / math.log(10),
        "toys": count,
        "failed": failed,
        "method": method,
        "flags": tuple(notes),
    }
