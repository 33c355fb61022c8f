"""The wall that keeps a density non-negative over its whole range, also where there are no events."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hepfit.core.expression import Expression, substitute, walk
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.engine.expansion import Coefficients, PointwiseExpansion, ScalarExpansion, Scope
from hepfit.engine.indexing import square
from hepfit.engine.landmarks import centres
from hepfit.engine.objective import Point
from hepfit.engine.primitives import Steps

# By the number of observables: points along each axis of the grid and of a zoom, and how often to zoom.
_SEARCHES = {1: (129, 33, 4), 2: (33, 9, 7), 3: (13, 5, 14)}
_WIDEST_SEARCH = (7, 5, 12)
_MOST_DIPS = 4
_ROUNDING = 1e-12


class DensityWall:
    """Penalises the lowest dips of a density below zero.

    Dips are looked for on a grid and at the density's landmarks, such as the centre of a peak, so that a
    narrow one is not missed, and are then located by zooming in.
    """

    def __init__(self, density: Expression, observables: Sequence[Observable], scope: Scope) -> None:
        self._density, self._scope = density, scope
        self._observables = observables
        self._low, self._high = np.array([(o.low, o.high) for o in observables]).T[:, :, None, None]
        self._grid_size, zoom_size, self._zooms = _SEARCHES.get(len(observables), _WIDEST_SEARCH)
        self._shrink = 2 / (zoom_size - 1)
        self._zoom = np.reshape(
            np.meshgrid(*[np.linspace(-1, 1, zoom_size)] * len(observables)), (len(observables), 1, 1, -1)
        )

    @cached_property
    def _expansion(self) -> PointwiseExpansion:
        return PointwiseExpansion(self._density, self._scope, [o.name for o in self._observables])

    @cached_property
    def _probes(self) -> list[tuple[Array, ScalarExpansion]]:
        """For each observable, its fixed probes and those that move with the parameters."""
        steps = [node for node in walk([self._density]) if isinstance(getattr(node, "op", None), Steps)]
        middle, probes = {o.name: (o.low + o.high) / 2 for o in self._observables}, []
        for x in self._observables:
            edges = [node.op.edges for node in steps if getattr(node.operands[0], "name", None) == x.name]
            grid = np.linspace(x.low, x.high, self._grid_size)
            fixed = np.unique(np.concatenate([grid, *((e[1:] + e[:-1]) / 2 for e in edges)]))
            marks = [substitute(centre, middle) for centre in centres(self._density, x, x.low, x.high)]
            if len(middle) > 1:
                marks = list({repr(mark): mark for mark in marks}.values())
            probes.append((fixed[None], ScalarExpansion(marks, self._scope)))
        return probes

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
        return self._expansion.points(coefficients, self._expansion.fixed_columns(list(where)), where.shape[1:])

    def _heights(self, coefficients: Coefficients, where: Array) -> Array:
        # A density that is undefined at the very end of its range must not hide the dips elsewhere.
        density = self._at(coefficients, where)[0]
        return np.where(np.isfinite(density), density, 0)

    def _grid(self, x: Array) -> Array:
        """Shape (observables, rows, then one axis for each observable)."""
        axes = []
        for k, (o, (grid, landmarks)) in enumerate(zip(self._observables, self._probes, strict=True)):
            marks = np.nan_to_num(landmarks.values(landmarks.table(x, 0)), nan=o.low)
            axis = np.sort(np.clip(np.hstack([grid.repeat(len(x), axis=0), marks]), o.low, o.high), axis=1)
            axes.append(axis.reshape(len(x), *(-1 if j == k else 1 for j in range(len(self._observables)))))
        return np.array(np.broadcast_arrays(*axes))

    def _dips(self, x: Array) -> tuple[Array, Array] | None:
        """The lowest local minima, as (observables, rows, dips), and their depth; `None` if none is negative."""
        grid, low, high = self._grid(x), self._low, self._high
        where, coefficients = grid.reshape(len(grid), len(x), -1), self._expansion.coefficients(x, 0)
        density = self._heights(coefficients, where)
        floor = -_ROUNDING * density.max(axis=1, keepdims=True)
        lattice, safe = density.reshape(grid.shape[1:]), True
        minima = np.ones(lattice.shape, dtype=bool)
        for axis in range(1, lattice.ndim):
            along, marked = lattice.swapaxes(axis, -1), minima.swapaxes(axis, -1)
            steps = np.diff(along)
            lowest = along[..., 1:] + along[..., :-1] - 3 * len(grid) * abs(steps)
            safe = safe and bool((lowest.reshape(len(x), -1) >= floor).all())
            marked[..., 1:] &= steps < 0
            marked[..., :-1] &= steps >= 0
        if safe:
            return None
        candidates = np.where(minima.reshape(density.shape), density, np.inf)
        lowest = np.argsort(candidates, axis=1)[:, :_MOST_DIPS]
        real = np.isfinite(np.take_along_axis(candidates, lowest, axis=1))
        where, reach = np.take_along_axis(where, lowest[None], axis=2), (high - low) / (self._grid_size - 1)
        for _ in range(self._zooms):
            near = np.clip(where[..., None] + reach[..., None] * self._zoom, low[..., None], high[..., None])
            density = self._heights(coefficients, near.reshape(len(near), len(x), -1)).reshape(near.shape[1:])
            where = np.take_along_axis(near, density.argmin(axis=2)[None, :, :, None], axis=3)[..., 0]
            reach = reach * self._shrink
        depth = density.min(axis=2)
        # Two probes that coincide can lead to the same dip, which must count once.
        close = (abs(where[..., None] - where[:, :, None]) < 1e-5 * (high - low)[..., None]).all(axis=0)
        repeated = np.triu(close & real[:, :, None], 1).any(axis=1)
        depth = np.where(real & ~repeated & (depth < floor), depth, 0)
        return (where, depth) if depth.any() else None
