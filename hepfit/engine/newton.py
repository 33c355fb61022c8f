"""Batched descent to the nearest minimum: Fisher scoring from afar, then Newton steps on the true Hessian."""

from typing import Any

import numpy as np

from hepfit.core.typing import Array, Selector
from hepfit.engine.objective import SOFT, Minimum, Objective, Point, Task
from hepfit.engine.step import LEAST_DAMPING, escape_saddle, newton_step

# The estimated distance to the minimum at which to stop. The last step is still taken, unevaluated, which
# leaves an error of about its power 1.5.
TOLERANCE = 1e-7
_MOST_EVALUATIONS = 200
_UNDAMPED = 2e-10
_NEAR = 2.0
_GROWTH = 3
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
    descent = _Descent(task, warm, tolerance)
    live: Selector = _ALL
    for iteration in range(limit):
        trial = np.minimum(
            np.maximum(descent.x[live] + descent.move[live], task.lower[live]), task.upper[live]
        )
        point = objective.evaluate(trial, task.datasets[live], descent.exact[live], stiffness)
        descent.advance(live, trial, point, iteration)
        remaining = np.count_nonzero(descent.running)
        if not remaining:
            break
        live = _ALL if remaining == len(task) else np.flatnonzero(descent.running)
    return descent.result


class _Descent:
    """The state of every row. Each has a base point `x`, and a `move` from it that is tried next."""

    def __init__(self, task: Task, warm: bool | Array, tolerance: float) -> None:
        rows = len(task)
        self.task, self.tolerance = task, tolerance
        self.x, self.move = task.start.copy(), np.zeros(task.start.shape)
        self.value, self.slope, self.damping, self.reach, self.length = np.array(
            [[np.inf], [0.0], [LEAST_DAMPING], [1.0], [1.0]]
        ).repeat(rows, axis=1)
        converged, at_wall, self.exact, self.running = np.zeros((4, rows), dtype=bool)
        self.exact[:], self.running[:] = warm, True
        self.result = Minimum(
            self.x, self.value, np.zeros(task.start.shape), converged, at_wall, np.zeros(rows, int)
        )

    def advance(self, rows: Any, trial: Array, point: Point, iteration: int) -> None:
        self.result.evaluations[rows] = iteration + 1
        gain, slope = self.value[rows] - point.value, self.slope[rows]
        accepted = gain >= -1e-4 * slope - (1e-10 + 1e-14 * abs(point.value))
        accepted &= np.isfinite(point.value)
        if not accepted.all():
            rows = np.arange(len(self.x))[rows]
            self._back_off(rows[~accepted], gain[~accepted])
            if not accepted.any():
                return
            violation = None if point.violation is None else point.violation[accepted]
            point = Point(
                point.value[accepted], point.gradient[accepted], point.curvature.take(accepted), violation
            )
            rows, trial, gain, slope = rows[accepted], trial[accepted], gain[accepted], slope[accepted]
        self._step_from(rows, trial, point, gain / -slope if iteration else None, iteration)

    def _back_off(self, rows: Array, gain: Array) -> None:
        slope = self.slope[rows]
        shrink = np.clip(
            np.where(np.isfinite(gain) & (slope < 0), 0.5 * slope / (slope + gain), 0.3), 0.1, 0.5
        )
        self.move[rows] *= shrink[:, None]
        self.slope[rows] *= shrink
        self.length[rows] *= shrink
        self.running[rows] = (self.length[rows] > 1e-30) & np.isfinite(self.value[rows])

    def _step_from(self, rows: Any, x: Array, point: Point, efficiency: Array | None, iteration: int) -> None:
        """Accept `x`. `efficiency` is the last gain over its linear estimate: one half on a parabola."""
        gradient = point.gradient
        if efficiency is not None:
            gradient = self._adapt(rows, gradient, efficiency)
        below, above = self.task.lower[rows] - x, self.task.upper[rows] - x
        step = newton_step(point.curvature, gradient, below, above, self.damping[rows])
        slope, exact = step.slope / self.reach[rows], self.exact[rows]
        self.x[rows], self.value[rows], self.result.gradient[rows] = x, point.value, point.gradient
        self.result.at_wall[rows] = False if point.violation is None else point.violation > 0
        self.move[rows], self.slope[rows], self.damping[rows] = step.move, slope, step.damping
        slope = slope / self.reach[rows]

        stationary = ~(slope < -2 * self.tolerance) & exact
        if stationary.any():
            self._settle(np.arange(len(self.x))[rows][stationary], point, stationary, below, above)
        self.exact[rows] = slope > -2 * _NEAR * (1 + iteration**2) if iteration < 20 else True

    def _adapt(self, rows: Any, gradient: Array, efficiency: Array) -> Array:
        """Widen or narrow the trust region by how the last step fared."""
        length = self.length[rows]
        damping = self.damping[rows]
        if length.min() < 1 or damping.max() > LEAST_DAMPING:
            eased = np.where(damping < 1e-9, LEAST_DAMPING, damping / np.where(length < 1, 1, 30))
            self.damping[rows] = np.where(length < 0.1, np.maximum(10 * damping, 1e-4), eased)
        # A step that gains nearly its linear estimate met far less curvature than the matrix claimed.
        timid = (efficiency > 0.85) & (length == 1) & (self.slope[rows] < -1e-3)
        reach = self.reach[rows] * length
        self.length[rows] = 1
        if not timid.any() and reach.min() >= 1:
            self.reach[rows] = 1
            return gradient
        self.reach[rows] = reach = np.where(timid, _GROWTH * reach, np.clip(_GROWTH * reach, 0.05, 1))
        return gradient * reach[:, None]  # type: ignore[no-any-return]

    def _settle(self, rows: Array, point: Point, chosen: Array, below: Array, above: Array) -> None:
        """Finish the stationary rows that are minima, and push the others off their saddle."""
        damped = self.damping[rows] > _UNDAMPED
        if damped.any():
            source, some = np.flatnonzero(chosen)[damped], rows[damped]
            problem = (point.curvature.take(source), point.gradient[source], below[source], above[source])
            step = newton_step(*problem, np.full(len(some), LEAST_DAMPING))
            self.move[some], self.slope[some], self.damping[some] = step.move, step.slope, step.damping
            self.reach[some] = 1
            saddle = (step.damping > 1e-3) & (step.slope > -2 * self.tolerance)
            if saddle.any():
                self.move[some[saddle]] = escape_saddle(*problem, step.damping)[saddle]
                self.slope[some[saddle]] = -1e-5
            rows = rows[
                ~(self.slope[rows] < -2 * self.tolerance) & (self.damping[rows] <= _UNDAMPED)
                | np.isnan(self.slope[rows])
            ]
        self.running[rows] = False
        rows = rows[np.isfinite(self.slope[rows])]
        self.result.converged[rows] = True
        self.x[rows] = np.minimum(
            np.maximum(self.x[rows] + self.move[rows], self.task.lower[rows]), self.task.upper[rows]
        )
        self.value[rows] += self.slope[rows] * (1 - 0.5 * self.reach[rows])
        if len(self.x) == 1 and len(rows):
            self.result.curvature = point.curvature
