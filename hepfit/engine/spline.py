"""Piecewise polynomials as operations on expressions, and a smooth density that keeps a histogram's contents."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import BPoly, CubicSpline, PPoly

from hepfit.core.expression import Call, Operand, Primitive, apply
from hepfit.core.typing import Array


class Spline(Primitive):
    """A piecewise polynomial, whose first and last pieces continue beyond the ends."""

    __name__ = "spline"

    def __init__(self, pieces: PPoly) -> None:
        self.pieces = pieces

    def __call__(self, *values: Any) -> Any:
        return self.pieces(values[0])[()]

    @cached_property
    def derivative(self) -> Spline:
        """The slope."""
        return Spline(self.pieces.derivative())

    def partial(self, index: int, call: Call) -> Operand:
        return apply(self.derivative, *call.operands)


def cumulative_spline(edges: Array, contents: Array) -> Spline:
    """A rising spline through the running sum of `contents`.

    Its derivative is a density that keeps every bin's content, is nowhere negative, and has a continuous slope.
    It is quartic in each bin and level beyond the ends.
    """
    widths = np.diff(edges)
    guide = CubicSpline(edges, np.append(0, np.cumsum(contents)))
    height, slope = np.maximum(guide(edges, 1), 0), guide(edges, 2)
    slope[[0, -1]] = 0
    # A polynomial is non-negative if its Bernstein coefficients are: first the two beside each edge...
    slope[1:-1] = np.clip(slope[1:-1], -4 * height[1:-1] / widths[1:], 4 * height[1:-1] / widths[:-1])
    outer = np.array(
        [height[:-1], height[:-1] + slope[:-1] * widths / 4, height[1:] - slope[1:] * widths / 4, height[1:]]
    )
    # ...then the middle one, which takes what they leave of the bin's content.
    budget, used = 5 * contents / widths, outer.sum(axis=0)
    room = np.divide(budget, used, out=np.ones(len(used)), where=used > budget)
    scale = np.minimum(np.append(room, 1), np.append(1, room))
    outer *= [scale[:-1], scale[:-1], scale[1:], scale[1:]]
    inside = np.maximum(np.insert(outer, 2, budget - outer.sum(axis=0), axis=0), 0)
    coefficients = np.column_stack([np.full(5, inside[0, 0]), inside, np.full(5, inside[-1, -1])])
    knots = np.concatenate([[edges[0] - widths[0]], edges, [edges[-1] + widths[-1]]])
    density = PPoly.from_bernstein_basis(BPoly(coefficients, knots))
    density.c[:-1, [0, -1]] = 0
    cumulative = density.antiderivative()
    cumulative.c[-1] -= cumulative(edges[0])
    return Spline(cumulative)


class _Within(Primitive):
    """A spline that is zero beyond `ends`."""

    __name__ = "spline_within"

    def __init__(self, spline: Spline, ends: tuple[float, float], floor: float = -np.inf) -> None:
        self.spline, self.ends, self.floor = spline, ends, floor

    def __call__(self, *values: Any) -> Any:
        at = values[0]
        return np.maximum(self.spline(at), self.floor) * ((at >= self.ends[0]) & (at <= self.ends[1]))

    @cached_property
    def derivative(self) -> _Within:
        return _Within(self.spline.derivative, self.ends)

    def partial(self, index: int, call: Call) -> Operand:
        return apply(self.derivative, *call.operands)


class SplineArea(Primitive):
    """The integral between two limits of `density`, the derivative of a histogram's `cumulative_spline`.

    Beyond the histogram the density is zero, or level if it is to `extend`.
    """

    __name__ = "spline_area"

    def __init__(self, edges: Array, contents: Array, *, extend: bool) -> None:
        self.edges, self.ends = edges, (-np.inf, np.inf) if extend else (edges[0], edges[-1])
        self._below = cumulative_spline(edges, contents)
        # Summed from the nearer end, so that a steep spectrum keeps its last bins.
        self._above = cumulative_spline(-edges[::-1], contents[::-1])
        self._middle = edges[np.searchsorted(np.cumsum(contents), contents.sum() / 2)]
        # Rounding must neither put an event at the very end outside, nor take the density below zero.
        margin = 1e-9 * np.diff(edges).min()
        self.density = _Within(self._below.derivative, (self.ends[0] - margin, self.ends[1] + margin), floor=0)

    def __call__(self, *values: Any) -> Any:
        low, high = np.broadcast_arrays(*(np.clip(limit, *self.ends) for limit in values))
        area, upper = np.empty(low.shape), low > self._middle
        area[upper] = self._above(-low[upper]) - self._above(-high[upper])
        area[~upper] = self._below(high[~upper]) - self._below(low[~upper])
        return np.maximum(area, 0)[()]

    def partial(self, index: int, call: Call) -> Operand:
        height = apply(self.density, call.operands[index])
        return height if index else -height

    def quadrature(self) -> tuple[Array, Array]:
        """Points, and weights with a sum of one, that give averages over the histogram's span."""
        nodes, weights = np.polynomial.legendre.leggauss(8)
        widths = np.diff(self.edges)[:, None]
        points = (self.edges[:-1, None] + widths * (nodes + 1) / 2).ravel()
        shares = self.density(points) * (widths * weights).ravel()
        return points, shares / shares.sum()
