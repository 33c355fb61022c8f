"""A check of the asymptotic formulae against toys, for one model."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from hepfit.calculators.asymptotic import AsymptoticDistribution
from hepfit.calculators.fits import Question
from hepfit.calculators.protocol import StatisticalModel
from hepfit.calculators.results import BAND_SIGMAS
from hepfit.calculators.sampled import SampledDistribution
from hepfit.calculators.sampler import Sampler, ToyOptions, Toys
from hepfit.calculators.statistics import Q0, statistic_named
from hepfit.calculators.toy_results import failure_flags
from hepfit.core.checks import points, positive_number
from hepfit.core.errors import ModelError, quoted
from hepfit.core.result import Result
from hepfit.core.table import Table, number
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter

# The worst that any row earns is the verdict of the whole.
_VERDICTS = {
    "agree": "the formulae agree within {:g} sigma",
    "discrete": "the formulae are off by over {:g} sigma, but by no more than the steps of the discrete statistic",
    "inconclusive": "no difference is seen, but there are too few toys to test every row to {:g} sigma",
    "differ": "the formulae are off by more than {:g} sigma; use toys",
}
_ERRORS_ALLOWED = 3


@dataclass(frozen=True, repr=False, eq=False)
class TailComparison(Result):
    """P(Q >= `q`) for one true value, by the formula and by toys, as probabilities and in one-sided sigmas.

    With `bound` no toy reached `q`: `p` is an upper bound and `z` a lower one.
    """

    true_value: float
    q: float
    asymptotic_p: float
    p: float
    p_error: float
    asymptotic_z: float
    z: float
    z_error: float
    bound: bool
    verdict: str

    def table(self) -> Table:
        p, z = number(self.p, 3), f"{self.z:z.2f}"
        if self.bound:
            p, z = f"< {p}", f"> {z}"
        elif self.p_error:
            p, z = f"{p} +- {self.p_error:.2g}", f"{z} +- {self.z_error:.1g}"
        row = (f"{self.true_value:g}", number(self.q), number(self.asymptotic_p, 3), p, f"{self.asymptotic_z:z.2f}", z)
        header = ("true value", "q", "formula p", "sampled p", "formula Z", "sampled Z", "")
        return Table("Tail probability", header, [(*row, self.verdict)])


@dataclass(frozen=True, repr=False, eq=False)
class AsymptoticsCheck(Result):
    """Tail probabilities by the formulae and by toys.

    Attributes
    ----------
    verdict
        "agree"; "discrete" if they differ by no more than the statistic's steps; "inconclusive" if there were
        too few toys for some row; or "differ".
    sigma
        The width of the estimate in the formulae, from the Asimov data.
    distributions, formulae
        For the tested value as the truth, and then for the other hypothesis.
    """

    poi: str
    statistic: str
    mu: float
    sigma: float
    tolerance: float
    verdict: str
    rows: tuple[TailComparison, ...]
    failed: int
    method: str
    flags: tuple[str, ...]
    distributions: tuple[SampledDistribution, ...] = field(repr=False)
    formulae: tuple[AsymptoticDistribution, ...] = field(repr=False)

    def table(self) -> Table:
        tables, tested = [row.table() for row in self.rows], self.distributions[0].tested
        verdict = _VERDICTS[self.verdict].format(self.tolerance)
        title = f"{self.statistic} testing {self.poi} = {tested:g} ({self.method}): {verdict}"
        return Table(title, tables[0].header, [table.rows[0] for table in tables], self.flags)


def check_asymptotics(
    model: StatisticalModel,
    data: Any = None,
    *,
    statistic: str = "q0",
    mu: float | None = None,
    toys: Toys = 20_000,
    sigmas: Any = (1, 2, 3),
    tolerance: float = 0.1,
    poi: str | Parameter | None = None,
    **options: Unpack[ToyOptions],
) -> AsymptoticsCheck:
    """Compare the asymptotic distribution of a statistic with toys, without signal and with the signal `mu`.

    Parameters
    ----------
    data
        Toys are made at the fit to these under each hypothesis, and without them at the declared values.
    mu
        By default the declared value. "q0" tests zero, and every other statistic tests `mu`.
    toys, **options
        The number of toys for each hypothesis, or "exact". See `ToyOptions`.
    sigmas
        Where the tail of the tested hypothesis is compared. The other is compared at its median and band edges.
    tolerance
        The difference in sigmas that does not matter. Three Monte Carlo errors are allowed on top of it.

    >>> import hepfit as hf
    >>> model = hf.Model({"on": hf.Parameter("s", 30.0) + (b := hf.Parameter("b", 50.0)), "off": b}, poi="s")
    >>> check_asymptotics(model, toys="exact").verdict
    'agree'
    """
    question, chosen = Question(model, data, poi, "newton"), statistic_named(statistic)
    mu = positive_number(question.parameter.value if mu is None else mu, "the signal `mu`")
    levels, tolerance = points(sigmas, "sigma"), positive_number(tolerance, "tolerance")
    if not ((levels > 0) & (levels <= 10)).all():
        raise ModelError("`sigmas` must lie above 0 and not above 10")
    sampler = Sampler.of(question, toys, options) or Sampler(question, toys, options)
    tested, other = (0.0, mu) if chosen is Q0 else (mu, 0.0)
    truths = [question.truth(value) for value in (tested, other)]
    (q_asimov,), _ = question.profile(-np.inf, None, truths[1]).rise(np.array([tested]), np.zeros(1, dtype=int))
    if not 0 < q_asimov < np.inf:
        raise ModelError(
            f"the formulae need a finite sensitivity to {question.poi} = {mu:g}, but Asimov data give {q_asimov:g}"
        )
    sigma = mu / math.sqrt(q_asimov)
    formulae = tuple(AsymptoticDistribution(statistic, mu=tested, mu_true=v, sigma=sigma) for v in (tested, other))
    thresholds = [_thresholds(formula, z) for formula, z in zip(formulae, (levels, BAND_SIGMAS), strict=True)]
    distributions = sampler.run(
        [sampler.ensemble(chosen, tested, x, max(at.values())) for x, at in zip(truths, thresholds, strict=True)]
    )
    rows = tuple(
        _compared(distribution, q, z, formula, tolerance)
        for distribution, formula, at in zip(distributions, formulae, thresholds, strict=True)
        for z, q in at.items()
    )
    failed = sum(distribution.failed for distribution in distributions)
    flags = failure_flags(failed)
    if data is not None and (names := question.signal_only(question.observed(0.0, null=True))):
        flags += (f"the formulae assume a definite signal, but {quoted(names)} is free",)
    verdict = max((row.verdict for row in rows), key=list(_VERDICTS).index)
    return AsymptoticsCheck(
        question.poi,
        statistic,
        mu,
        sigma,
        tolerance,
        verdict,
        rows,
        failed,
        sampler.label,
        flags,
        tuple(distributions),
        formulae,
    )


def _thresholds(formula: AsymptoticDistribution, sigmas: Array) -> dict[float, float]:
    """The q at which the formula's tail is each of `sigmas`, but for those that fall in its atom at zero."""
    from scipy.optimize import brentq

    def excess(root: float, z: float) -> float:
        return float(formula.logsf(root * root) - log_ndtr(-z))

    return {z: brentq(excess, 0, 1e12, (z,), maxiter=500) ** 2 for z in sigmas.tolist() if excess(0, z) > 0}


def _compared(
    distribution: SampledDistribution, q: float, z: float, formula: AsymptoticDistribution, tolerance: float
) -> TailComparison:
    tail, expected = distribution.tail(q), float(ndtr(-z))
    p = 0.0 if tail.bound else tail.p
    nearest = float(np.clip(p, ndtr(-z - tolerance), ndtr(-z + tolerance)))
    is_plain = distribution.toys is not None and np.array_equal(distribution.weights, distribution.squared_weights)

    def error_at(probability: float) -> float:
        # A count that is too low also makes its own error too low.
        binomial = math.sqrt(probability * (1 - probability) / (distribution.toys or 1))
        return binomial if is_plain or (tail.bound and distribution.toys) else tail.error

    if abs(p - nearest) > _ERRORS_ALLOWED * max(error_at(p), error_at(nearest)):
        # The sampled tail is flat between the attainable values either side of q. Does the formula cross it there?
        values = distribution.values
        below, above = values[values < q][-1:], values[values >= q][:1]
        crosses = len(below) and len(above) and formula.sf(above[0]) <= p <= formula.sf(below[0])
        verdict = "discrete" if crosses else "differ"
    else:
        verdict = "agree" if error_at(expected) <= tolerance * _density(z) else "inconclusive"
    found = float(-ndtri(tail.p))
    z_error = tail.error / _density(found) if tail.error and _density(found) else 0.0
    return TailComparison(
        distribution.true_value, q, expected, tail.p, tail.error, z, found, z_error, tail.bound, verdict
    )


def _density(z: float) -> float:
    return math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
