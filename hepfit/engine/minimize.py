"""The robust minimiser: Newton's method with retries and a search for lower minima."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np

from hepfit.core.errors import ModelError, unknown
from hepfit.core.typing import Array
from hepfit.engine.local import local_minimum
from hepfit.engine.minuit import migrad
from hepfit.engine.newton import descend
from hepfit.engine.objective import SOFT, Minimum, Objective, Task

Minimizer = Literal["newton", "minuit"]

_PADDINGS = np.geomspace(1, 1e-6, 13)
_MOST_ROUNDS = 20
_SCATTERED_TRIALS = 64


def minimize(
    objective: Objective, task: Task, *, warm: bool | Array = False, minimizer: Minimizer = "newton"
) -> Minimum:
    """The lowest minimum found for each row of `task`. Rows that are `warm` start close to theirs."""
    if minimizer not in get_args(Minimizer):
        raise ModelError(unknown("minimizer", minimizer, get_args(Minimizer)))
    size = objective.batch_size
    if len(task) > size:
        blocks = [slice(first, first + size) for first in range(0, len(task), size)]
        warm = np.broadcast_to(warm, len(task))
        return Minimum.concatenate(
            [minimize(objective, task.take(b), warm=warm[b], minimizer=minimizer) for b in blocks]
        )
    with np.errstate(all="ignore"):
        if minimizer == "minuit":
            found = _by_minuit(objective, task)
            _search_lower(objective, task, found, _by_minuit)
            return found
        found = local_minimum(objective, task, warm)
        if not found.converged.all():
            _retry(objective, task, found)
        _search_lower(objective, task, found, local_minimum)
    return found


def _retry(objective: Objective, task: Task, found: Minimum) -> None:
    """Refit the rows that failed: from the usual start, along a padded path, from scattered points, after MIGRAD."""
    for attempt in ("usual", "padded", "scattered", "migrad"):
        # Beyond a wall that nothing can satisfy, one more try is enough.
        hopeless = found.at_wall & np.isinf(found.value) & (attempt != "usual")
        rows = np.flatnonzero(~found.converged & ~hopeless)
        if not len(rows):
            return
        failed = task.take(rows)
        if attempt == "usual":
            start = np.broadcast_to(objective.start, failed.start.shape)
        elif attempt == "padded":
            start = np.broadcast_to(objective.start, failed.start.shape)
            for padding in _PADDINGS:
                start = descend(objective.padded(padding), failed.starting(start), warm=padding < 1).x
        elif attempt == "scattered":
            start = np.array([_best_scattered(objective, failed.take(slice(i, i + 1))) for i in range(len(rows))])
        else:
            start, calls = migrad(objective, failed.starting(found.x[rows]))
            found.evaluations[rows] += calls
        found.improve(rows, local_minimum(objective, failed.starting(start), attempt == "migrad"))


def _best_scattered(objective: Objective, task: Task) -> Array:
    rng = np.random.default_rng(0)
    shape = (_SCATTERED_TRIALS, task.start.shape[1])
    centre = np.where(rng.random((shape[0], 1)) < 0.5, task.start, objective.start)
    noise = rng.normal(size=shape) * np.geomspace(0.01, 3, shape[0])[:, None]
    moved = np.where(centre == 0, noise, centre * np.exp(noise))
    anywhere = task.lower + (task.upper - task.lower) * rng.random(shape)
    moved = np.where(np.isfinite(anywhere) & (rng.random(shape) < 0.3), anywhere, moved)
    trials = np.clip(np.where(rng.random(shape) < 0.6, moved, centre), task.lower, task.upper)
    trials[:, objective.discrete] = centre[:, objective.discrete]
    values = objective.value(trials, task.datasets.repeat(shape[0]))
    return trials[np.argmin(np.nan_to_num(values, nan=np.inf))]  # type: ignore[no-any-return]


def _search_lower(
    objective: Objective, task: Task, found: Minimum, refit: Callable[[Objective, Task], Minimum]
) -> None:
    rows, free = np.flatnonzero(found.converged), task.lower < task.upper
    for _ in range(_MOST_ROUNDS):
        if not len(rows):
            return
        owners, starts = objective.alternatives(
            found.x[rows], task.datasets[rows], free[rows], found.last and found.last.workings
        )
        if not len(owners):
            return
        rows = rows[owners]
        blocks = [slice(first, first + objective.batch_size) for first in range(0, len(rows), objective.batch_size)]
        others = [refit(objective, task.take(rows[b]).starting(starts[b])) for b in blocks]
        rows = found.improve(rows, Minimum.concatenate(others))
        if not found.converged[rows].all():
            _retry(objective, task, found)


def _by_minuit(objective: Objective, task: Task) -> Minimum:
    """MIGRAD's answer, judged by the same test of gradient and curvature as Newton's."""
    x, calls = migrad(objective, task)
    stiffness = SOFT
    while stiffness < 1e5 and (objective.value(x, task.datasets, 0.0) != objective.value(x, task.datasets, 1.0)).any():
        stiffness *= 100
        x, more = migrad(objective, task.starting(x), stiffness)
        calls += more
    found = descend(objective, task.starting(x), warm=True, stiffness=stiffness, tolerance=1e-3, limit=1)
    found.evaluations += calls
    return found
