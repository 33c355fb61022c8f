"""Sums of Poisson counts with whole-number weights, by FFT (Hu and Nielsen, physics/9906010)."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from scipy import fft
from scipy.special import logsumexp, softmax

from hepfit.core.errors import ModelError
from hepfit.core.typing import Array

# The window leaves out, and so wraps around, less probability than exp(-this).
_DEPTH = 40.0
_MOST_POINTS = 2**23
# Round-off is about 1e-15 of the whole, so smaller tails than this are tilted to the centre.
_TILT_BELOW = 1e-5
_LARGEST_EXPONENT = 300.0


def window(weights: Array, rates: Array, log_shares: Array) -> tuple[float, float]:
    """Chernoff's bounds on the sum, for the mixture of the rows of `rates`."""
    if not (largest := abs(weights).max(initial=0)):
        return 0.0, 0.0
    slopes = np.geomspace(1e-6, _LARGEST_EXPONENT, 32) / largest
    low, high = (
        ((logsumexp(log_shares[:, None] + rates @ np.expm1(np.outer(w, slopes)), axis=0) + _DEPTH) / slopes).min()
        for w in (-weights, weights)
    )
    return max(-low, 0 if weights.min() >= 0 else -np.inf), min(high, 0 if weights.max() <= 0 else np.inf)


class CompoundPoisson:
    """K = sum of `steps` * Poisson(`rates`), averaged over the rows of `rates` with the weights exp(`log_shares`).

    Rows that were drawn at random are dealt into `groups`, whose scatter gives the error.
    """

    def __init__(self, steps: Array, rates: Array, log_shares: Array, groups: int) -> None:
        used = (steps != 0) & rates.any(axis=0)
        self._steps, index = np.unique(steps[used], return_inverse=True)
        self._rates = np.array([np.bincount(index, row[used], len(self._steps)) for row in rates])
        self._log_shares, self._groups = log_shares, groups

    @cached_property
    def masses(self) -> tuple[Array, Array]:
        """The likely values of K, and each group's part of their probabilities."""
        values, masses, log_total = self._tilted(0.0)
        return values, masses * math.exp(log_total)

    def log_tail(self, value: float, sign: int) -> tuple[float, float]:
        """log P(sign * K >= sign * value), and the relative error that comes from drawn rows."""
        values, masses = self.masses
        parts, log_scale = masses[:, sign * values >= sign * value].sum(axis=1), 0.0
        if parts.sum() < _TILT_BELOW * masses.sum():
            if sign * value > 0 and not (sign * self._steps > 0).any():
                return -np.inf, 0.0
            tilt = self._saddle_point(value, sign)
            values, masses, log_total = self._tilted(tilt)
            beyond = sign * values >= sign * value
            parts, log_scale = masses[:, beyond] @ np.exp(-tilt * (values[beyond] - value)), log_total - tilt * value
        if not (total := parts.sum()) > 0:
            return -np.inf, 0.0
        error = parts.std(ddof=1) * math.sqrt(len(parts)) / total if len(parts) > 1 else 0.0
        return math.log(total) + log_scale, float(error)

    def _log_weights(self, tilt: float) -> Array:
        return self._log_shares + self._rates @ np.expm1(tilt * self._steps)  # type: ignore[no-any-return]

    def _saddle_point(self, value: float, sign: int) -> float:
        """The tilt that moves the mean to `value`; at the end of the range, to half a step from it."""
        outward = sign * self._steps
        if not len(outward):
            return 0.0
        target = sign * value if outward.max() > 0 else min(sign * value, outward.max() / 2)
        low, high = 0.0, _LARGEST_EXPONENT / abs(outward.max())
        for _ in range(40):
            middle = (low + high) / 2
            mean = softmax(self._log_weights(sign * middle)) @ self._rates @ (outward * np.exp(middle * outward))
            low, high = (middle, high) if mean < target else (low, middle)
        return sign * low

    def _tilted(self, tilt: float) -> tuple[Array, Array, float]:
        """Values, their probabilities times exp(tilt * value) once normalised, and the log of the normalisation."""
        log_weights = self._log_weights(tilt)
        log_total = float(logsumexp(log_weights))
        log_weights = log_weights - log_total
        rows, rates = np.flatnonzero(log_weights > -_DEPTH), self._rates * np.exp(tilt * self._steps)
        low, high = window(self._steps, rates[rows], log_weights[rows])
        if high - low > _MOST_POINTS:
            raise ModelError("the counts are too large or too far out for the FFT; use distribution='gaussian'")
        first = math.floor(low)
        size = fft.next_fast_len(math.ceil(high) - first + 1, real=True)
        transform, places = np.zeros((self._groups, size // 2 + 1), dtype=complex), self._steps % size
        for row in rows:
            exponent = fft.rfft(np.bincount(places, rates[row], size)) + (log_weights[row] - rates[row].sum())
            alive = np.flatnonzero(exponent.real > -1.5 * _DEPTH)
            transform[row % self._groups, alive] += np.exp(exponent[alive])
        return first + np.arange(size), np.roll(fft.irfft(transform, size), -first, axis=1), log_total
