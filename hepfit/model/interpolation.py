"""HistFactory's interpolation codes: how a systematic acts between and beyond its two variations."""

from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from hepfit.core.expression import Expression, where
from hepfit.core.typing import Array

# A shift is alpha * (up - down) / 2 + even(alpha) * ((up + down) / 2 - nominal). The even function is a
# polynomial for |alpha| < radius, and slope * |alpha| + offset outside.
SHIFT_CODES: dict[str, tuple[tuple[float, ...], float, float, float]] = {
    "0": ((0.0,), 0.0, 1.0, 0.0),
    "2": ((0.0, 0.0, 1.0), 1.0, 2.0, -1.0),
    "4p": ((0.0, 0.0, 15 / 8, 0.0, -10 / 8, 0.0, 3 / 8), 1.0, 1.0, 0.0),
}
# A factor is a polynomial for |alpha| < radius, and up**alpha or down**-alpha outside.
FACTOR_RADII = {"1": 0.0, "4": 1.0}
KINKED_CODES = ("0", "1")

_TERMS = 7
_FEW = 128
# Maps the powers of alpha to those powers and their first and second derivatives.
_DIFFERENTIATE = np.hstack([np.pad(polynomial.polyder(np.eye(_TERMS), m), ((0, m), (0, 0))) for m in range(3)])
_AT_ENDS = (polynomial.polyvander([1.0, -1.0], _TERMS - 1) @ _DIFFERENTIATE).reshape(6, _TERMS)
_MATCH_ENDS = np.linalg.inv(_AT_ENDS[:, 1:])


def powers(alpha: Array) -> Array:
    """1, alpha, ..., alpha**6 in a row for each entry of `alpha`."""
    result = np.empty((_TERMS, alpha.size))
    result[0], result[1:] = 1, alpha.ravel()
    if alpha.size < _FEW:
        return np.multiply.accumulate(result).T
    for power in range(2, _TERMS):
        result[power] *= result[power - 1]
    return result.T


def factor_polynomial(up: Array, down: Array) -> Array:
    """Code 4's coefficients, along a new first axis: they match value, slope and curvature at both ends."""
    rise, fall = np.log(up), -np.log(down)
    ends = np.array([up - 1, up * rise, up * rise**2, down - 1, down * fall, down * fall**2])
    return np.concatenate([np.ones((1, *np.shape(up))), np.tensordot(_MATCH_ENDS, ends, 1)])


def factor_expression(alpha: Expression, up: float, down: float, code: str) -> Expression:
    """One normalisation factor as an expression, for a sample whose shape is a formula."""
    outside = np.exp(alpha * where(alpha >= 0, np.log(up), -np.log(down)))  # type: ignore[call-overload]
    inside = np.polyval(factor_polynomial(np.array(up), np.array(down))[::-1].tolist(), alpha)  # type: ignore[call-overload]
    return where(abs(alpha) < FACTOR_RADII[code], inside, outside) if FACTOR_RADII[code] else outside  # type: ignore[no-any-return]


class Factors:
    """Normalisation factors of one code. `up` and `down` have shape (parameters, samples)."""

    def __init__(self, up: Array, down: Array, code: str) -> None:
        self._radius = FACTOR_RADII[code]
        self._polynomial = np.ascontiguousarray(factor_polynomial(up, down).transpose(1, 0, 2))
        self._rates = np.stack([-np.log(down), np.log(up)], axis=1)

    def __call__(self, alpha: Array, orders: int) -> Array:
        """For `alpha` of shape (parameters, rows): values and derivatives, as (parameters, rows, orders, samples)."""
        count, rows = alpha.shape
        basis = powers(alpha) @ _DIFFERENTIATE[:, : orders * _TERMS]
        result = (basis.reshape(count, rows * orders, _TERMS) @ self._polynomial).reshape(count, rows, orders, -1)
        parameter, row = (abs(alpha) >= self._radius).nonzero()
        if len(row):
            far = alpha[parameter, row]
            rate = self._rates[parameter, (far >= 0).astype(int)]
            value = np.exp(far[:, None] * rate)
            for order in range(orders):
                result[parameter, row, order] = value
                value = value * rate
        return result  # type: ignore[no-any-return]


class EvenPart:
    """The even function of one shift code."""

    def __init__(self, code: str) -> None:
        inside, self._radius, self._slope, self._offset = SHIFT_CODES[code]
        self._inside = _DIFFERENTIATE.reshape(_TERMS, 3, _TERMS) @ np.pad(inside, (0, _TERMS - len(inside)))

    def __call__(self, alpha: Array) -> Any:
        """Its value, slope and curvature, along a new first axis."""
        result = (powers(alpha) @ self._inside).T.reshape(3, *alpha.shape)
        outside = abs(alpha) >= self._radius
        if np.count_nonzero(outside):
            far = alpha[outside]
            slope = np.copysign(self._slope, far)
            result[:, outside] = slope * far + self._offset, slope, 0 * far
        return result
