"""Batched descent to the nearest minimum: Fisher scoring from afar, then Newton steps on the true Hessian."""

from typing import Any

import numpy as np

from hepfit.core.typing import Array, Selector
from hepfit.engine.indexing import every, some
from hepfit.engine.objective import SOFT, Minimum, Objective, Point, Task
from hepfit.engine.step import LEAST_DAMPING, escape_saddle, newton_step

# The estimated distance to the minimum at which to stop. The last step is still taken, unevaluated, which
# leaves an error of about its power 1.5.
TOLERANCE = 1e-7
_MOST_EVALUATIONS = 200
_UNDAMPED = 2e-10
_NEAR = 2.0
# A step that gains less than this share of its linear estimate was a leap into the dark, and may end anywhere.
_LEAST_EFFICIENCY = 0.1
_GROWTH = 3
_MOST_RESCALING = 2.5
_MOST_CORRECTIONS = 3
_ALL = slice(None)


def descend(
    objective: Objective,
    task: Task,
    *,
    warm: bool | Array = False,
    stiffness: float = SOFT,
    tolerance: float = TOLERANCE,
    limit: int = _MOST_EVALUATIONS,
) -> Minimum:
    """Minimise each row of `task`; rows that are `warm` start close to their minimum.

    A row has converged only if its true Hessian is positive semi-definite in the parameters that are not
    pressed against a bound, and the step that remains would gain less than `tolerance`.
    """
    descent = _Descent(task, warm, tolerance, objective.magnitudes)
    live: Selector = _ALL
    for iteration in range(limit):
        trial = descent.trial(live)
        point = objective.evaluate(trial, task.datasets[live], descent.exact[live], stiffness)
        descent.advance(live, trial, point, iteration)
        remaining = np.count_nonzero(descent.running)
        if not remaining:
            break
        live = _ALL if remaining == len(task) else np.flatnonzero(descent.running)
    return descent.result


class _Descent:
    """The state of every row.

    A row has a base point `x`, and next tries `x + move`. The move is `reach` times Newton's step, cut to
    `length` by backing off, plus a `detour` of corrections. The true Hessian is used once the estimated
    distance to the minimum is below `near`.
    """

    def __init__(self, task: Task, warm: bool | Array, tolerance: float, magnitudes: Array) -> None:
        self._magnitudes = magnitudes
        rows = len(task)
        self.task, self.tolerance = task, tolerance
        self.x = task.start.copy()
        self.move, self.detour, gradient = np.zeros((3, *task.start.shape))
        initial = np.array([[np.inf], [0], [LEAST_DAMPING], [1], [1], [_NEAR], [0]]).repeat(rows, axis=1)
        self.value, self.slope, self.damping, self.reach, self.length, self.near, self.corrections = initial
        converged, at_wall, self.exact, self.running, self._unhindered = np.zeros((5, rows), dtype=bool)
        self.exact[:], self.running[:] = warm, True
        self.result = Minimum(self.x, self.value, gradient, converged, at_wall, np.zeros(rows, int))
        self._troubled = False

    def trial(self, rows: Selector) -> Array:
        return np.minimum(np.maximum(self.x[rows] + self.move[rows], self.task.lower[rows]), self.task.upper[rows])

    def advance(self, rows: Any, trial: Array, point: Point, iteration: int) -> None:
        self.result.evaluations[rows] = iteration + 1
        gain, slope = self.value[rows] - point.value, self.slope[rows]
        # Up to rounding; and written so that a value which is infinite or NaN fails.
        accepted = (gain + 1e-14 * abs(point.value) + _LEAST_EFFICIENCY * slope >= -1e-10) & (point.value > -np.inf)
        if not every(accepted):
            self._troubled, rows = True, np.arange(len(self.x))[rows]
            self._reject(rows[~accepted], trial[~accepted], point.take(~accepted), gain[~accepted])
            if not accepted.any():
                return
            rows, trial, point = rows[accepted], trial[accepted], point.take(accepted)
            gain, slope = gain[accepted], slope[accepted]
        gradient = self._adapt(rows, point.gradient, gain / -slope) if iteration else point.gradient
        self._step_from(rows, trial, point, gradient, iteration)

    def _reject(self, rows: Array, trial: Array, point: Point, gain: Array) -> None:
        """Go on from a worse point if that promises to beat the base; otherwise back off.

        A step along a narrow curved valley climbs its side, and a correction brings it back to the floor.
        """
        hopeful = np.isfinite(gain) & (self.corrections[rows] < _MOST_CORRECTIONS) & ~self.exact[rows]
        if hopeful.any():
            picked, x = rows[hopeful], trial[hopeful]
            below, above = self._room(picked, x)
            step = newton_step(
                point.curvature.take(hopeful), point.gradient[hopeful], below, above, self.damping[picked]
            )
            hopeful[hopeful] = promising = (-0.5 * step.slope > -gain[hopeful]) & (
                -0.25 * step.slope < -gain[hopeful] - self.slope[picked]
            )
            picked, correction = picked[promising], step.move[promising]
            self.move[picked] += correction
            self.detour[picked] += correction
            self.corrections[picked] += 1
        rows, gain = rows[~hopeful], gain[~hopeful]
        slope, straight = self.slope[rows], np.isfinite(gain) & (self.corrections[rows] == 0)
        shrink = np.clip(np.where(straight & (slope < 0), 0.5 * slope / (slope + gain), 0.3), 0.1, 0.5)
        self.move[rows] = (self.move[rows] - self.detour[rows]) * shrink[:, None]
        self.detour[rows], self.corrections[rows] = 0, 0
        # Off the floor of a valley the true Hessian misleads, so it has to wait until the row is nearer.
        self.near[rows] = np.maximum(
            self.near[rows] / np.where(self.exact[rows] & (self.length[rows] == 1), 30, 1), self.tolerance
        )
        self.slope[rows] *= shrink
        self.length[rows] *= shrink
        self.running[rows] = (self.length[rows] > 1e-30) & np.isfinite(self.value[rows])

    def _adapt(self, rows: Any, gradient: Array, efficiency: Array) -> Array:
        """Widen or narrow the trust region. `efficiency` is the last gain over its linear estimate."""
        length, damping = self.length[rows], self.damping[rows]
        if not (self._troubled or some(efficiency > 0.85) or some(damping > LEAST_DAMPING)):
            return gradient
        self._troubled = True
        # One half is a perfect parabola. Nearly one means far less curvature than the matrix claimed.
        timid = (efficiency > 0.85) & (length == 1) & (self.slope[rows] < -1e-3)
        eased = np.where(damping < 1e-9, LEAST_DAMPING, damping / np.where(length < 1, 1, 30))
        self.damping[rows] = np.where(length < 0.1, np.maximum(10 * damping, 1e-4), eased)
        reach = _GROWTH * self.reach[rows] * length
        self.reach[rows] = reach = np.where(timid & self._unhindered[rows], reach, np.clip(reach, 0.05, 1))
        self.length[rows], self.detour[rows], self.corrections[rows] = 1, 0, 0
        return gradient * reach[:, None]

    def _room(self, rows: Any, x: Array) -> tuple[Array, Array]:
        """How far each parameter may move down and up. A magnitude that leaps can land on a plateau."""
        below, above = self.task.lower[rows] - x, self.task.upper[rows] - x
        for position in self._magnitudes:
            shrunk, grown = x[:, position] * (1 / _MOST_RESCALING - 1), x[:, position] * (_MOST_RESCALING - 1)
            below[:, position] = np.maximum(below[:, position], np.minimum(shrunk, grown))
            above[:, position] = np.minimum(above[:, position], np.maximum(shrunk, grown))
        return below, above

    def _step_from(self, rows: Any, x: Array, point: Point, gradient: Array, iteration: int) -> None:
        below, above = self._room(rows, x)
        step = newton_step(point.curvature, gradient, below, above, self.damping[rows], abs(point.value))
        self.x[rows], self.value[rows], self.result.gradient[rows] = x, point.value, point.gradient
        self.result.at_wall[rows] = point.violation is not None and point.violation > 0
        self.move[rows], self.damping[rows], self._unhindered[rows] = step.move, step.damping, step.unhindered
        self.slope[rows] = slope = step.slope / self.reach[rows]
        distance = -0.5 * slope / np.minimum(self.reach[rows], 1)
        stationary = ~(distance > self.tolerance) & self.exact[rows]
        if some(stationary):
            self._settle(np.arange(len(self.x))[rows][stationary], point, stationary, below, above)
        self.exact[rows] = ~(distance > self.near[rows] * (1 + iteration**2))

    def _settle(self, rows: Array, point: Point, chosen: Array, below: Array, above: Array) -> None:
        """Finish the stationary rows that are minima, and push the others off their saddle."""
        damped = self.damping[rows] > _UNDAMPED
        if some(damped):
            source, picked = np.flatnonzero(chosen)[damped], rows[damped]
            problem = (point.curvature.take(source), point.gradient[source], below[source], above[source])
            step = newton_step(*problem, np.full(len(picked), LEAST_DAMPING))
            self.move[picked], self.slope[picked], self.damping[picked] = step.move, step.slope, step.damping
            self.reach[picked] = 1
            flat = ~(step.slope < -2 * self.tolerance)
            saddle = flat & (step.damping > 1e-3)
            if saddle.any():
                self.move[picked[saddle]] = escape_saddle(*problem, step.damping)[saddle]
                self.slope[picked[saddle]] = -1e-5
            rows = np.concatenate([rows[~damped], picked[flat & (step.damping <= _UNDAMPED) | np.isnan(step.slope)]])
        self.running[rows] = False
        rows = rows[np.isfinite(self.slope[rows])]
        self.result.converged[rows] = True
        self.x[rows] = self.trial(rows)
        self.value[rows] += self.slope[rows] * (1 - 0.5 * np.minimum(self.reach[rows], 1))
        if len(self.x) == 1 and len(rows):
            self.result.last = point
