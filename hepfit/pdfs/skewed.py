"""Peaks that are a Gaussian in a transformed variable, and Student's t."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaln, exprel, stdtr

from hepfit.core.expression import Call, Expression, Operand, Primitive, apply, as_expression, total, where
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.pdfs.gaussian import ROOT_TWO_PI, normal_probability
from hepfit.pdfs.pieces import halves, normal_quantile, piecewise_quantile, symmetric_probability
from hepfit.pdfs.shape import Shape

_HALF_WIDTH_AT_HALF_MAXIMUM = math.sqrt(math.log(4))
_SERIES_RADIUS, _SERIES_TERMS = 0.01, 8


class BifurcatedGaussian(Shape):
    """A Gaussian with different widths on either side of its mean, as RooBifurGauss.

    >>> import hepfit as hf
    >>> peak = BifurcatedGaussian(hf.Observable("x", -30, 30), mean=0.0, sigma_left=1.0, sigma_right=3.0)
    >>> round(float(peak.cdf(0.0)), 4)
    0.25
    """

    positive = ("sigma_left", "sigma_right")

    def __init__(
        self, x: Observable, mean: Operand, sigma_left: Operand, sigma_right: Operand, *, name: str | None = None
    ) -> None:
        super().__init__(x, name, mean=mean, sigma_left=sigma_left, sigma_right=sigma_right)

    @staticmethod
    def _halves(x: Any, arguments: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        return halves(x - arguments["mean"], arguments["sigma_left"], arguments["sigma_right"])

    def _pieces(self, low: Any, high: Any, arguments: Mapping[str, Any]) -> list[tuple[Any, Any, Any]]:
        ends = zip(self._halves(low, arguments), self._halves(high, arguments), strict=True)
        return [(sigma, start, end) for (sigma, start), (_, end) in ends]

    def formula(self, x: Expression) -> Any:
        return np.exp(total(-0.5 * t**2 for _, t in self._halves(x, self.arguments)))

    def area(self, low: Expression, high: Expression) -> Any:
        pieces = self._pieces(low, high, self.arguments)
        return ROOT_TWO_PI * total(sigma * normal_probability(start, end) for sigma, start, end in pieces)

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        def piece(sigma: float, low: float, high: float) -> tuple[float, Any]:
            area = sigma * normal_probability(low, high).evaluate()
            return area, lambda share: sigma * normal_quantile(share, low, high)

        pieces = self._pieces(self.observable.low, self.observable.high, arguments)
        return arguments["mean"] + piecewise_quantile(probability, [piece(*each) for each in pieces])


class JohnsonSU(Shape):
    """The density for which gamma + delta asinh((x - mu) / lambda_) is standard normal, as RooJohnson.

    >>> import hepfit as hf
    >>> peak = JohnsonSU(hf.Observable("x", -500, 500), mu=0.0, lambda_=1.0, gamma=1.0, delta=2.0)
    >>> round(float(peak.cdf(0.0)), 4)
    0.8413
    """

    positive = ("lambda_", "delta")

    def __init__(
        self, x: Observable, mu: Operand, lambda_: Operand, gamma: Operand, delta: Operand, *, name: str | None = None
    ) -> None:
        super().__init__(x, name, mu=mu, lambda_=lambda_, gamma=gamma, delta=delta)

    @staticmethod
    def _normal(x: Any, arguments: Mapping[str, Any]) -> Any:
        return arguments["gamma"] + arguments["delta"] * np.arcsinh((x - arguments["mu"]) / arguments["lambda_"])

    def formula(self, x: Expression) -> Any:
        t = (x - self.arguments["mu"]) / self.arguments["lambda_"]
        return np.exp(-0.5 * self._normal(x, self.arguments) ** 2) / np.sqrt(1 + t * t)

    def area(self, low: Expression, high: Expression) -> Any:
        probability = normal_probability(self._normal(low, self.arguments), self._normal(high, self.arguments))
        return ROOT_TWO_PI * self.arguments["lambda_"] / self.arguments["delta"] * probability

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        x = self.observable
        z = normal_quantile(probability, self._normal(x.low, arguments), self._normal(x.high, arguments))
        return arguments["mu"] + arguments["lambda_"] * np.sinh((z - arguments["gamma"]) / arguments["delta"])


@dataclass(frozen=True)
class _LogRatio(Primitive):
    """The derivative number `order` of -log(1 - v) / v, accurate at v = 0. It stops growing just below v = 1."""

    order: int = 0
    __name__ = "log_ratio"

    def __call__(self, *values: Any) -> Any:
        v = np.minimum(values[0], 1 - 1e-15)
        result = -np.log1p(-v) / v
        for k in range(1, self.order + 1):
            result = (math.factorial(k - 1) / (1 - v) ** k - k * result) / v
        result, small = np.asarray(result), abs(v) < _SERIES_RADIUS if self.order else v == 0
        if small.any():
            powers = range(self.order + _SERIES_TERMS, self.order - 1, -1)
            result[small] = np.polyval([math.perm(k, self.order) / (k + 1) for k in powers], v[small])
        return result[()]

    def partial(self, index: int, call: Call) -> Operand:
        return apply(_LogRatio(self.order + 1), *call.operands)


class Novosibirsk(Shape):
    """exp(-log(1 - tail (x - peak) / width)^2 / (2 s^2)), as RooNovosibirsk.

    Here s = asinh(tail sqrt(log 4)) / sqrt(log 4), which makes the full width at half maximum 2.355 `width`.
    A positive `tail` is on the left, and the density ends at peak + width / tail. Zero gives a Gaussian.

    >>> import hepfit as hf
    >>> peak = Novosibirsk(hf.Observable("x", -10, 10), peak=0.0, width=1.0, tail=0.0)
    >>> round(float(peak.integral(-1, 1)), 4)
    0.6827
    """

    positive = ("width",)

    def __init__(self, x: Observable, peak: Operand, width: Operand, tail: Operand, *, name: str | None = None) -> None:
        super().__init__(x, name, peak=peak, width=width, tail=tail)

    @staticmethod
    def _narrowing(tail: Any) -> Any:
        """s / tail."""
        y = _HALF_WIDTH_AT_HALF_MAXIMUM * tail
        series: Any = np.polyval([-5 / 112, 3 / 40, -1 / 6, 1], y * y)
        return where(abs(y) < _SERIES_RADIUS, series, np.arcsinh(y) / y)

    def _normal(self, x: Any, arguments: Mapping[str, Any]) -> Any:
        t, tail = (x - arguments["peak"]) / arguments["width"], as_expression(arguments["tail"])
        return t * apply(_LogRatio(), tail * t) / self._narrowing(tail)

    def formula(self, x: Expression) -> Any:
        return np.exp(-0.5 * self._normal(x, self.arguments) ** 2)

    def area(self, low: Expression, high: Expression) -> Any:
        narrowing = self._narrowing(self.arguments["tail"])
        s = narrowing * self.arguments["tail"]
        probability = normal_probability(self._normal(low, self.arguments) + s, self._normal(high, self.arguments) + s)
        return ROOT_TWO_PI * self.arguments["width"] * narrowing * np.exp(0.5 * s * s) * probability

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        narrowing = self._narrowing(as_expression(arguments["tail"])).evaluate()
        s, x = narrowing * arguments["tail"], self.observable
        low, high = (self._normal(end, arguments).evaluate() + s for end in (x.low, x.high))
        z = normal_quantile(probability, low, high) - s
        return arguments["peak"] + arguments["width"] * narrowing * z * exprel(-s * z)


class StudentT(Shape):
    """(1 + t^2 / ndf)^(-(ndf + 1) / 2) with t = (x - mean) / sigma, as `scipy.stats.t(ndf, mean, sigma)`.

    >>> import hepfit as hf
    >>> peak = StudentT(hf.Observable("x", -1e6, 1e6), mean=0.0, sigma=1.0, ndf=1.0)
    >>> round(float(peak.integral(-1, 1)), 4)
    0.5
    """

    positive = ("sigma", "ndf")

    def __init__(self, x: Observable, mean: Operand, sigma: Operand, ndf: Operand, *, name: str | None = None) -> None:
        super().__init__(x, name, mean=mean, sigma=sigma, ndf=ndf)

    def formula(self, x: Expression) -> Any:
        mean, sigma, ndf = self.arguments.values()
        return np.exp(-0.5 * (ndf + 1) * np.log1p(((x - mean) / sigma) ** 2 / ndf))

    def area(self, low: Expression, high: Expression) -> Any:
        mean, sigma, ndf = self.arguments.values()
        probability = symmetric_probability(partial(stdtr, ndf), (low - mean) / sigma, (high - mean) / sigma)
        return sigma * np.sqrt(ndf) * np.exp(betaln(0.5 * ndf, 0.5)) * probability
