"""Smooth backgrounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from hepfit.core.expression import Expression, Operand, apply, where
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.engine.primitives import ExponentialMoment
from hepfit.pdfs.gaussian import ROOT_TWO_PI, normal_probability
from hepfit.pdfs.interface import Values
from hepfit.pdfs.requirements import require, require_range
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
        return _exponential_quantile(probability, arguments["slope"], self.observable.low, self.observable.high)


def _exponential_quantile(probability: Array, slope: float, low: float, high: float) -> Any:
    if slope == 0:
        return low + (high - low) * probability
    start, share = (high, 1 - probability) if slope > 0 else (low, probability)
    return start + np.log1p(share * np.expm1(-abs(slope) * (high - low))) / slope


class PowerLaw(Shape):
    """x^index, on a range above zero. A falling spectrum has a negative index, which may be -1.

    >>> import hepfit as hf
    >>> round(float(PowerLaw(hf.Observable("x", 1, 100), index=-1.0).cdf(10.0)), 9)
    0.5
    """

    def __init__(self, x: Observable, index: Operand, *, name: str | None = None) -> None:
        super().__init__(x, name, index=index)
        require_range(self, x.low > 0, "lie above zero (Threshold is a power that starts at zero)")

    def formula(self, x: Expression) -> Any:
        # Measured from the end where the density is largest, so that no range or index overflows.
        index, low, high = self.arguments["index"], self.observable.low, self.observable.high
        logarithm = apply(np.log, where(x > 0, x / low, 1.0)) - where(index > 0, np.log(high / low), 0.0)
        return np.exp(index * logarithm + apply(np.log, x > 0))

    def area(self, low: Expression, high: Expression) -> Any:
        # An exponential in ln x.
        slope, length = self.arguments["index"] + 1, apply(np.log1p, (high - low) / low)
        start, fall = where(slope > 0, high, low), where(slope > 0, -slope, slope) * length
        return self.formula(start) * start * length * apply(ExponentialMoment(0), fall)

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        low, high = self.observable.low, self.observable.high
        return low * np.exp(_exponential_quantile(probability, arguments["index"] + 1, 0, np.log(high / low)))


class LogNormal(Shape):
    """exp(-ln^2(x / median) / (2 ln^2 k)) / x, as `RooLognormal`: ln k is the standard deviation of ln x.

    >>> import hepfit as hf
    >>> round(float(LogNormal(hf.Observable("x", 0, 1000), median=3.0, k=2.0).integral(1.5, 6.0)), 4)
    0.6827
    """

    positive = ("median", "k")

    def __init__(self, x: Observable, median: Operand, k: Operand, *, name: str | None = None) -> None:
        super().__init__(x, name, median=median, k=k)
        require_range(self, x.high > 0, "reach above zero")

    def _logarithm(self, x: Any) -> Any:
        # Kept finite at zero, where an infinity would spoil the derivatives.
        return np.log(np.maximum(x / self.observable.high, 1e-300))

    @property
    def _sigma(self) -> Expression:
        return abs(apply(np.log, self.arguments["k"]))

    def _standardised(self, x: Expression) -> Any:
        return (self._logarithm(x) - self._logarithm(self.arguments["median"])) / self._sigma

    def formula(self, x: Expression) -> Any:
        return np.exp(-0.5 * self._standardised(x) ** 2 + (apply(np.log, x > 0) - self._logarithm(x)))

    def area(self, low: Expression, high: Expression) -> Any:
        probability = normal_probability(self._standardised(low), self._standardised(high))
        return ROOT_TWO_PI * self.observable.high * self._sigma * probability

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        median, x = arguments["median"], self.observable
        sigma = abs(np.log(arguments["k"])) * (-1 if x.low > median else 1)
        low, high = ndtr((self._logarithm(np.array([x.low, x.high])) - self._logarithm(median)) / sigma)
        return median * np.exp(sigma * ndtri(low + (high - low) * probability))

    def _check_arguments(self, values: Values) -> None:
        super()._check_arguments(values)
        require(self, values, "k", self.arguments["k"] != 1, "be a factor other than one (ln k is the width)")
