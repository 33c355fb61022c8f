"""The profile likelihood of a fit in two of its parameters."""

from __future__ import annotations

import numpy as np

from hepfit.core.errors import FitError
from hepfit.core.typing import Array
from hepfit.engine.curvature import RIGID, Factor
from hepfit.engine.local import local_minimum
from hepfit.engine.minimize import minimize
from hepfit.engine.objective import Minimum, Task
from hepfit.model.fit import FitResult

_CLEARLY_LOWER = 1e-3
_TRUSTED_SIGMAS = 4.0


class Surface:
    """Conditional fits at batches of points in a plane.

    `axes` turns a unit circle into the ellipse of one sigma. For weighted data, the rise in each direction is
    scaled by the ratio of the sandwich's quadratic form to the Hessian's, which restores Wilks's law.
    """

    def __init__(self, fit: FitResult, names: tuple[str, str]) -> None:
        self._fit, self._names, self.failures = fit, names, 0
        likelihood, task = fit.likelihood, fit.task
        self._positions = positions = np.array([likelihood.positions[name] for name in names])
        self.centre, self.lower, self.upper = (row[0, positions] for row in (task.start, task.lower, task.upper))
        x, score_variance = task.start, likelihood.score_variance(task.start[0])
        with np.errstate(all="ignore"):
            self._best = likelihood.value(x, task.datasets)[0]
            matrix = likelihood.evaluate(x, task.datasets, np.array([score_variance is not None]), 0.0).curvature
            scale = matrix.diagonal()
            held = (x <= task.lower) | (x >= task.upper)
            held[0, positions] = False
            factor = Factor(matrix, np.where(held | ~(scale > 0), RIGID, 1e-12 * scale))
            columns = factor.solve((np.arange(x.shape[1]) == positions[:, None]).astype(float)[None])
            covariance, own = columns[0][:, positions], scale[0, positions]
            usable = factor.ok[0] and (own > 0).all() and (covariance.diagonal() * own < 1e9).all()
        self._forms: tuple[Array, Array] | None = None
        if not usable:
            if score_variance is not None:
                raise FitError("weighted data need a positive definite Hessian at the best fit to correct a contour")
            sizes = np.where(self.centre == 0, 1, abs(self.centre))
            self.axes = np.diag(np.where(own > 0, np.maximum(own, 1e-300) ** -0.5, sizes))
            self._slopes = np.zeros((2, x.shape[1]))
            return
        self._slopes = np.where(held, 0, np.linalg.solve(covariance, columns[0]))
        if score_variance is not None:
            sandwich = columns[0] @ score_variance.times(columns)[0].T
            self._forms, covariance = (np.linalg.inv(sandwich), np.linalg.inv(covariance)), sandwich
        self.axes = np.linalg.cholesky(covariance)

    def whitened(self, offsets: Array) -> Array:
        """Offsets, one in each row, in units of the errors."""
        return np.asarray(np.linalg.solve(self.axes, offsets.T).T)

    def height(self, points: Array) -> tuple[Array, Array]:
        """The root of twice the profile's rise at each point, and its slope along the line from the best fit.

        The slope is for each unit of the point's whole offset.
        """
        fit, offsets = self._fit, points - self.centre
        sigmas = np.linalg.norm(self.whitened(offsets), axis=1, keepdims=True)
        start = fit.task.start + (offsets / np.maximum(sigmas / _TRUSTED_SIGMAS, 1)) @ self._slopes
        task = fit.task.take(np.zeros(len(points), dtype=int)).starting(start)
        task = task.fixing(self._positions, np.clip(points, self.lower, self.upper))
        size = fit.likelihood.batch_size
        found = Minimum.concatenate([self._minima(task.take(slice(i, i + size))) for i in range(0, len(task), size)])
        rise = np.where(np.isfinite(found.value), found.value - self._best, np.inf)
        self.failures += int((~found.converged & np.isfinite(rise)).sum())
        if rise.min() < -_CLEARLY_LOWER:
            at = ", ".join(f"{name} = {v:g}" for name, v in zip(self._names, points[rise.argmin()], strict=True))
            raise FitError(f"the likelihood is higher at {at} than at this fit; fit again with `start` there")
        with np.errstate(all="ignore"):
            scale: Array | float = 1.0
            if self._forms is not None:
                sandwich, hessian = (np.vecdot(offsets @ form, offsets) for form in self._forms)
                scale = np.where(hessian > 0, sandwich / hessian, 1)
            height = np.sqrt(2 * scale * np.maximum(rise, 0))
            return height, scale * np.vecdot(found.gradient[:, self._positions], offsets) / height

    def _minima(self, task: Task) -> Minimum:
        """Like `minimize`, but without its slow retries for the many points that lie beyond a wall for good."""
        with np.errstate(all="ignore"):
            found = local_minimum(self._fit.likelihood, task)
        rows = np.flatnonzero(~(found.at_wall & np.isinf(found.value)))
        if len(rows):
            start = np.where(found.converged[:, None], found.x, task.start)
            again = task.starting(start).take(rows)
            found.replace(
                rows, minimize(self._fit.likelihood, again, warm=found.converged[rows], minimizer=self._fit.minimizer)
            )
        return found
