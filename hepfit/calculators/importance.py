"""Where importance sampling should put its toys."""

import numpy as np

from hepfit.calculators.fits import Question
from hepfit.calculators.statistics import STATISTICS, Statistic
from hepfit.core.errors import ModelError
from hepfit.core.typing import Array
from hepfit.engine.roots import find_crossings

# Fractions of the way from the truth to the threshold.
_DEPTHS = np.array([0.5, 0.75, 0.9, 0.99])


def proposals_for(question: Question, statistic: Statistic, truth: Array, threshold: float) -> Array:
    """The truth, and parameters whose data typically bring the statistic close to `threshold`.

    The likeliest way into the tail leaves the conditional fit at the truth. To first order such data are
    those expected along the tangent of the profile's valley. Having the truth among the proposals bounds
    the weights, so a poor guess costs precision and not correctness.
    """
    if statistic.name not in STATISTICS:
        raise ModelError(f"importance sampling does not work for {statistic.name}")
    profile = question.profile(-np.inf, None, truth)
    tangents = np.outer(np.array([-1.0, 1.0])[[statistic.deficit, statistic.excess]], profile.slopes[0])

    def moved(distance: float, side: int) -> Array:
        return np.clip(truth + distance * tangents[side], profile.task.lower[0], profile.task.upper[0])

    def sigmas(x: Array) -> float:
        try:
            at_truth, at_best = question.likelihood.asimov(x).value(np.array([truth, x]), np.zeros(2, dtype=int), 0.0)
        except ModelError:
            return np.inf
        return float(np.sqrt(2 * max(at_truth - at_best, 0)))

    def excess(distances: Array, sides: Array) -> tuple[Array, Array]:
        reached = np.array([sigmas(moved(distance, side)) for distance, side in zip(distances, sides, strict=True)])
        return reached - np.sqrt(threshold), reached / distances

    with np.errstate(all="ignore"):
        distances = find_crossings(excess, np.full(len(tangents), np.sqrt(threshold) * profile.sigma[0]))
    return np.array(
        [truth, *(moved(depth * d, side) for side, d in enumerate(distances) if np.isfinite(d) for depth in _DEPTHS)]
    )
