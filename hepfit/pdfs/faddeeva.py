"""The Voigt profile, its integral and all their derivatives, from one Faddeeva function for each point.

The profile is Re W(offset + i gamma), W = w(z) / (sigma sqrt(2 pi)), z = (offset + i gamma) / (sigma sqrt 2).
W is analytic and obeys the heat equation, dW/dsigma = sigma W'', so every derivative is a part of some W^(k).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import erfc, wofz

from hepfit.core.expression import Call, Expression, Operand, Primitive, apply

_ROOT_PI = math.sqrt(math.pi)
_FAR, _FRACTION_DEPTH = 12.0, 6
_ASYMPTOTIC = 7.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(20)
_TAIL_SERIES = np.array([math.prod(range(1, 2 * k, 2)) / (2**k * 2 * k) for k in range(1, 14)])
_TAIL_POWERS = np.arange(1, 14)


def _standardised(offset: Any, gamma: Any, sigma: Any) -> tuple[Any, Any]:
    """z and its derivative by the offset; NaN for negative widths."""
    # A sigma of zero is replaced by one whose effect is far below rounding.
    scale = math.sqrt(0.5) / np.maximum(sigma, 1e-12 * gamma) + 0 * np.sqrt(np.minimum(gamma, sigma))
    return offset * scale + 1j * (gamma * scale), scale


class _Derivatives:
    """The derivatives of W at some points, each computed when it is first asked for."""

    def __init__(self, offset: Any, gamma: Any, sigma: Any) -> None:
        z, self._scale = _standardised(offset, gamma, sigma)
        self._slope, self._known = -2 * z, [wofz(z)]
        self._ratios: list[Any] = []

    def part(self, order: int, imaginary: bool) -> Any:
        while len(self._known) <= order:
            self._known.append(self._next())
        w = self._known[order]
        return (w.imag if imaginary else w.real) * (self._scale ** (order + 1) / _ROOT_PI)

    def _next(self) -> Any:
        order, last, slope = len(self._known), self._known[-1], self._slope
        if order == 1:
            self._far = abs(slope) > 2 * _FAR
            self._any_far = self._far.any()
        result = slope * last + (2j / _ROOT_PI if order == 1 else -2 * (order - 1) * self._known[-2])
        if not self._any_far:
            return result
        # Far out the recurrence cancels. Run backwards it is a continued fraction for the ratios, and stable.
        if order > len(self._ratios):
            far, ratio, self._ratios = slope[self._far] if slope.ndim else slope, 0.0, []
            for k in range(order + 3 + _FRACTION_DEPTH, 0, -1):
                ratio = 2 * k / (far - ratio)
                self._ratios = [ratio, *self._ratios[: order + 2]]
        if not slope.ndim:
            return last * self._ratios[order - 1]
        result[self._far] = last[self._far] * self._ratios[order - 1]
        return result


@dataclass(frozen=True)
class _Faddeeva(Primitive):
    """What the parts share. They take its operands too, and carry the derivatives."""

    __name__ = "faddeeva"

    def __call__(self, *values: Any) -> Any:
        return _Derivatives(*values)

    def partial(self, index: int, call: Call) -> Operand:
        return 0.0


@dataclass(frozen=True)
class _Part(Primitive):
    """The real or imaginary part of W^(order)."""

    order: int
    imaginary: bool = False
    __name__ = "voigt"

    def __call__(self, *values: Any) -> Any:
        return values[3].part(self.order, self.imaginary)

    def partial(self, index: int, call: Call) -> Operand:
        return _partial(self.order, self.imaginary, index, *call.operands[:3])


def _part(order: int, imaginary: bool, *operands: Operand) -> Expression:
    return apply(_Part(order, imaginary), *operands, apply(_Faddeeva(), *operands))


def _partial(order: int, imaginary: bool, index: int, *operands: Expression) -> Operand:
    if index == 0:
        return _part(order + 1, imaginary, *operands)
    if index == 1:
        return (1 if imaginary else -1) * _part(order + 1, not imaginary, *operands)
    return operands[2] * _part(order + 2, imaginary, *operands)


@dataclass(frozen=True)
class _Cumulative(Primitive):
    """The integral of the profile up to the offset, with its relative accuracy kept in the lower tail."""

    __name__ = "voigt_cdf"

    def __call__(self, *values: Any) -> Any:
        z, _ = _standardised(abs(values[0]), *values[1:])
        flat = np.ravel(z)
        # From the Gaussian's tail at gamma = 0 the tail grows at the rate Im w / sqrt(pi).
        tail, near = erfc(flat.real) / 2, abs(flat) < _ASYMPTOTIC
        if near.any():
            x, y = flat.real[near, None], flat.imag[near]
            tail[near] += wofz(x + 0.5j * y[:, None] * (_NODES + 1)).imag @ _WEIGHTS * y / (2 * _ROOT_PI)
        if not near.all():
            far = flat[~near]
            series = (1 / (far * far))[:, None] ** _TAIL_POWERS @ _TAIL_SERIES
            tail[~near] = (np.log(far) - series).imag / math.pi + tail[~near] * (far.imag < 1)
        tail = tail.reshape(np.shape(z))
        return np.where(values[0] > 0, 1 - tail, tail)[()]

    def partial(self, index: int, call: Call) -> Operand:
        return _partial(-1, False, index, *call.operands)


def voigt(offset: Operand, gamma: Operand, sigma: Operand) -> Expression:
    """A Lorentzian of half width `gamma` convolved with a Gaussian, of unit area."""
    return _part(0, False, offset, gamma, sigma)


def voigt_cdf(offset: Operand, gamma: Operand, sigma: Operand) -> Expression:
    """The integral of `voigt` up to `offset`."""
    return apply(_Cumulative(), offset, gamma, sigma)
