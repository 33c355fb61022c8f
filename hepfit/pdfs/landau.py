"""The Landau distribution, from splines of its integral representations that are made on first use."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from hepfit.core.expression import Call, Expression, Operand, Primitive, apply
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.pdfs.shape import Shape

# Knots are even in s = log(t + _SHIFT). Below them the density underflows; above, it is 1 / t^2 to 1e-9.
_SHIFT, _LOWEST = 10.0, -9.0
_KNOTS_PER_UNIT, _LARGEST_S, _DEGREE = 256, 26, 5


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
    """Polynomials between the knots for (t + _SHIFT)^order d^order/dt^order of the first spline, or the second."""
    knots = np.arange(_LARGEST_S * _KNOTS_PER_UNIT + 1) / _KNOTS_PER_UNIT
    spline = _splines()[order is None]
    slopes = np.array([*(spline(knots, k) for k in range(_DEGREE + 1)), 0 * knots])
    if order:
        slopes[0] -= 2 * knots
        slopes[1] -= 2
    for k in range(order or 0):
        slopes[:-1] = slopes[1:] - k * slopes[:-1]
    return np.array([slopes[k] / (math.factorial(k) * _KNOTS_PER_UNIT**k) for k in range(_DEGREE, -1, -1)])


def _interpolate(table: Array, s: Any) -> Any:
    position = np.fmin(s, _LARGEST_S) * _KNOTS_PER_UNIT
    knot = position.astype(np.intp) if position.ndim else int(position)
    fraction, result = position - knot, 0.0
    for coefficient in table.take(knot, axis=1):
        result *= fraction
        result += coefficient
    return result


@dataclass(frozen=True)
class _LogDensity(Primitive):
    """The derivative number `order` of the log density, which is continued as a line where the density underflows."""

    order: int = 0
    __name__ = "log_landau"

    def __call__(self, *values: Any) -> Any:
        t = np.maximum(values[0], _LOWEST)
        shifted, wall = t + _SHIFT, np.exp(-1 - np.minimum(t, 100.0))
        s = np.log(shifted)
        smooth = _interpolate(_table(self.order), s)
        if self.order == 0:
            return smooth - 2 * s - wall + (math.exp(-1 - _LOWEST) - 0.5) * (values[0] - t)
        result = smooth / shifted**self.order - (-1) ** self.order * wall
        return result if self.order == 1 else result * (t > _LOWEST)

    def partial(self, index: int, call: Call) -> Operand:
        return apply(_LogDensity(self.order + 1), *call.operands)


def _density(t: Expression) -> Any:
    return np.exp(apply(_LogDensity(), t))


@dataclass(frozen=True)
class _Probability(Primitive):
    """The integral of the density between two points, without cancellation in either tail."""

    __name__ = "landau_probability"

    def __call__(self, *values: Any) -> Any:
        ends = (np.log(np.maximum(t, _LOWEST) + _SHIFT) for t in values)
        low, high = (np.exp(_interpolate(_table(None), s) - s) for s in ends)
        return -np.exp(-high) * np.expm1(high - low)

    def partial(self, index: int, call: Call) -> Any:
        return (1 if index else -1) * _density(call.operands[index])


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
        return sigma * apply(_Probability(), (low - mean) / sigma, (high - mean) / sigma)
