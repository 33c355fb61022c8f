"""Data that are whole numbers: listing all outcomes, and finding the toys that are equal."""

import math

import numpy as np
from scipy.special import gammaln, xlogy

from hepfit.core.errors import ModelError
from hepfit.core.typing import Array

_MOST_OUTCOMES = 400_000
# The least likely outcome to keep; the first that leaves few enough is taken.
_FLOORS = (1e-35, 1e-24, 1e-16, 1e-12)
_VALUES_AT_ONCE = 2**22


def poisson_outcomes(means: Array, weights: Array) -> tuple[Array, Array]:
    """All likely rows of independent Poisson counts, and their probabilities averaged over the rows of `means`."""
    for floor in _FLOORS:
        if (counts := _likelier_than(math.log(floor), means)) is not None:
            break
    else:
        raise ModelError(
            f"the data have more than {_MOST_OUTCOMES} likely outcomes, too many for an exact sum; use toys"
        )
    log_means, step = np.log(np.maximum(means, 1e-300)), max(_VALUES_AT_ONCE // len(means), 1)
    parts = (counts[first : first + step] for first in range(0, len(counts), step))
    logs = (part @ log_means.T - means.sum(axis=1) - gammaln(part + 1).sum(axis=1, keepdims=True) for part in parts)
    return counts, np.concatenate([np.exp(log) @ weights for log in logs])


def _likelier_than(floor: float, means: Array) -> Array | None:
    counts, log_probability = np.empty((1, 0)), np.zeros(1)
    for low, high in zip(means.min(axis=0), means.max(axis=0), strict=True):
        reach = math.sqrt(-2 * floor * high)
        if high - low + 2 * reach > _MOST_OUTCOMES:
            return None
        values = np.arange(math.floor(max(low - reach, 0)), math.ceil(high + reach - floor) + 1.0)
        likeliest = np.clip(values, low, high)
        own = xlogy(values, likeliest) - likeliest - gammaln(values + 1)
        values, own = values[own > floor], own[own > floor]
        if np.searchsorted(np.sort(-own), log_probability - floor).sum() > _MOST_OUTCOMES:
            return None
        rows, columns = np.nonzero(log_probability[:, None] + own > floor)
        counts, log_probability = np.column_stack([counts[rows], values[columns]]), log_probability[rows] + own[columns]
    return counts


def distinct_rows(counts: Array) -> tuple[Array, Array]:
    """One row of each kind, as indices into `counts`, and how many there are of it."""
    lowest = counts.min(axis=0)
    spans = counts.max(axis=0) - lowest + 1
    if math.prod(spans.tolist()) > 2**52:
        return np.arange(len(counts)), np.ones(len(counts), dtype=int)
    keys = ((counts - lowest) @ (np.cumprod(spans) / spans)).astype(np.int64)
    if keys.max() > 8 * len(keys):
        return np.unique(keys, return_index=True, return_counts=True)[1:]
    copies, example = np.bincount(keys), np.empty(keys.max() + 1, dtype=int)
    example[keys] = np.arange(len(keys))
    return example[copies > 0], copies[copies > 0]
