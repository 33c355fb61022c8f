"""What the minimiser needs of a function, and what it gives back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hepfit.core.typing import Array, Selector
from hepfit.engine.curvature import Curvature

# The stiffness at which walls start: soft enough for a Newton step to land beyond one and feel it.
SOFT = 10.0


@dataclass(slots=True)
class Point:
    """A function and its derivatives at each row of a batch.

    `violation` is how far each row lies beyond a wall, or `None` if none does. `workings` are the
    objective's own, and are handed back to its `alternatives` to spare it repeating them.
    """

    value: Array
    gradient: Array
    curvature: Curvature
    violation: Array | None = None
    workings: Any = None

    def take(self, rows: Selector) -> Point:
        """Some of the rows."""
        violation = None if self.violation is None else self.violation[rows]
        return Point(self.value[rows], self.gradient[rows], self.curvature.take(rows), violation)


class Objective(Protocol):
    """A family of functions to minimise, one for each data set, on the scale of a negative log-likelihood.

    In every method, row i of `x` is a parameter vector and `datasets[i]` says which function it is for.
    A wall is a condition c(x) >= 0 that no bound can express; beyond one, the function includes the penalty
    `stiffness * c**2 / 2`. Where the function is undefined it is infinite or NaN.
    """

    @property
    def start(self) -> Array:
        """A vector at which the function is expected to be well behaved."""

    @property
    def kinks(self) -> Array:
        """The parameters in which the function has a corner at zero."""

    @property
    def magnitudes(self) -> Array:
        """The parameters, such as widths, that cannot pass through zero and act on a logarithmic scale."""

    @property
    def discrete(self) -> Array:
        """The parameters that are whole numbers; only `alternatives` changes them."""

    @property
    def batch_size(self) -> int:
        """How many rows are best evaluated together."""

    def value(self, x: Array, datasets: Array, stiffness: float = SOFT) -> Array:
        """The function alone."""

    def evaluate(self, x: Array, datasets: Array, exact: Array, stiffness: float = SOFT) -> Point:
        """The function with the true Hessian in rows that are `exact`, and the Fisher matrix in the others."""

    def padded(self, padding: float) -> Objective:
        """The function with its weakest barriers raised to `padding`, so that steps do not jam against them."""

    def dormant(self, x: Array) -> Array:
        """Which parameters have no error at the vector `x`, because of what the discrete ones select."""

    def alternatives(self, x: Array, datasets: Array, free: Array, workings: Any = None) -> tuple[Array, Array]:
        """For minima `x`: starting points that may lead to lower ones, after the rows that they belong to."""


@dataclass(frozen=True, slots=True)
class Task:
    """Fits to be done, one in each row. A parameter whose bounds are equal is fixed."""

    start: Array
    lower: Array
    upper: Array
    datasets: Array

    @classmethod
    def of(cls, start: Array, lower: Array, upper: Array, datasets: Array) -> Task:
        """One fit for each entry of `datasets`. The other arguments are vectors, or have a row for each fit."""
        stack = np.empty((3, len(datasets), start.shape[-1]))
        stack[0], stack[1], stack[2] = np.minimum(np.maximum(start, lower), upper), lower, upper
        return cls(stack[0], stack[1], stack[2], datasets)

    def __len__(self) -> int:
        return len(self.start)

    def take(self, rows: Selector) -> Task:
        """Some of the fits."""
        return Task(self.start[rows], self.lower[rows], self.upper[rows], self.datasets[rows])

    def starting(self, start: Array) -> Task:
        """The same fits from elsewhere."""
        return Task(np.minimum(np.maximum(start, self.lower), self.upper), self.lower, self.upper, self.datasets)

    def fixing(self, position: int | Array, values: Array | float) -> Task:
        """The same fits with a parameter held at `values`, whatever its bounds."""
        start, lower, upper = self.start.copy(), self.lower.copy(), self.upper.copy()
        start[:, position] = lower[:, position] = upper[:, position] = values
        return Task(start, lower, upper, self.datasets)


@dataclass(slots=True)
class Minimum:
    """Where each fit of a task ended. The `last` point evaluated is kept only for a task of one row."""

    x: Array
    value: Array
    gradient: Array
    converged: Array
    at_wall: Array
    evaluations: Array
    last: Point | None = None

    def improve(self, rows: Array, other: Minimum, margin: float = 1e-6) -> Array:
        """Adopt those fits of `other`, made for `rows`, that are better. Returns the rows that changed.

        Lower is better even if it has not converged, since it proves the higher one is not the minimum.
        """
        np.add.at(self.evaluations, rows, other.evaluations)
        score = np.where(np.isfinite(other.value), other.value + 1e-3 * ~other.converged, np.inf)
        order = np.lexsort((score, rows))
        best = order[np.unique(rows[order], return_index=True)[1]]
        own = np.where(np.isfinite(self.value), self.value + 1e-3 * ~self.converged, np.inf)
        best = best[score[best] < own[rows[best]] - margin]
        self.replace(rows[best], other, best)
        return rows[best]

    def replace(self, rows: Array, other: Minimum, source: Selector = slice(None)) -> None:
        """Overwrite `rows` with the fits of `other`."""
        if len(rows):
            self.x[rows], self.value[rows], self.gradient[rows] = (
                other.x[source],
                other.value[source],
                other.gradient[source],
            )
            self.converged[rows], self.at_wall[rows] = other.converged[source], other.at_wall[source]
            self.last = other.last if len(self.x) == 1 else None

    @classmethod
    def concatenate(cls, parts: list[Minimum]) -> Minimum:
        """The fits of several tasks, in order."""
        if len(parts) == 1:
            return parts[0]
        names = ("x", "value", "gradient", "converged", "at_wall", "evaluations")
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})  # type: ignore[arg-type]
