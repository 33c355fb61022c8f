"""The wall that keeps a density non-negative over its whole range, also where there are no events."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hepfit.core.expression import Expression, walk
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.engine.expansion import Coefficients, PointwiseExpansion, ScalarExpansion, Scope
from hepfit.engine.indexing import square
from hepfit.engine.landmarks import centres
from hepfit.engine.objective import Point
from hepfit.engine.primitives import Steps

_GRID = np.linspace(0, 1, 129)
_ZOOM = np.linspace(-1, 1, 33)
_ZOOMS = 4
_MOST_DIPS = 4
_ROUNDING = 1e-12


class DensityWall:
    """Penalises the lowest dips of a density below zero.

    Dips are looked for on a grid and at the density's landmarks, such as the centre of a peak, so that a
    narrow one is not missed, and are then located by zooming in.
    """

    def __init__(self, density: Expression, observables: Sequence[Observable], scope: Scope) -> None:
        self._density, self._scope = density, scope
        (self._x,) = observables

    @cached_property
    def _expansion(self) -> PointwiseExpansion:
        return PointwiseExpansion(self._density, self._scope, [self._x.name])

    @cached_property
    def _probes(self) -> tuple[Array, ScalarExpansion]:
        x = self._x
        edges = [node.op.edges for node in walk([self._density]) if isinstance(getattr(node, "op", None), Steps)]
        fixed = np.unique(np.concatenate([x.low + (x.high - x.low) * _GRID, *((e[1:] + e[:-1]) / 2 for e in edges)]))
        return fixed[None], ScalarExpansion(centres(self._density, x, x.low, x.high), self._scope)

    def penalty(self, x: Array, scale: Array, stiffness: float) -> Array | float:
        """The penalty alone."""
        dips = self._dips(x)
        return 0.0 if dips is None else 0.5 * stiffness * ((dips[1] * scale[:, None]) ** 2).sum(axis=1)

    def add(self, point: Point, x: Array, scale: Array, exact: Array, stiffness: float) -> None:
        """Add the penalty on the density times `scale`, and its derivatives, to `point`."""
        dips = self._dips(x)
        if dips is None:
            return
        expansion, (where, depth) = self._expansion, dips
        coefficients = expansion.coefficients(x, 2)
        basis = np.where(depth < 0, self._at(coefficients, where)[1:], 0) * scale[:, None]
        depth = depth * scale[:, None]
        slopes = expansion.first(coefficients) @ basis[: expansion.first_size].transpose(1, 0, 2)
        point.value += 0.5 * stiffness * np.vecdot(depth, depth)
        point.gradient[:, expansion.selector] += stiffness * np.vecdot(slopes, depth[:, None])
        point.curvature.shared[square(expansion.selector)] += stiffness * slopes @ slopes.mT
        expansion.add_second(
            point.curvature.shared, coefficients, stiffness * np.vecdot(basis, depth).T * exact[:, None]
        )
        point.violation = -depth.sum(axis=1) + (0 if point.violation is None else point.violation)

    def _at(self, coefficients: Coefficients, where: Array) -> Array:
        shape = (len(coefficients.table), where.shape[1])
        return self._expansion.points(coefficients, self._expansion.fixed_columns([where]), shape)

    def _dips(self, x: Array) -> tuple[Array, Array] | None:
        """Where the density's lowest local minima are, and their depth below zero; `None` if all are above."""
        (grid, landmarks), low, high = self._probes, self._x.low, self._x.high
        marks = np.nan_to_num(landmarks.values(landmarks.table(x, 0)), nan=low)
        where = np.sort(np.clip(np.hstack([grid.repeat(len(x), axis=0), marks]), low, high), axis=1)
        coefficients = self._expansion.coefficients(x, 0)
        density = self._at(coefficients, where)[0]
        floor = -_ROUNDING * density.max(axis=1, keepdims=True)
        steps = np.diff(density, axis=1)
        if (density[:, 1:] + density[:, :-1] - 3 * abs(steps) >= floor).all():
            return None
        edge = np.ones((len(x), 1), dtype=bool)
        falls, rises = np.hstack([edge, steps < 0]), np.hstack([steps >= 0, edge])
        candidates = np.where(falls & rises, density, np.inf)
        lowest = np.argsort(candidates, axis=1)[:, :_MOST_DIPS]
        real = np.isfinite(np.take_along_axis(candidates, lowest, axis=1))
        where, reach = np.take_along_axis(where, lowest, axis=1), (high - low) * _GRID[1]
        for _ in range(_ZOOMS):
            near = np.clip(where[:, :, None] + reach * _ZOOM, low, high)
            density = self._at(coefficients, near.reshape(len(x), -1))[0].reshape(near.shape)
            where = np.take_along_axis(near, density.argmin(axis=2)[:, :, None], axis=2)[:, :, 0]
            reach *= _ZOOM[1] - _ZOOM[0]
        depth = density.min(axis=2)
        # Two probes that coincide can lead to the same dip, which must count once.
        repeated = np.triu((abs(where[:, :, None] - where[:, None]) < 1e-5 * (high - low)) & real[:, :, None], 1).any(
            axis=1
        )
        depth = np.where(real & ~repeated & (depth < floor), depth, 0)
        return (where, depth) if depth.any() else None
