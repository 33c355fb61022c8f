"""Exponential decay seen with a Gaussian resolution."""

import math
from typing import Any, Literal

import numpy as np
from scipy.special import erfcx

from hepfit.core.errors import ModelError, quoted
from hepfit.core.expression import Expression, Operand, total
from hepfit.core.variables import Observable
from hepfit.pdfs.gaussian import normal_probability
from hepfit.pdfs.pieces import with_partials
from hepfit.pdfs.shape import Shape

_DIRECTIONS = {"single": (1,), "double": (1, -1), "flipped": (-1,)}
# This many sigmas past the turn-on, the curve is an exponential to rounding.
_TURNED_ON = 9.0


def _scaled_tail(lag: Any) -> Any:
    """The normal probability above `lag`, times exp(lag^2 / 2)."""
    return 0.5 * erfcx(math.sqrt(0.5) * np.maximum(lag, -_TURNED_ON))


def _hazard_partials(hazard: Any, lag: Any) -> list[Any]:
    return [hazard * (hazard - lag)]


def _exponent_partials(_: Any, z: Any, rate: Any) -> list[Any]:
    lag = rate - z
    hazard = with_partials(1 / (math.sqrt(2 * math.pi) * _scaled_tail(lag)), _hazard_partials, lag)
    return [hazard - rate, lag - hazard]


def _smeared(z: Any, rate: Any) -> Any:
    """exp(-rate z) for z > 0, convolved with the standard normal: exp(rate^2 / 2 - rate z) Phi(z - rate)."""
    early = np.minimum(z, rate + _TURNED_ON)
    exponent = np.log(_scaled_tail(rate - z)) - 0.5 * early**2 - rate * (z - early)
    return np.exp(with_partials(exponent, _exponent_partials, z, rate))


class Decay(Shape):
    """An exponential decay convolved with a Gaussian of mean `bias`, as RooDecay with a RooGaussModel.

    The decay is exp(-t / lifetime) for t > 0 if `sides` is "single", its mirror image if "flipped", and their sum
    if "double". `sigma` and `bias` may depend on other observables, such as each event's own error.

    >>> import hepfit as hf
    >>> decay = Decay(hf.Observable("t", -5, 100), lifetime=1.5, sigma=0.001)
    >>> round(float(decay.cdf(1.5)), 4)
    0.6321
    """

    positive = ("lifetime", "sigma")
    sides: str

    def __init__(
        self,
        x: Observable,
        lifetime: Operand,
        sigma: Operand,
        bias: Operand = 0.0,
        *,
        sides: Literal["single", "double", "flipped"] = "single",
        name: str | None = None,
    ) -> None:
        if sides not in list(_DIRECTIONS):
            raise ModelError(f"{name or 'Decay'}: sides must be one of {quoted(_DIRECTIONS)}, not {sides!r}")
        vars(self).update(sides=sides)
        super().__init__(x, name, lifetime=lifetime, sigma=sigma, bias=bias)

    def _side(self, x: Expression, direction: int) -> Any:
        lifetime, sigma, bias = self.arguments.values()
        return _smeared(direction * (x - bias) / sigma, sigma / lifetime)

    def formula(self, x: Expression) -> Any:
        return total(self._side(x, direction) for direction in _DIRECTIONS[self.sides])

    def area(self, low: Expression, high: Expression) -> Any:
        lifetime, sigma, bias = self.arguments.values()
        born = normal_probability((low - bias) / sigma, (high - bias) / sigma)
        return lifetime * total(born + d * (self._side(low, d) - self._side(high, d)) for d in _DIRECTIONS[self.sides])
