"""Batched root finding outwards from a known inside point, with no range and no absolute scale."""

from collections.abc import Callable

import numpy as np

from hepfit.core.errors import FitError
from hepfit.core.typing import Array

_MOST_STEPS = 120
# Newton's last step is taken unevaluated, which leaves an error of about its square.
_NEWTON_TOLERANCE = 3e-4
_BRACKET_TOLERANCE = 1e-8
_RESIDUAL = 3e-3
_FARTHEST = 1e7
_PROBES = np.geomspace(0.1, 300, 24)


def find_outermost(
    function: Callable[[Array, Array], tuple[Array, Array]], distance: Array, limit: Array | float, scale: Array
) -> Array:
    """Crossings beyond those at `distance`, where a function turns negative again before `limit`."""
    distance, limit = distance.copy(), np.broadcast_to(limit, distance.shape)
    for index in np.flatnonzero(distance < limit):
        probes = distance[index] + scale[index] * _PROBES
        probes = probes[probes < limit[index]]
        values, slopes = np.reshape([function(np.array([probe]), np.array([index])) for probe in probes], (-1, 2)).T
        # A valley may lie between two probes without either of them being in it.
        for left in np.flatnonzero((slopes[:-1] < 0) & (slopes[1:] > 0))[::-1]:
            low, high = probes[left : left + 2]
            for _ in range(12):
                (value,), (slope,) = function(np.array([middle := (low + high) / 2]), np.array([index]))
                probes, values = np.append(probes, middle), np.append(values, value)
                low, high = (middle, high) if slope < 0 else (low, middle)
                if value < 0:
                    break
        if (values < 0).any():
            start = probes[values < 0].max()
            beyond = find_crossings(
                lambda more, which, start=start, index=index: function(start + more, which + index),  # type: ignore[misc]
                scale[index : index + 1],
                limit[index] - start,
            )
            distance[index] = limit[index] if beyond[0] == limit[index] - start else start + beyond[0]
    return distance


def find_crossings(
    function: Callable[[Array, Array], tuple[Array, Array]],
    guess: Array,
    limit: Array | float = np.inf,
    nearest: float = 0,
) -> Array:
    """The distances at which several functions, negative at distance zero, become positive.

    `function(distances, which)` returns the values, in sigmas, and slopes of the functions numbered `which`. A result
    equal to `limit` means that there is no crossing before it. One below `nearest` times its guess is zero.
    """
    limit = np.broadcast_to(limit, guess.shape)
    distance = np.minimum(guess, limit)
    inside, outside = np.zeros(len(guess)), np.full(len(guess), np.inf)
    last_change = np.full(len(guess), np.inf)
    live = np.flatnonzero(limit > 0)
    for _ in range(_MOST_STEPS):
        if not len(live):
            return distance  # type: ignore[no-any-return]
        here = distance[live]
        value, slope = function(here, live)
        low = inside[live] = np.where(value < 0, here, inside[live])
        high = outside[live] = np.where(value < 0, outside[live], here)
        with np.errstate(all="ignore"):
            newton = here - value / slope
        change = abs(newton - here)
        open_ended = np.isinf(high)
        trusted = (newton >= low) & (newton > 0) & (newton <= np.minimum(high, 10 * here)) & (slope > 0)
        trusted &= open_ended | (change < 0.7 * last_change[live])
        middle = np.where(low > 0, np.sqrt(low) * np.sqrt(high), high / 4)
        there = np.minimum(np.where(trusted, newton, np.where(open_ended, 10 * here, middle)), limit[live])
        last_change[live] = abs(there - here)

        unbounded = open_ended & ((here >= limit[live]) | (here > _FARTHEST * guess[live]))
        vanishing = high < nearest * guess[live]
        done = (trusted & (change < _NEWTON_TOLERANCE * here) & (abs(value) < _RESIDUAL)) | (
            high - low < _BRACKET_TOLERANCE * here
        )
        distance[live] = np.where(unbounded, limit[live], np.where(vanishing, 0, there))
        live = live[~(done | unbounded | vanishing)]
    raise FitError("the search for the end of an interval did not converge")
