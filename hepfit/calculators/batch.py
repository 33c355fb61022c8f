"""A statistic for each of a batch of data sets."""

import numpy as np

from hepfit.calculators.fits import Question
from hepfit.calculators.protocol import Likelihood
from hepfit.calculators.statistics import FIXED_RATIO, RATIO, Statistic
from hepfit.core.typing import Array
from hepfit.engine.minimize import minimize
from hepfit.engine.objective import Minimum, Task
from hepfit.engine.profile import CLEARLY_LOWER


def statistic_of_each(question: Question, statistic: Statistic, tested: float, sets: Likelihood, truth: Array) -> Array:
    """The statistic that tests `tested`, with fits that start at `truth`. It is NaN where a fit failed."""
    position = question.position
    task = question.task(statistic.lower_bound, sets)

    def fitted(part: Task) -> Minimum:
        return minimize(sets, part, minimizer=question.minimizer)

    with np.errstate(all="ignore"):
        if statistic == FIXED_RATIO:
            signal, null = (_values(sets, task.fixing(position, value)) for value in (tested, 0.0))
            return 2 * (signal - null)
        task = task.starting(np.broadcast_to(truth, task.start.shape))
        if statistic == RATIO:
            signal, null = (_reached(fitted(task.fixing(position, value))) for value in (tested, 0.0))
            return 2 * (signal - null)

        free = fitted(task)
        estimates = free.x[:, position]
        rows = np.flatnonzero(statistic.counts(estimates, tested) & (estimates != tested) | ~free.converged)
        q = np.zeros(len(sets))
        if len(rows):
            start = np.where(free.converged[rows, None], free.x[rows], truth)
            held = fitted(task.take(rows).starting(start).fixing(position, tested))
            # A conditional fit that beats the free one shows where the free one should have gone.
            again = held.converged & ~(free.converged[rows] & (free.value[rows] < held.value + CLEARLY_LOWER))
            if again.any():
                free.improve(rows[again], fitted(task.take(rows[again]).starting(held.x[again])))
            rise = 2 * np.maximum(_reached(held) - free.value[rows], 0)
            q[rows] = np.where(statistic.counts(estimates[rows], tested) | np.isnan(rise), rise, 0)
        return np.where(free.converged, q, np.nan)


def _reached(found: Minimum) -> Array:
    """The minimum; infinite where the data are impossible, and NaN where the fit failed."""
    return np.where(found.converged | np.isinf(found.value), found.value, np.nan)


def _values(sets: Likelihood, task: Task) -> Array:
    size = 16 * sets.batch_size
    parts = (task.take(slice(first, first + size)) for first in range(0, len(task), size))
    return np.concatenate([sets.value(part.start, part.datasets, 0.0) for part in parts])
