"""The convolution of two formulas over the whole axis, with its derivatives.

Where an even grid resolves both, the trapezoid rule converges exponentially and an FFT sums it. Quadrature takes
the rest: steps, very narrow peaks, two long tails, and points so far down a tail that the FFT's rounding shows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft

from hepfit.core.expression import Expression, Variable, as_expression, substitute, total, walk
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.engine.derivatives import Differentiator
from hepfit.engine.graph import Graph
from hepfit.engine.landmarks import centres, moving_edges
from hepfit.engine.log_table import Order, UnresolvedError
from hepfit.engine.primitives import Steps
from hepfit.engine.program import Program
from hepfit.engine.quadrature import integrate, split_operands

_LADDER = 2.0 ** np.arange(-40, 30, 0.25)
_NEGLIGIBLE = 1e-12
_GRID_SIZES = (1024, 2048, 4096, 16384)
_STENCIL = np.arange(-5, 7)
_BARYCENTRIC = np.array([(-1) ** k * math.comb(len(_STENCIL) - 1, k) for k in range(len(_STENCIL))])
_DIFFERENCE = np.convolve(_BARYCENTRIC, [1.0, -1.0])
_MOST_INTEGRALS_AT_ONCE = 256
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.maximum, np.minimum)
_BREAKS_AT_ZERO = (np.absolute, np.fabs, np.sign, np.heaviside)


class _Formula:
    """Evaluates an expression of `columns`, and its derivatives by `names`."""

    def __init__(self, expression: Expression, names: Sequence[str], columns: Sequence[str]) -> None:
        self._graph = graph = Graph(names, columns)
        self._root, self._differentiator = graph.add(expression), Differentiator(graph)
        self._programs: dict[tuple[Order, ...], Program] = {}

    def __call__(self, orders: Sequence[Order], values: Sequence[Any], *columns: Array) -> Array:
        if (key := tuple(orders)) not in self._programs:
            nodes = [self._root] * len(key)
            for index, order in enumerate(key):
                for position in order:
                    nodes[index] = self._differentiator.derivative(nodes[index], position)
            self._programs[key] = Program([*self._graph.parameters, *self._graph.columns], nodes)
        result = np.empty((len(key), len(columns[0])))
        for row, value in zip(result, self._programs[key](*values, *columns), strict=True):
            row[:] = value
        return result


class _Factor:
    """One side of a convolution, whose operands are numbered from `start`."""

    def __init__(self, function: Expression, x: Observable, start: int) -> None:
        body, self.operands = split_operands(function, x)
        self.names = [f"operand {start + index}" for index in range(len(self.operands))]
        self.body = substitute(body, {f"#{index}": Variable(name) for index, name in enumerate(self.names)})
        self.x, self.formula = x, _Formula(self.body, self.names, [x.name])
        calls = [node for node in walk([self.body]) if node.operands]
        self.steps = np.concatenate([[], *(node.op.edges for node in calls if isinstance(node.op, Steps))])
        self.smooth = not len(self.steps) and not any(node.op in (*_COMPARISONS, *_BREAKS_AT_ZERO) for node in calls)
        differences = total(node.operands[0] - node.operands[1] for node in calls if node.op in _COMPARISONS)
        marks = [
            as_expression(0),
            *centres(self.body + differences, x, x.low, x.high),
            *moving_edges(self.body, x, x.low, x.high),
        ]
        graph = Graph(self.names)
        self._marks = Program(graph.parameters, [graph.add(mark) for mark in marks])

    def landmarks(self, values: Sequence[Any]) -> Array:
        return np.unique(np.array(self._marks(*values), dtype=float))


class Convolver:
    """The integral over t of `first(t) * second(x - t)`, for x in the range of `x`. `second` is in `offset`."""

    def __init__(self, first: Expression, x: Observable, second: Expression, offset: Observable) -> None:
        self.first = _Factor(first, x, 0)
        self.second = _Factor(second, offset, len(self.first.operands))
        self.operands, self.x = [*self.first.operands, *self.second.operands], x

    def __call__(self, values: Sequence[float]) -> _Convolved:
        """The function at these values of the operands."""
        return _Convolved(self, list(np.array(values, dtype=float)))

    @cached_property
    def by_quadrature(self) -> _Formula:
        """The integral as a formula in x and the limits of t."""
        at, start, end = columns = Variable("at"), Variable("start"), Variable("end")
        # The quadrature knows a histogram's edges only if it is a function of the variable of integration.
        inner, outer = self.first, self.second
        if len(outer.steps) > len(inner.steps):
            inner, outer, start, end = outer, inner, at - end, at - start  # type: ignore[assignment]
        t = Observable("variable of integration", inner.x.low, inner.x.high)
        product = substitute(inner.body, {inner.x.name: t}) * substitute(outer.body, {outer.x.name: at - t})
        names = [*self.first.names, *self.second.names]
        return _Formula(integrate(product, t, start, end), names, [column.name for column in columns])


class _Convolved:
    """A convolution at fixed values of its operands."""

    def __init__(self, convolver: Convolver, values: list[Any]) -> None:
        self._convolver, self._values, self._split = convolver, values, len(convolver.first.operands)
        self._factors = (convolver.first, values[: self._split]), (convolver.second, values[self._split :])
        self._marks = [factor.landmarks(own) for factor, own in self._factors]
        if not np.isfinite([*values, *self._marks[0], *self._marks[1]]).all():
            raise UnresolvedError("is undefined")
        x = convolver.x
        self.landmarks = np.unique(np.add.outer(np.append(self._marks[0], convolver.first.steps), self._marks[1]))
        self._start, self._end = self._reach(x.low, -1), self._reach(x.high, 1)
        self._grids = self._resolving_grids() if convolver.first.smooth and convolver.second.smooth else None

    def __call__(self, x: Array, orders: Sequence[Order]) -> Array:
        result, rest = np.empty((len(orders), len(x))), np.arange(len(x))
        if self._grids is not None:
            index, weights = _stencils((x - self._origin) / self._step, len(self._on_grid))
            result[:] = np.vecdot((self._on_grid[None] if orders == [()] else self._by_fft(orders))[:, index], weights)
            rest = np.flatnonzero(~self._trusted[index[:, 0]])
        for first in range(0, len(rest), _MOST_INTEGRALS_AT_ONCE):
            some = rest[first : first + _MOST_INTEGRALS_AT_ONCE]
            limits = np.full(len(some), self._start), np.full(len(some), self._end)
            result[:, some] = self._convolver.by_quadrature(orders, self._values, x[some], *limits)
        return result

    def _factor(self, side: int, points: Array, orders: Sequence[Order] = ((),)) -> Array:
        factor, own = self._factors[side]
        return factor.formula(orders, own, points)

    def _reach(self, edge: float, side: int) -> float:
        """The place beyond one end of the range from which nothing more is carried into it."""
        x = self._convolver.x
        marks = side * (np.append(self._marks[0], edge - self._marks[1]) - edge)
        # On both sides of each landmark, which may be an edge.
        distance = np.sort(np.append((x.high - x.low) * _LADDER, np.outer(marks[marks > 0], [1 - 1e-11, 1 + 1e-11])))
        shape, kernel = abs(self._factor(0, edge + side * distance)[0]), abs(self._factor(1, -side * distance)[0])
        carried = np.where(kernel == 0, 0, shape * kernel * distance)
        defined = np.isfinite(carried)
        # A shape need not be defined where the resolution is as good as zero.
        matters = np.where(
            defined, carried > _NEGLIGIBLE * carried[defined].max(initial=0), ~(kernel < _NEGLIGIBLE * kernel.max())
        )
        last = np.flatnonzero(matters).max(initial=0)
        if last == len(distance) - 1 or np.isinf(carried[matters]).any():
            raise UnresolvedError("does not converge, or too slowly: their product falls too little beyond the range")
        if (lost := matters & ~defined).any():
            raise UnresolvedError(f"needs its shape at {edge + side * distance[lost][0]:.6g}, where that is undefined")
        return float(edge + side * distance[min(last + 2, len(distance) - 1)])

    def _resolving_grids(self) -> tuple[Array, Array] | None:
        """Even grids of t and of the offset on which both factors are smooth, if there are any."""
        x, margin = self._convolver.x, len(_STENCIL)
        for size in _GRID_SIZES:
            self._step = step = (self._end - self._start) / size
            count = math.ceil((x.high - x.low) / step) + 2 * margin
            self._origin = x.low - margin * step
            t = self._start + step * np.arange(-3 * margin, size + 3 * margin)
            offsets = self._origin - t[-1] + step * np.arange(len(t) + count - 1)
            if all(self._resolves(side, grid) for side, grid in enumerate((t, offsets))):
                self._grids = t, offsets
                self._on_grid = values = self._by_fft([()])[0]
                error = 1e-4 * abs(np.convolve(values, _DIFFERENCE, "full")[margin:]) + 1e-15 * self._rounding_scale
                self._trusted = error < 1e-9 * np.roll(values, _STENCIL[0])
                return self._grids
        return None

    def _resolves(self, side: int, grid: Array) -> bool:
        marks = self._marks[side][(self._marks[side] > grid[0]) & (self._marks[side] < grid[-1])]
        values, at_marks = np.split(self._factor(side, np.append(grid, marks))[0], [len(grid)])
        limit = 1e-5 * abs(values).max()
        if not abs(np.convolve(values, _DIFFERENCE, "valid")).max() < limit:
            return False
        # A peak that is narrow enough hides between the points of any grid.
        index, weights = _stencils((marks - grid[0]) / self._step, len(grid))
        return bool((abs(np.vecdot(values[index], weights) - at_marks) < 1e-2 * limit).all())

    def _by_fft(self, orders: Sequence[Order]) -> Array:
        assert self._grids is not None
        t, offsets = self._grids
        size, product = fft.next_fast_len(len(offsets), real=True), self._step
        for side, grid in enumerate(self._grids):
            own = [tuple(i - side * self._split for i in order if (i >= self._split) == side) for order in orders]
            distinct = list(dict.fromkeys(own))
            product = product * fft.rfft(self._factor(side, grid, distinct), size)[[distinct.index(o) for o in own]]
        full = fft.irfft(product, size)
        self._rounding_scale = abs(full).max()
        # Only the sums that do not wrap around are kept.
        return full[:, len(t) - 1 : len(offsets)]  # type: ignore[no-any-return]


def _stencils(position: Array, size: int) -> tuple[Array, Array]:
    """Indices and weights that interpolate an even grid at fractional positions."""
    index = np.clip(position.astype(int), -_STENCIL[0], size - 1 - _STENCIL[-1])[:, None] + _STENCIL
    distance = position[:, None] - index
    weights = _BARYCENTRIC / np.where(distance == 0, 1e-100, distance)
    return index, weights / weights.sum(axis=1, keepdims=True)
