"""The Poisson term, free of cancellation, with the wall that keeps an expectation non-negative."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, xlogy

from hepfit.core.typing import Array

# Files write zero as 1e-8 and the like. Such a count is no barrier that Newton's method could see in time.
NEGLIGIBLE_COUNT = 1e-6
_ALMOST_ONE = 1 - 2**-53
# The Fisher weight 1 / expected diverges at the wall; in an empty bin it is capped by this many events.
_EMPTY_BIN_SOFTENING = 0.1
_STIRLING_FROM = 1e4


@dataclass(slots=True)
class PoissonTerms:
    """`value` and `violation` are summed over the last axis; `slope` and `weight` are by the expectation."""

    value: Array
    slope: Array
    weight: Array
    violation: Array | None


def poisson_terms(expected: Array, counts: Array, exact: Array | None, stiffness: float) -> PoissonTerms:
    """Half the deviance, with its second derivative in rows that are `exact` and Fisher's weight in the others."""
    residual = expected - counts
    slope = residual / expected
    terms = residual + counts * np.log1p(-np.minimum(slope, _ALMOST_ONE))
    weight = slope
    if exact is not None:
        chosen = np.count_nonzero(exact)
        if chosen:
            weight = counts / expected / expected
        if chosen < len(exact):
            fisher = 1 / (abs(expected) + _EMPTY_BIN_SOFTENING * (counts < NEGLIGIBLE_COUNT))
            weight = np.where(exact[:, None], weight, fisher) if chosen else fisher
    beyond = expected < 1e-100
    if not np.count_nonzero(beyond):
        return PoissonTerms(np.add.reduce(terms, axis=1), slope, weight, None)
    depth = np.minimum(expected, 0)
    penalty = np.where(counts < NEGLIGIBLE_COUNT, depth + 0.5 * stiffness * depth * depth, np.inf)
    if exact is not None:
        weight = np.where(beyond, stiffness * (depth < 0) + ~exact[:, None] / _EMPTY_BIN_SOFTENING, weight)
    value = np.where(beyond, penalty, terms).sum(axis=1)
    return PoissonTerms(value, np.where(beyond, 1 + stiffness * depth, slope), weight, -depth.sum(axis=1))


def saturated(counts: Array) -> float:
    """Minus the logarithm of the Poisson probability of `counts` where they are also the expectation."""
    plain = gammaln(counts + 1) + counts - xlogy(counts, counts)
    if not np.count_nonzero(counts >= _STIRLING_FROM):
        return float(plain.sum())
    large = np.maximum(counts, _STIRLING_FROM)
    stirling = 0.5 * np.log(2 * np.pi * large) + 1 / (12 * large)
    return float(np.where(counts < _STIRLING_FROM, plain, stirling).sum())


def random_counts(expected: Array, rng: np.random.Generator) -> Array:
    """Poisson counts as floats."""
    return rng.poisson(np.maximum(expected, 0)).astype(float)
