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
