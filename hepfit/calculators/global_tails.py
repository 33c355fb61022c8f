"""From background-only scans to the global p-value of an excess, with its error."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri_exp

from hepfit.calculators.excursions import (
    chain_bound,
    count_upcrossings,
    euler_characteristic,
    euler_coefficients,
    expected_euler,
    mismatch,
    upcrossing_bound,
)
from hepfit.calculators.grids import Family, Grid
from hepfit.calculators.results import Significance
from hepfit.calculators.sampled import unseen_bound
from hepfit.core.typing import Array

LEVEL = 0.5
# Ten levels give two thirds of the error of two, from the same scans.
_EULER_LEVELS = np.linspace(0.2, 2, 10) ** 2
# The relative error of the extrapolation itself for each dimension, as seen against brute-force toys with few events.
_APPROXIMATION = 0.15
# Beyond this q0 the probabilities underflow.
_HIGHEST = 1200.0
_JACKKNIFE_PARTS = 10
_TIE = 1e-6


@dataclass(frozen=True)
class Tail:
    """A global p-value. An extrapolated one has its raw `bound`, and the `count` at the low level that it rests on."""

    log_p: float
    relative_error: float
    trials: float
    bound: float = math.nan
    count: float = math.nan
    flags: tuple[str, ...] = ()

    @property
    def p(self) -> float:
        return math.exp(self.log_p)

    @property
    def z(self) -> float:
        return _z(self.log_p)

    @property
    def z_error(self) -> float:
        return _z(self.log_p - math.log1p(self.relative_error)) - self.z


@dataclass(frozen=True)
class _Estimate:
    """A bound on the global p-value with its statistical error, and the count at the low level."""

    bound: float
    error: float
    count: float


def counted(maxima: Array, local: Significance) -> Tail:
    """From the share of toys whose `maxima` reach the observed one."""
    p = float(np.mean(maxima >= local.q0 - _TIE))
    if not p:
        flag = "no toy is as extreme as the data: p is a 95% CL upper bound, and Z a lower one"
        return Tail(math.log(unseen_bound(len(maxima))), 1.0, math.nan, flags=(flag,))
    return Tail(math.log(p), math.sqrt((1 - p) / (p * len(maxima))), p / local.p if local.p else math.inf)


def extrapolated(grid: Grid, scans: Array, local: Significance) -> Tail:
    """From how `scans`, one in each row, behave at low levels."""
    q = min(local.q0, _HIGHEST)
    single = float(ndtr(-math.sqrt(q)))
    estimate = _linked(grid, np.sqrt(scans), math.sqrt(q)) if isinstance(grid, Family) else _smooth(grid, scans, q)
    if q < _TIE:
        # Every data set has an excess of at least nothing.
        return Tail(0.0, 0.0, 1 / single, estimate.bound, estimate.count)
    p = max(-math.expm1(-estimate.bound), single)
    bias = _APPROXIMATION * max(grid.dimensions, 1) * (estimate.bound - single)
    # Excursions are spaced more evenly than Poisson events, so a large p lies between this estimate and the bound.
    evenness = max(min(estimate.bound, 1) - p, 0) / 2
    error = math.hypot(math.hypot(estimate.error, bias) * math.exp(-estimate.bound), evenness)
    # The trials factor grows as Z for each dimension.
    growth = (local.q0 / q) ** (grid.dimensions / 2)
    trials = p / single * growth
    log_p = local.log10_p * math.log(10) + (math.log(trials) if math.isfinite(trials) else 0)
    return Tail(log_p, error / p, trials, estimate.bound if q == local.q0 else math.exp(log_p), estimate.count)


def _z(log_p: float) -> float:
    return max(0.0, float(-ndtri_exp(min(log_p, 0))))


def _smooth(grid: Grid, scans: Array, q: float) -> _Estimate:
    """From the mean over `scans`, with the error of that mean; a single scan has Poisson errors."""
    if grid.dimensions < 2:
        counts = count_upcrossings(scans, LEVEL)
        if len(scans) == 1 and grid.dimensions:
            # That one scan happens not to cross the level does not mean that none would.
            counts = np.maximum(counts, 1)
        bounds, events = upcrossing_bound(q, counts, LEVEL), max(counts[0], 1)
    else:
        bounds, counts = _euler_bounds(scans.reshape(-1, *grid.shape), q)
        events = 1
    local = float(ndtr(-math.sqrt(q)))
    bound = max(float(bounds.mean()), local)
    spread = bounds.std(ddof=1) / math.sqrt(len(scans)) if len(scans) > 1 else (bound - local) / math.sqrt(events)
    return _Estimate(bound, float(spread), float(counts.mean()))


def _euler_bounds(scans: Array, q: float) -> tuple[Array, Array]:
    """Each scan's estimate of the mean Euler characteristic above `q`, and its own above `LEVEL`."""
    characteristics = np.array([euler_characteristic(scans > level) for level in _EULER_LEVELS])
    coefficients = euler_coefficients(_EULER_LEVELS, characteristics)
    # At low levels lakes cancel islands, though the p-value can only be larger than at any higher level.
    higher = q + np.linspace(0, 5, 51)
    level = higher[np.argmax(expected_euler(higher, coefficients.mean(axis=1)))]
    return expected_euler(level, coefficients), euler_characteristic(scans > LEVEL)


def _linked(grid: Grid, z: Array, highest: float) -> _Estimate:
    """For separate hypotheses, which nothing lies between: link each to its likest neighbour in a tree."""
    links = np.array([np.argsort(grid.points[:, 0])[:-1], np.argsort(grid.points[:, 0])[1:]])
    if grid.points.shape[1] > 1:
        from scipy.sparse.csgraph import minimum_spanning_tree

        links = np.array(
            minimum_spanning_tree(np.array([mismatch(z, column[:, None]) for column in z.T]) + 1).nonzero()
        )
    first, second = z[:, links[0]], z[:, links[1]]
    parts = [np.delete(np.arange(len(z)), slice(part, None, _JACKKNIFE_PARTS)) for part in range(_JACKKNIFE_PARTS)]
    jackknife = [chain_bound(highest, mismatch(first[rows], second[rows])) for rows in parts]
    crossings = np.count_nonzero((first**2 > LEVEL) != (second**2 > LEVEL)) / (2 * len(z))
    return _Estimate(
        chain_bound(highest, mismatch(first, second)),
        float(np.std(jackknife)) * math.sqrt(_JACKKNIFE_PARTS - 1),
        crossings,
    )
