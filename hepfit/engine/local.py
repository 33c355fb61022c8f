"""The nearest minimum of a function that has walls and corners."""

import numpy as np

from hepfit.core.typing import Array
from hepfit.engine.indexing import some
from hepfit.engine.newton import descend
from hepfit.engine.objective import SOFT, Minimum, Objective, Task
from hepfit.engine.step import LEAST_DAMPING, newton_step

_STIFFENING = 30.0
# A bin that expects a millionth of an event feels its wall only at about 1e12.
_STIFFEST = 1e22
# From this close to a wall, a linear extrapolation onto it is off by about the square.
_CLOSE_TO_WALL = 2e-4
_SLIGHTLY_MORE = 1.001
_NEGLIGIBLE_PENALTY = 1e-6
_BESIDE_KINK = 1e-12
_MOST_FLIPS = 20


def local_minimum(objective: Objective, task: Task, warm: bool | Array = False) -> Minimum:
    """The minimum that lies downhill from each start, on the allowed side of every wall."""
    found = _across_kinks(objective, task, warm, SOFT)
    if some(found.at_wall):
        _onto_walls(objective, task, found)
    return found


def _onto_walls(objective: Objective, task: Task, found: Minimum) -> None:
    """Stiffen the walls in stages for the rows that ended beyond one.

    The overshoot falls as 1 / stiffness. That predicts the next stage, and in the end the place on the wall,
    long before the wall is so stiff that Newton's steps could no longer follow its curve.
    """
    rows, stiffness = np.flatnonzero(found.at_wall), SOFT
    while len(rows) and stiffness < _STIFFEST:
        stage = task.take(rows).starting(found.x[rows])
        retreat, violation = _retreat(objective, stage, stiffness)
        if not retreat.any():
            break
        done = (violation < _CLOSE_TO_WALL) & found.converged[rows]
        if done.any():
            inside = stage.starting(stage.start + _SLIGHTLY_MORE * retreat)
            point = objective.evaluate(inside.start, stage.datasets, np.zeros(len(rows), dtype=bool), 0.0)
            # A wall that only a vanishing yield can satisfy keeps its penalty, however small the violation gets.
            allowed = min(1e-10, np.sqrt(_NEGLIGIBLE_PENALTY / stiffness))
            done &= np.isfinite(point.value) & (point.violation is None or point.violation < allowed)
            found.x[rows[done]], found.value[rows[done]] = inside.start[done], point.value[done]
        found.evaluations[rows] += 2 + done.any()
        stiffness *= _STIFFENING
        rows, stage = rows[~done], stage.starting(stage.start + (1 - 1 / _STIFFENING) * retreat).take(~done)
        if len(rows):
            stiffer = _across_kinks(objective, stage, True, stiffness)
            found.evaluations[rows] += stiffer.evaluations
            found.replace(rows, stiffer)
            rows = rows[stiffer.at_wall]
    # No stiffness brings these rows back: nothing that is free to move can satisfy the wall.
    found.converged[rows], found.value[rows] = False, np.inf
    found.last = None


def _retreat(objective: Objective, task: Task, stiffness: float) -> tuple[Array, Array]:
    """How the minima at the task's starts move with the logarithm of the stiffness, and their violation."""
    x, exact = task.start, np.ones(len(task), dtype=bool)
    point = objective.evaluate(x, task.datasets, exact, stiffness)
    push = point.gradient - objective.evaluate(x, task.datasets, ~exact, 0.0).gradient
    inside = (task.lower < x) & (x < task.upper)
    inside[:, objective.kinks] &= abs(x[:, objective.kinks]) > _BESIDE_KINK
    below, above = np.where(inside, task.lower - x, 0), np.where(inside, task.upper - x, 0)
    move = newton_step(point.curvature, push, below, above, np.full(len(x), LEAST_DAMPING)).move
    return np.nan_to_num(move), np.zeros(len(x)) if point.violation is None else point.violation


def _across_kinks(objective: Objective, task: Task, warm: bool | Array, stiffness: float) -> Minimum:
    """Keep each kinked parameter to one side of its corner, and try the other side for those that end on it."""
    kinks = objective.kinks
    if not len(kinks):
        return descend(objective, task, warm=warm, stiffness=stiffness)
    straddles = (task.lower[:, kinks] < 0) & (task.upper[:, kinks] > 0)

    def on_sides(rows: Array, x: Array, positive: Array) -> Task:
        sided = task.take(rows)
        sided.lower[:, kinks] = np.where(straddles[rows] & positive, _BESIDE_KINK, sided.lower[:, kinks])
        sided.upper[:, kinks] = np.where(straddles[rows] & ~positive, -_BESIDE_KINK, sided.upper[:, kinks])
        return sided.starting(x)

    rows = np.arange(len(task))
    found = descend(objective, on_sides(rows, task.start, task.start[:, kinks] >= 0), warm=warm, stiffness=stiffness)
    for _ in range(_MOST_FLIPS):
        cornered = straddles[rows] & (abs(found.x[rows][:, kinks]) <= _BESIDE_KINK)
        rows, cornered = rows[cornered.any(axis=1)], cornered[cornered.any(axis=1)]
        if not len(rows):
            break
        flipped = on_sides(rows, found.x[rows], (found.x[rows][:, kinks] > 0) ^ cornered)
        rows = found.improve(rows, descend(objective, flipped, warm=True, stiffness=stiffness), margin=1e-9)
    return found
