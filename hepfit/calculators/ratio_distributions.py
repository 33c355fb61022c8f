"""Distributions of q = -2 ln(L(s+b) / L(b)) that need no toys."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri

from hepfit.calculators.compound_poisson import CompoundPoisson, window
from hepfit.calculators.sampled import Tail
from hepfit.core.checks import finite_number
from hepfit.core.errors import ModelError
from hepfit.core.result import Result
from hepfit.core.table import Table, number
from hepfit.core.typing import Array

_POINTS, _POINTS_WITH_PRIORS, _MOST_POINTS = 2**16, 2**14, 2**20
_STEPS_IN_TYPICAL_WEIGHT = 200
_CANDIDATE_STEPS, _LEADING_WEIGHTS = 2048, 16
_GROUPS = 16


@dataclass(frozen=True, repr=False, eq=False)
class RatioDistribution(Result):
    """The distribution of the ratio that tests the signal `tested`, when the truth is `true_value`."""

    tested: float
    true_value: float
    mean: float
    variance: float

    def log_tail(self, q: float, *, upper: bool = True) -> float:
        """The logarithm of `tail`, which does not underflow."""
        return self._tail(q, upper)[0]

    def tail(self, q: float, *, upper: bool = True) -> Tail:
        """P(Q >= q), or P(Q <= q); ties count either way."""
        log_p, error = self._tail(q if q in (np.inf, -np.inf) else finite_number(q, "q"), upper)
        return Tail(math.exp(log_p), error * math.exp(log_p))

    def density(self, edges: Any) -> Array:
        """The probability per unit of q between neighbouring `edges`, for `matplotlib.pyplot.stairs`."""
        edges = np.asarray(edges, dtype=float)
        if edges.ndim != 1 or not (np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            raise ModelError("the edges must be finite and ascending")
        above, below = (np.array([self.tail(q, upper=upper).p for q in edges]) for upper in (True, False))
        # Each side takes differences of its own small tail. Ties go to the bin that starts at them.
        below -= np.where(above + below > 1 + 1e-9, above + below - 1, 0)
        return np.maximum(np.where(above[:-1] < 0.5, -np.diff(above), np.diff(below)), 0) / np.diff(edges)  # type: ignore[no-any-return]

    def upper_quantile(self, probability: float) -> float:
        """The greatest value q with P(Q >= q) >= `probability`."""
        if not 0 < finite_number(probability, "the probability") < 1:
            raise ModelError(f"the probability must lie between 0 and 1, not {probability:g}")
        return self._upper_quantile(probability)

    def table(self) -> Table:
        title = f"The ratio testing {self.tested:g}, for the true value {self.true_value:g}"
        row = [number(value) for value in (self.mean, self.variance, self.upper_quantile(0.5))]
        return Table(title, ("mean", "variance", "median"), [row])

    @abstractmethod
    def _tail(self, q: float, upper: bool) -> tuple[float, float]:
        """The log of the tail, and its relative error."""

    @abstractmethod
    def _upper_quantile(self, probability: float) -> float: ...


@dataclass(frozen=True, repr=False, eq=False)
class GaussianRatio(RatioDistribution):
    """The Gaussian approximation."""

    def _tail(self, q: float, upper: bool) -> tuple[float, float]:
        distance = self.mean - q if upper else q - self.mean
        if not self.variance:
            return 0.0 if distance >= 0 else -np.inf, 0.0
        return float(log_ndtr(distance / math.sqrt(self.variance))), 0.0

    def _upper_quantile(self, probability: float) -> float:
        return self.mean - math.sqrt(self.variance) * float(ndtri(probability))


@dataclass(frozen=True)
class Mixture:
    """Rows of expected counts with their shares, which come from quadrature unless they were `drawn`."""

    rates: Array
    shares: Array
    drawn: bool

    def moments(self, weights: Array, offset: float) -> tuple[float, float]:
        """The mean and variance of q = 2 (offset - sum of weights * counts)."""
        used = self.rates.any(axis=0)
        with np.errstate(invalid="ignore"):
            means, variances = (self.rates[:, used] @ weights[used] ** power for power in (1, 2))
            mean = self.shares @ means
            return float(2 * (offset - mean)), float(4 * self.shares @ (variances + (means - mean) ** 2))


class Lattice:
    """The weights as whole numbers of one step. Both hypotheses and the data share it, so ties survive.

    `rounding` is the scatter that this adds to q, in units of q's standard deviation. With `blurred`, weights
    that differ, if only from zero, share a number of steps. `finest` spends many more points on telling them apart.
    """

    def __init__(
        self,
        weights: Array,
        offset: float,
        mixtures: list[Mixture],
        observed: Array,
        counts: Array,
        q: float,
        *,
        finest: bool,
    ) -> None:
        self.weights, self.q = weights, q
        finite, observed = np.nan_to_num(weights, posinf=0, neginf=0), np.nan_to_num(observed, posinf=0, neginf=0)
        rates = [mixture.shares @ mixture.rates for mixture in mixtures]
        self._fine = _best_step(finite, np.mean(rates, axis=0), mixtures, finest)
        steps, own = (np.rint(part / self._fine).astype(np.int64) for part in (finite, observed))
        residuals = finite - self._fine * steps
        self._offset = offset - rates[-1] @ residuals
        self.rounding = math.sqrt(rates[0] @ residuals**2 / (rates[0] @ finite**2 or 1))
        self.blurred = len(np.union1d(steps, 0)) < len(np.union1d(finite.round(12), 0))
        self._factor = int(np.gcd.reduce(steps)) or 1
        self.steps, self._observed = steps // self._factor, round(counts @ own)

    def position(self, q: float) -> float:
        """Where `q` lies, in steps."""
        return (self._observed if q == self.q else round((self._offset - q / 2) / self._fine)) / self._factor

    def value(self, position: float) -> float:
        """The q of a position."""
        return float(2 * (self._offset - self._fine * self._factor * position))


def _best_step(weights: Array, rates: Array, mixtures: list[Mixture], finest: bool) -> float:
    """A fine step of which the leading weights are nearly multiples, so that sums which are equal stay equal."""
    power = rates * weights**2
    if not power.any():
        return 1.0
    span = max(np.ptp(window(weights, mixture.rates, np.log(mixture.shares))) for mixture in mixtures)
    typical = math.sqrt(power.sum() / rates[weights != 0].sum())
    points = _POINTS if len(mixtures[0].shares) == 1 else _POINTS_WITH_PRIORS
    step = max(min(span / points, typical / _STEPS_IN_TYPICAL_WEIGHT), span / _MOST_POINTS)
    if finest:
        step = min(step, max(abs(weights[power > 0]).min(), span / _MOST_POINTS))
    leading = np.argsort(-power)[:_LEADING_WEIGHTS]
    least = math.ceil(abs(weights[leading[0]]) / step)
    candidates = abs(weights[leading[0]]) / np.arange(least, least + min(least, _CANDIDATE_STEPS))
    multiples = weights[leading] / candidates[:, None]
    return float(candidates[np.argmin((multiples - np.rint(multiples)) ** 2 @ rates[leading])])


@dataclass(frozen=True, repr=False, eq=False)
class FFTRatio(RatioDistribution):
    """The distribution of the fixed ratio by FFT. An event where no background is expected gives q = -inf."""

    _lattice: Lattice = field(repr=False)
    _mixture: Mixture = field(repr=False)

    @cached_property
    def _parts(self) -> tuple[CompoundPoisson, float, float]:
        """The distribution of finite values, and the probabilities of q = -inf and q = inf."""
        mixture, weights = self._mixture, self._lattice.weights
        signal, background = (mixture.rates[:, weights == end].sum(axis=1) for end in (np.inf, -np.inf))
        log_shares = np.log(mixture.shares) - signal - background
        return (
            CompoundPoisson(self._lattice.steps, mixture.rates, log_shares, _GROUPS if mixture.drawn else 1),
            float(mixture.shares @ -np.expm1(-signal)),
            float(mixture.shares @ (np.exp(-signal) * -np.expm1(-background))),
        )

    def doubtful_ties(self, q: float, *, upper: bool = True) -> float:
        """The share of the tail that may tie with `q` only through rounding."""
        if math.isinf(q) or not self._lattice.blurred:
            return 0.0
        beyond = self._lattice.value(self._lattice.position(q) + (-1 if upper else 1))
        return -math.expm1(min(0.0, self.log_tail(beyond, upper=upper) - self.log_tail(q, upper=upper)))

    def _tail(self, q: float, upper: bool) -> tuple[float, float]:
        finite, lowest, highest = self._parts
        end = highest if upper else lowest
        log_end = math.log(end) if end else -np.inf
        if math.isinf(q):
            return log_end if (q > 0) == upper else 0.0, 0.0
        log_p, error = finite.log_tail(self._lattice.position(q), -1 if upper else 1)
        total = float(logsumexp([log_p, log_end]))
        return min(total, 0.0), error and error * math.exp(log_p - total)

    def _upper_quantile(self, probability: float) -> float:
        finite, _, highest = self._parts
        positions, masses = finite.masses
        reached = highest + np.cumsum(masses.sum(axis=0)) >= probability - 1e-12
        if highest >= probability or not reached.any():
            return np.inf if reached.any() else -np.inf
        return self._lattice.value(positions[np.argmax(reached)])
