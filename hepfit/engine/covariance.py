"""Errors and covariance at a minimum, and the parameters that it does not determine."""

from functools import cached_property

import numpy as np

from hepfit.core.errors import FitError
from hepfit.core.typing import Array
from hepfit.engine.curvature import RIGID, Curvature, Factor
from hepfit.engine.objective import Minimum, Objective, Task

_SUSPICIOUS_INFLATION = 1e3
_SINGULAR = 1e-12
_NEARLY_FLAT = 1e-2


class Covariance:
    """The inverse Hessian at the minimum of a one-row task.

    Parameters that are fixed, `at_bound` or `undetermined` are left out: their variance is zero. Only the
    `unconstrained` ones can be undetermined. `score_variance` turns the result into the sandwich estimate.
    """

    def __init__(
        self,
        objective: Objective,
        task: Task,
        found: Minimum,
        unconstrained: Array,
        score_variance: Curvature | None = None,
    ) -> None:
        self._objective, self._x, self._datasets = objective, found.x, task.datasets
        self._score_variance = score_variance
        free = task.lower[0] < task.upper[0]
        if len(objective.discrete):
            # Some may still matter to another part of the function.
            with np.errstate(all="ignore"):
                free = free & ~(objective.dormant(found.x[0]) & (self._matrix(exact=False).diagonal()[0] == 0))
        self.free = free
        self.at_bound = free & ((found.x[0] <= task.lower[0]) | (found.x[0] >= task.upper[0]))
        with np.errstate(all="ignore"):
            hessian = found.last.curvature if found.last else self._matrix(exact=True)
            scale = hessian.diagonal()[0]
            if found.at_wall[0]:
                # The function may be straight in a parameter that only the wall holds, as a bound would.
                self.at_bound |= (
                    free
                    & (scale == 0)
                    & (objective.evaluate(found.x, task.datasets, np.array([True]), 0.0).gradient[0] != 0)
                )
            self.undetermined = free & ~self.at_bound & (scale == 0)
            self.included = free & ~self.at_bound & ~self.undetermined
            self._invert(hessian, self.included)
            candidates = self.included & unconstrained
            if not self.ok or (self.hessian_variances * scale)[candidates].max(initial=0) > _SUSPICIOUS_INFLATION:
                self._leave_out_flat_directions(hessian, np.flatnonzero(candidates))
            if not self.ok and found.at_wall[0]:
                # Against a wall the curvature across it may be anything; the expected one is what is left.
                self._invert(self._matrix(exact=False), self.included)

    @property
    def variances(self) -> Array:
        """The diagonal of `matrix`, which is far cheaper than the whole."""
        return self.hessian_variances if self._score_variance is None else self.matrix.diagonal()

    @cached_property
    def matrix(self) -> Array:
        """The covariance of all parameters."""
        with np.errstate(all="ignore"):
            inverse = self._factor.inverse()
            if self._score_variance is not None:
                inverse = self._score_variance.times(inverse[None])[0] @ inverse
        return np.where(self.included & self.included[:, None], inverse if self.ok else np.nan, 0)

    def _matrix(self, *, exact: bool) -> Curvature:
        return self._objective.evaluate(self._x, self._datasets, np.array([exact]), 0.0).curvature

    def _invert(self, matrix: Curvature, varied: Array) -> None:
        self._factor = Factor(matrix, np.where(varied, 0, RIGID)[None])
        self.ok = bool(self._factor.ok[0])
        self.hessian_variances = np.where(self.included, self._factor.inverse_diagonal() if self.ok else np.nan, 0)

    def _leave_out_flat_directions(self, hessian: Curvature, candidates: Array) -> None:
        """Use the Fisher matrix, which is singular all along a valley and not just on its floor."""
        units = np.zeros((1, len(candidates), self._x.shape[1]))
        units[0, np.arange(len(candidates)), candidates] = abs(hessian.diagonal()[0, candidates]) ** -0.5
        fisher, exact = (m.times(units)[0] @ units[0].T for m in (self._matrix(exact=False), hessian))
        if not np.isfinite(fisher).all():
            return
        values, vectors = np.linalg.eigh(fisher)
        flat = vectors[:, (values < _SINGULAR) & (abs(np.vecdot(vectors.T @ exact, vectors.T)) < _NEARLY_FLAT)]
        self.undetermined[candidates[(flat**2).sum(axis=1) > 1e-8]] = True
        # Holding one parameter for each flat direction leaves the errors of all the others right.
        varied = self.included.copy()
        for _ in range(flat.shape[1]):
            pivot = np.argmax((flat**2).sum(axis=1))
            varied[candidates[pivot]] = False
            flat = flat - np.outer(flat @ flat[pivot], flat[pivot]) / (flat[pivot] @ flat[pivot])
        self.included &= ~self.undetermined
        self._invert(hessian, varied)


def error_inflation(objective: Objective, task: Task, position: int, score_variance: Curvature | None) -> float:
    """One parameter's sandwich variance over its inverse-Hessian one, at the start of a one-row task."""
    if score_variance is None:
        return 1.0
    x = task.start
    with np.errstate(all="ignore"):
        hessian = objective.evaluate(x, task.datasets, np.array([True]), 0.0).curvature
        held = (x <= task.lower) | (x >= task.upper) | (hessian.diagonal() == 0)
        held[0, position] = False
        factor = Factor(hessian, np.where(held, RIGID, 0))
        column = factor.solve(np.eye(1, x.shape[1], position)[None])
        inflation = float(np.vdot(column, score_variance.times(column)) / column[0, 0, position])
    if not (factor.ok[0] and 0 < inflation < np.inf):
        raise FitError("weighted data need a positive definite Hessian at the best fit to correct the likelihood ratio")
    return inflation
