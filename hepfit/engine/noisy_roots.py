"""Root finding for functions that can only be estimated, by choosing where to estimate them next."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hepfit.core.typing import Array

_MOST_POINTS = 200
_SLOPE_UNCERTAINTY = 0.4
# How far the function may bend away from a line, in sigmas, at a distance of one sigma from its root.
_BENDING = 0.1
_VANISHING = 0.02


@dataclass(frozen=True)
class NoisyRoots:
    """Estimates of the roots with their errors, and whether all are as precise as was asked."""

    roots: Array
    errors: Array
    precise: bool


def find_noisy_crossings(
    function: Callable[[float], tuple[Array, Array]], guess: Array, slope: Array, precision: Array, lower: float
) -> NoisyRoots:
    """Where several functions cross zero, above `lower`.

    `function(x)` estimates all of them at once, in sigmas, with errors. `slope` is roughly that of each at
    its root. Each new point goes to the root whose error is largest against its `precision`, a fraction of
    two sigmas or of the distance from `lower`, whichever is more. A line through the nearby points then
    gives each root.
    """
    roots, errors = guess.astype(float), np.full(len(guess), np.inf)
    places, values, noise = np.empty(0), np.empty((0, len(guess))), np.empty((0, len(guess)))
    scale = 1 / abs(slope)
    for _ in range(_MOST_POINTS):
        span = np.maximum(2 * scale, roots - lower) if np.isfinite(lower) else 2 * scale
        shortfall = errors / (precision * span)
        if shortfall.max() <= 1:
            break
        worst = np.argmax(shortfall)
        place = max(float(roots[worst]), lower + _VANISHING * scale[worst])
        value, error = function(place)
        places, values, noise = np.append(places, place), np.vstack([values, value]), np.vstack([noise, error])
        for _ in range(4):
            roots, errors = _refined(roots, slope, places, values, noise, lower)
    return NoisyRoots(roots, errors, bool(shortfall.max() <= 1))


def _refined(
    roots: Array, slope: Array, places: Array, values: Array, noise: Array, lower: float
) -> tuple[Array, Array]:
    """One weighted straight-line fit around each root, in which the expected slope is a prior."""
    offset = (places[:, None] - roots) * slope
    weight = 1 / (noise**2 + (_BENDING * np.maximum(offset**2, values**2)) ** 2 + 1e-12)
    prior = _SLOPE_UNCERTAINTY**-2
    total, first, second = weight.sum(axis=0), (weight * offset).sum(axis=0), (weight * offset**2).sum(axis=0) + prior
    level, tilt = (weight * values).sum(axis=0), (weight * values * offset).sum(axis=0) + prior
    determinant = total * second - first**2
    height = (second * level - first * tilt) / determinant
    steepness = np.clip((total * tilt - first * level) / determinant, 0.2, 5)
    step = np.clip(-height / steepness, -2, 2)
    variance = (second - 2 * step * first + step**2 * total) / determinant + (_BENDING * step**2) ** 2
    moved = roots + step / slope
    # A root that is well below the bound is the bound, however uncertain it is itself.
    # Where the function jumps, the points scatter around the line, and its steepness is not to be trusted.
    misfit = (weight * (values - height - steepness * offset) ** 2).sum(axis=0) / np.maximum(
        (abs(offset) < 0.5).sum(axis=0), 1
    )
    errors = np.sqrt(variance * np.maximum(misfit, 1)) / (np.minimum(steepness, 1) * abs(slope))
    return np.maximum(moved, lower), np.where(moved + 2 * errors < lower, 0, errors)
