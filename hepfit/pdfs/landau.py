"""The Landau distribution, from splines of its integral representations that are made on first use."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from hepfit.core.expression import Call, Expression, Operand, Primitive, apply
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.pdfs.shape import Shape

# Knots and cells are even in s = log(t + _SHIFT). Below them the density underflows; above, it is 1 / t^2 to 1e-9.
_SHIFT, _LOWEST = 10.0, -9.0
_KNOTS_PER_UNIT, _LARGEST_S, _DEGREE = 256, 26, 5
_CELLS_PER_UNIT = 1024


def _from_angles(t: Array) -> tuple[Array, Array]:
    """log(density) + exp(-t - 1) and -log(cdf), by Zolotarev's integral, which suits negative t."""
    angle = (np.arange(400) + 0.5) * (math.pi / 400)
    excess = np.expm1(np.minimum(np.log(angle / np.sin(angle)) - angle / np.tan(angle) + 1, 50))
    least = np.exp(-t - 1)
    terms = np.exp(-least[:, None] * excess)
    return np.log(least * (terms * (1 + excess)).mean(axis=1)), least - np.log(terms.mean(axis=1))


def _from_laplace(t: Array) -> tuple[Array, Array]:
    """The same by Landau's own integral, which suits positive t, summed evenly in the logarithm of its variable."""
    step = 0.125
    u = np.exp(np.arange(-_LARGEST_S - 34, 3.5, step))
    terms = np.exp(-np.minimum(u * (np.log(u) + t[:, None]), 100)) * (np.sin(math.pi * u) * step / math.pi)
    return np.log(terms @ u) + np.exp(-t - 1), -np.log1p(-terms.sum(axis=1))


@cache
def _splines() -> tuple[Any, Any]:
    """Of log(density) + exp(-t - 1) + 2 s and of log(-log(cdf)) + s: both are smooth, and level off."""
    from scipy.interpolate import make_interp_spline

    s = np.arange(_LARGEST_S * _KNOTS_PER_UNIT + 1) / _KNOTS_PER_UNIT
    t = np.exp(s) - _SHIFT
    density, cumulative = np.hstack([_from_angles(t[t < 1]), _from_laplace(t[t >= 1])])
    return make_interp_spline(s, density + 2 * s, _DEGREE), make_interp_spline(s, np.log(cumulative) + s, _DEGREE)


@cache
def _table(order: int | None) -> Array:
    """A cubic for each cell, of (t + _SHIFT)^order d^order/dt^order of the first spline, or of the second."""
    centres = np.arange(_LARGEST_S * _CELLS_PER_UNIT + 1) / _CELLS_PER_UNIT
    spline = _splines()[order is None]
    slopes = np.array([*(spline(centres, k) for k in range(_DEGREE + 1)), 0 * centres])
    if order:
        slopes[0] -= 2 * centres
        slopes[1] -= 2
    for k in range(order or 0):
        slopes[:-1] = slopes[1:] - k * slopes[:-1]
    return np.column_stack([slopes[k] / (math.factorial(k) * _CELLS_PER_UNIT**k) for k in range(4)])


class _Place:
    """Where t lies in the tables, which the density and its derivatives share."""

    def __init__(self, t: Any) -> None:
        self.t = np.maximum(t, _LOWEST)
        self.shifted = self.t + _SHIFT
        self.s = np.log(self.shifted)
        position = np.fmin(self.s, _LARGEST_S) * _CELLS_PER_UNIT
        centre = np.rint(position)
        self._cell, self._offset = centre.astype(np.intp), position - centre

    @cached_property
    def wall(self) -> Any:
        return np.exp(-1 - np.minimum(self.t, 100.0))

    def look_up(self, order: int | None) -> Any:
        a, b, c, d = _table(order).take(self._cell.T, axis=0).T
        return a + self._offset * (b + self._offset * (c + self._offset * d))


@dataclass(frozen=True)
class _Locate(Primitive):
    __name__ = "landau_place"

    def __call__(self, *values: Any) -> _Place:
        return _Place(values[0])

    def partial(self, index: int, call: Call) -> Operand:
        return 0.0


@dataclass(frozen=True)
class _LogDensity(Primitive):
    """The derivative number `order` of the log density, which is continued as a line where the density underflows."""

    order: int = 0
    __name__ = "log_landau"

    def __call__(self, *values: Any) -> Any:
        t, place = values
        smooth = place.look_up(self.order)
        if self.order == 0:
            return smooth - 2 * place.s - place.wall + (math.exp(-1 - _LOWEST) - 0.5) * (t - place.t)
        if self.order == 1:
            return smooth / place.shifted + place.wall
        return (smooth / place.shifted**self.order - (-1) ** self.order * place.wall) * (t > _LOWEST)

    def partial(self, index: int, call: Call) -> Operand:
        return 0.0 if index else apply(_LogDensity(self.order + 1), *call.operands)


def _density(t: Expression) -> Any:
    return np.exp(apply(_LogDensity(), t, apply(_Locate(), t)))


@dataclass(frozen=True)
class _Probability(Primitive):
    """The integral of the density between two points, without cancellation in either tail."""

    __name__ = "landau_probability"

    def __call__(self, *values: Any) -> Any:
        low, high = (np.exp(place.look_up(None) - place.s) for place in values[2:])
        return -np.exp(-high) * np.expm1(high - low)

    def partial(self, index: int, call: Call) -> Any:
        return 0.0 if index > 1 else (1 if index else -1) * _density(call.operands[index])


class Landau(Shape):
    """Landau's density of (x - mean) / sigma, as RooLandau. Its maximum is at mean - 0.22278 sigma.

    >>> import hepfit as hf
    >>> loss = Landau(hf.Observable("x", -10, 1e9), mean=0.0, sigma=1.0)
    >>> round(float(loss.pdf(0.0)), 6)
    0.178854
    """

    positive = ("sigma",)

    def __init__(self, x: Observable, mean: Operand, sigma: Operand, *, name: str | None = None) -> None:
        super().__init__(x, name, mean=mean, sigma=sigma)

    def formula(self, x: Expression) -> Any:
        mean, sigma = self.arguments.values()
        return _density((x - mean) / sigma)

    def area(self, low: Expression, high: Expression) -> Any:
        mean, sigma = self.arguments.values()
        ends = (low - mean) / sigma, (high - mean) / sigma
        return sigma * apply(_Probability(), *ends, *(apply(_Locate(), end) for end in ends))
