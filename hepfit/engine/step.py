"""One damped Newton step for each row of a batch, kept inside the bounds."""

from dataclasses import dataclass

import numpy as np

from hepfit.core.typing import Array
from hepfit.engine.curvature import RIGID, Curvature, Factor
from hepfit.engine.indexing import every, some

# Always applied, so that a direction which the function does not depend on is harmless.
LEAST_DAMPING = 1e-13
_ALL_BUT_STRAIGHT = 1e-20
_MOST_DAMPING = 1e12
_FIRST_REAL_DAMPING = 1e-7


@dataclass(slots=True)
class Step:
    """A `move`, the function's `slope` along it, and the `damping` that made the matrix positive definite."""

    move: Array
    slope: Array
    damping: Array
    unhindered: Array | bool
    """Whether the move stayed clear of the bounds."""


def newton_step(
    curvature: Curvature, gradient: Array, below: Array, above: Array, damping: Array, size: Array | None = None
) -> Step:
    """The step for parameters that may move between `below` (at most 0) and `above` (at least 0).

    The damping is relative to the matrix's diagonal, so the step does not depend on the parameters' units.
    Given the function's `size`, no parameter alone is expected to gain far more than that: where the function
    is all but straight, Newton's step would be absurd.
    """
    metric, held = _metric(curvature, gradient, below, above)
    ridge = damping[:, None] * metric
    if size is not None and some((least := gradient * gradient / (10 * size + 100)[:, None]) > metric):
        ridge += np.maximum(least - metric, 0)
        metric = np.maximum(metric, least)
    ridge[held] = RIGID
    factor = Factor(curvature, ridge)
    move = factor.solve(-gradient[:, None])[:, 0]
    if not every(factor.ok):
        damping, rows = damping.copy(), np.flatnonzero(~factor.ok)
        while len(rows):
            damping[rows] = np.maximum(10 * damping[rows], np.minimum(1000 * damping[rows], _FIRST_REAL_DAMPING))
            ridge[rows] = np.maximum(ridge[rows], damping[rows, None] * metric[rows])
            factor = Factor(curvature.take(rows), ridge[rows])
            move[rows] = np.where(factor.ok[:, None], factor.solve(-gradient[rows, None])[:, 0], np.nan)
            rows = rows[~factor.ok & (damping[rows] < _MOST_DAMPING)]
    move[held] = 0
    crossing = (move < below) | (move > above)
    unhindered: Array | bool = True
    if some(crossing):
        unhindered = np.count_nonzero(crossing, axis=1) == 0
        rows = np.flatnonzero(np.logical_not(unhindered))
        theirs = curvature if len(rows) == len(move) else curvature.take(rows)
        move[rows] = _pinned_step(theirs, gradient[rows], move[rows], below[rows], above[rows], ridge[rows])
    return Step(move, np.vecdot(gradient, move), damping, unhindered)


def escape_saddle(curvature: Curvature, gradient: Array, below: Array, above: Array, damping: Array) -> Array:
    """A move along the most negative curvature, found by inverse iteration, where the gradient has vanished."""
    metric, held = _metric(curvature, gradient, below, above)
    factor = Factor(curvature, np.where(held, RIGID, damping[:, None] * metric))
    move = np.cos(np.arange(gradient.shape[1])) / np.sqrt(np.where(held, np.inf, metric))
    for _ in range(20):
        move = factor.solve((metric * move)[:, None])[:, 0] * ~held
        move /= np.sqrt(np.vecdot(metric * move, move))[:, None]
    forward, backward = np.clip(move, below, above), np.clip(-move, below, above)
    longer = np.vecdot(metric * forward, forward) >= np.vecdot(metric * backward, backward)
    return np.where(longer[:, None], forward, backward)


def _metric(curvature: Curvature, gradient: Array, below: Array, above: Array) -> tuple[Array, Array]:
    """The scale of each parameter, and whether it is pressed against a bound or has no effect."""
    metric = abs(curvature.diagonal())
    held = np.where(gradient > 0, below, above) == 0
    if not every(metric):
        metric = np.where(metric == 0, _ALL_BUT_STRAIGHT * gradient * gradient, metric)
        held |= metric == 0
    return metric, held


def _pinned_step(curvature: Curvature, gradient: Array, move: Array, below: Array, above: Array, ridge: Array) -> Array:
    """Put the parameters that would cross a bound on it, and solve again for the others."""
    unbounded = move
    pinned, target = ridge == RIGID, np.zeros_like(move)
    newly = np.zeros(len(move), dtype=int)
    for _ in range(8):
        crossing = ((move < below) | (move > above)) & ~pinned
        if not some(crossing):
            break
        target = np.where(crossing, np.clip(move, below, above), target)
        pinned |= crossing
        newly += crossing.sum(axis=1)
        factor = Factor(curvature, np.where(pinned, RIGID, ridge))
        move = np.where(pinned, target, factor.solve((RIGID * target - gradient)[:, None])[:, 0])
    if every(newly == 1):
        # One bound alone is met, and the others have made the best of that: stopping short cannot beat it.
        return move * np.where(pinned, 1 + 1e-12, 1)
    room = np.where(unbounded < below, below / unbounded, np.where(unbounded > above, above / unbounded, 1.0))
    # The excess makes sure that rounding leaves a parameter on its bound and not just short of it.
    truncated = unbounded * room.min(axis=1, keepdims=True) * (1 + 1e-12)
    candidates = np.stack([np.clip(move, below, above) * np.where(pinned, 1 + 1e-12, 1), truncated], axis=1)
    slope = np.vecdot(candidates, gradient[:, None])
    change = slope + 0.5 * np.vecdot(candidates, curvature.times(candidates))
    return np.where(((slope[:, 0] < 0) & (change[:, 0] <= change[:, 1] / 2))[:, None], candidates[:, 0], truncated)
