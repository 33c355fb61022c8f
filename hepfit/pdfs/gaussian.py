"""The Gaussian."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr

from hepfit.core.expression import Expression, Operand
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.pdfs.pieces import normal_quantile, symmetric_probability
from hepfit.pdfs.shape import Shape

ROOT_TWO_PI = math.sqrt(2 * math.pi)


def normal_probability(low: Any, high: Any) -> Any:
    """The standard normal probability between two points, without cancellation in the upper tail."""
    return symmetric_probability(ndtr, low, high)


class Gaussian(Shape):
    """exp(-(x - mean)^2 / (2 sigma^2)), normalised on the range of x.

    >>> import hepfit as hf
    >>> peak = Gaussian(hf.Observable("x", -10, 10), mean=0.0, sigma=1.0)
    >>> round(float(peak.integral(-1, 1)), 4)
    0.6827
    """

    positive = ("sigma",)
    quantile_takes_arrays = True

    def __init__(self, x: Observable, mean: Operand, sigma: Operand, *, name: str | None = None) -> None:
        super().__init__(x, name, mean=mean, sigma=sigma)

    def _standardised(self, x: Expression) -> Any:
        return (x - self.arguments["mean"]) / self.arguments["sigma"]

    def formula(self, x: Expression) -> Any:
        return np.exp(-0.5 * self._standardised(x) ** 2)

    def area(self, low: Expression, high: Expression) -> Any:
        return (
            ROOT_TWO_PI
            * self.arguments["sigma"]
            * normal_probability(self._standardised(low), self._standardised(high))
        )

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        mean, sigma, x = arguments["mean"], arguments["sigma"], self.observable
        return mean + sigma * normal_quantile(probability, (x.low - mean) / sigma, (x.high - mean) / sigma)
