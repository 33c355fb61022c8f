"""Smooth backgrounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepfit.core.expression import Expression, Operand, apply, where
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.engine.primitives import ExponentialMoment
from hepfit.pdfs.shape import Shape


class Uniform(Shape):
    """A constant density on the range of x.

    >>> import hepfit as hf
    >>> float(Uniform(hf.Observable("x", 0, 4)).pdf(1.0))
    0.25
    """

    def __init__(self, x: Observable, *, name: str | None = None) -> None:
        super().__init__(x, name)

    def formula(self, x: Expression) -> Operand:
        return 1.0

    def area(self, low: Expression, high: Expression) -> Operand:
        return high - low

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Array:
        return self.observable.low + (self.observable.high - self.observable.low) * probability


class Exponential(Shape):
    """exp(slope * x), normalised on the range of x. A falling spectrum has a negative slope, as in RooFit.

    >>> import hepfit as hf
    >>> decay = Exponential(hf.Observable("t", 0, 100), slope=-1.0)
    >>> round(float(decay.cdf(1.0)), 4)
    0.6321
    """

    def __init__(self, x: Observable, slope: Operand, *, name: str | None = None) -> None:
        super().__init__(x, name, slope=slope)

    def formula(self, x: Expression) -> Any:
        # Measured from the end where the density is largest, so that no range or slope overflows.
        slope = self.arguments["slope"]
        return np.exp(slope * (x - where(slope > 0, self.observable.high, self.observable.low)))

    def area(self, low: Expression, high: Expression) -> Any:
        slope = self.arguments["slope"]
        fall = where(slope > 0, -slope, slope) * (high - low)
        return self.formula(where(slope > 0, high, low)) * (high - low) * apply(ExponentialMoment(0), fall)

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        slope, low, high = arguments["slope"], self.observable.low, self.observable.high
        if slope == 0:
            return low + (high - low) * probability
        start, share = (high, 1 - probability) if slope > 0 else (low, probability)
        return start + np.log1p(share * np.expm1(-abs(slope) * (high - low))) / slope
