"""The distribution of a statistic over toys, or over all possible outcomes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hepfit.calculators.origin import Origin
from hepfit.core.checks import finite_number
from hepfit.core.errors import ModelError
from hepfit.core.frozen import read_only
from hepfit.core.result import Result
from hepfit.core.table import Table, number
from hepfit.core.typing import Array

# The width of a cell in sqrt(q), that is in sigmas. It is far above the fits' rounding, so ties stay ties.
TOY_RESOLUTION = 1e-4
EXACT_RESOLUTION = 1e-7
BOUND_CL = 0.95
COLUMNS = ("cells", "weights", "squared_weights", "weighted_values")
_INFINITE = 2**62
# Exact sums leave out no outcome that is likelier than the first; their quadrature leaves out the second of a prior.
_HIGHEST_FLOOR, _BEYOND_PRIORS = 1e-12, 1e-15
_ROUNDING_OF_TOTAL, _RIM = 1e-10, 100


@dataclass(frozen=True)
class Tail:
    """A tail probability with its Monte Carlo error. If no toy reached it, it is a 95% CL upper `bound`."""

    p: float
    error: float
    bound: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class SampledDistribution(Result):
    """Values of a statistic with their weights, which are 1 for plain toys.

    Values are kept in narrow cells of sqrt(q), one of them centred on `anchor`, the observed value. So
    memory does not grow with the number of toys, and values that differ by rounding alone are equal.

    Attributes
    ----------
    toys
        The number of toys whose fits converged, or `None` for an exact sum.
    failed
        The number of toys or outcomes whose fits failed, after retries. They are not in the distribution.
    """

    statistic: str
    tested: float
    true_value: float
    toys: int | None
    failed: int
    anchor: float = field(repr=False)
    cells: Array = field(repr=False)
    weights: Array = field(repr=False)
    squared_weights: Array = field(repr=False)
    weighted_values: Array = field(repr=False)
    origin: Origin | None = field(default=None, repr=False)

    def filled(
        self, q: Array, weights: Array, squared_weights: Array, toys: int | None, failed: int
    ) -> SampledDistribution:
        """A distribution like this one that holds the values `q` alone."""
        return replace(self, toys=toys, failed=failed)._holding(
            self._cell(q), weights, squared_weights, q * np.where(weights > 0, weights, 1)
        )

    @classmethod
    def merged(cls, parts: Sequence[SampledDistribution]) -> SampledDistribution:
        """All toys of `parts`, which are of one kind."""
        toys = None if parts[0].toys is None else sum(part.toys or 0 for part in parts)
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in COLUMNS)
        return replace(parts[0], toys=toys, failed=sum(part.failed for part in parts))._holding(*arrays)

    @property
    def seeds(self) -> tuple[int, ...]:
        """The seed that the toys came from, given or drawn; several after a merge."""
        return self.origin.seeds if self.origin else ()

    @property
    def flags(self) -> tuple[str, ...]:
        """What the way of sampling leaves out."""
        return self.origin.flags if self.origin else ()

    @property
    def neglected(self) -> float:
        """A generous estimate of the probability that an exact sum leaves out; zero for toys."""
        if self.toys is not None:
            return 0.0
        # Probabilities fall steeply, so the least likely values listed outweigh all that lie beyond them.
        least = min(float(self.weights.min()), _HIGHEST_FLOOR)
        rim, missing = float(self.weights[self.weights < _RIM * least].sum()), 1 - float(self.weights.sum())
        over_priors = self.origin is not None and self.origin.sampling == "priors"
        return max(least, rim, missing * (missing > _ROUNDING_OF_TOTAL), _BEYOND_PRIORS * over_priors)

    @property
    def values(self) -> Array:
        """The distinct values of the statistic, ascending."""
        return self.weighted_values / self.weights

    @property
    def probabilities(self) -> Array:
        """The probability of each of `values`."""
        return self.weights / self._size

    def tail(self, q: float, *, upper: bool = True) -> Tail:
        """P(Q >= q), or P(Q <= q); ties count either way."""
        cell = self._cell(np.array(q if q in (np.inf, -np.inf) else finite_number(q, "q")))
        beyond = self.cells >= cell if upper else self.cells <= cell
        p = min(float(self.weights[beyond].sum()) / self._size, 1.0)
        if self.toys is None:
            return Tail(p, 0.0) if p else Tail(self.neglected, 0.0, bound=True)
        if not p:
            bound = unseen_bound(self._size)
            return Tail(bound, bound, bound=True)
        return Tail(p, math.sqrt(max(self.squared_weights[beyond].sum() / self._size - p * p, 0) / self._size))

    def quantile(self, probability: float) -> float:
        """The least value q with P(Q <= q) >= `probability`."""
        above = np.cumsum(self.probabilities[::-1])[::-1] - self.probabilities
        return float(self.values[np.argmax(above <= 1 - _checked(probability) + 1e-12)])

    def upper_quantile(self, probability: float) -> float:
        """The greatest value q with P(Q >= q) >= `probability`."""
        above = np.cumsum(self.probabilities[::-1])
        # Weighted toys and truncated sums need not add up to one.
        return float(self.values[::-1][np.argmax(above >= min(_checked(probability), above[-1]) - 1e-12)])

    @property
    def mean(self) -> float:
        """The mean of the statistic."""
        return float(self.probabilities @ self.values)

    @property
    def variance(self) -> float:
        """Its variance."""
        return float(self.probabilities @ (self.values - self.mean) ** 2)

    def table(self) -> Table:
        source = "all outcomes" if self.toys is None else f"{self.toys} toys"
        levels = (0.025, 0.16, 0.5, 0.84, 0.975)
        title = f"{self.statistic} testing {self.tested:g}, for the true value {self.true_value:g} ({source})"
        notes = self.flags + (f"{self.failed} fits failed and are left out",) * bool(self.failed)
        return Table(
            title, [f"{100 * level:g}%" for level in levels], [[number(self.quantile(p)) for p in levels]], notes
        )

    @property
    def _size(self) -> int:
        return self.toys or 1

    @property
    def _resolution(self) -> float:
        return EXACT_RESOLUTION if self.toys is None else TOY_RESOLUTION

    @property
    def _centre(self) -> float:
        return self.anchor if math.isfinite(self.anchor) else 0.0

    def _cell(self, q: Array) -> Array:
        offset = (_signed_root(q) - _signed_root(self._centre)) / self._resolution
        return np.rint(np.clip(offset, -_INFINITE, _INFINITE)).astype(np.int64)

    def _holding(self, cells: Array, *columns: Array) -> SampledDistribution:
        kept = columns[0] > 0
        distinct, index = np.unique(cells[kept], return_inverse=True)
        weights, squares, values = (read_only(np.bincount(index, column[kept], len(distinct))) for column in columns)
        return replace(
            self, cells=read_only(distinct), weights=weights, squared_weights=squares, weighted_values=values
        )


def unseen_bound(toys: int) -> float:
    """The upper bound, at `BOUND_CL`, on the probability of what none of `toys` showed."""
    return -math.expm1(math.log(1 - BOUND_CL) / toys)


def _checked(probability: float) -> float:
    if not 0 <= finite_number(probability, "the probability") <= 1:
        raise ModelError(f"the probability must lie between 0 and 1, not {probability:g}")
    return probability


def _signed_root(q: Array | float) -> Array:
    return np.sign(q) * np.sqrt(np.abs(q))
