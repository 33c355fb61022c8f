"""A Gaussian core with power-law tails."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import exprel

from hepfit.core.expression import Expression, Operand, as_expression, total, where
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.pdfs.gaussian import ROOT_TWO_PI, normal_probability
from hepfit.pdfs.pieces import halves, normal_quantile, piecewise_quantile, with_partials
from hepfit.pdfs.shape import Shape


@dataclass(frozen=True)
class _Tail:
    """exp(-alpha^2 / 2) (1 + depth alpha / n)^-n, where depth is the distance beyond t = side * alpha."""

    side: int
    alpha: Any
    n: Any

    def depth(self, t: Any) -> Any:
        return np.maximum(t - self.alpha if self.side > 0 else -self.alpha - t, 0.0)

    def stretch(self, t: Any) -> Any:
        return self.alpha / self.n * self.depth(t)

    def logarithms(self, low: Any, high: Any) -> tuple[Any, Any]:
        """log(1 + stretch) at the end that is nearer to the core, and its rise to the other."""
        near, far = (np.log1p(self.stretch(t)) for t in (low, high)[:: self.side])
        return near, far - near

    def area(self, low: Any, high: Any) -> Any:
        near, rise = self.logarithms(low, high)
        height = np.exp((1 - self.n) * near - 0.5 * self.alpha**2)
        return self.n / self.alpha * height * rise * exprel((1 - self.n) * rise)

    def quantile(self, share: Array, low: float, high: float) -> Any:
        near, rise = self.logarithms(low, high)
        outward, power = share if self.side > 0 else 1 - share, 1 - self.n
        with np.errstate(divide="ignore"):
            step = np.log1p(outward * np.expm1(power * rise)) / power if power else outward * rise
        return self.side * (self.alpha + self.n / self.alpha * np.expm1(near + step))


def _tails(*shapes: Any) -> list[_Tail]:
    """The left tail from (alpha, n), and the right one if a second pair follows."""
    return [_Tail(*tail) for tail in zip((-1, 1), shapes[::2], shapes[1::2], strict=False)]


def _core(t: Any, tails: list[_Tail]) -> Any:
    """`t` clipped to the core. Made from the depths, so that derivatives share their steps."""
    core = t
    for tail in tails:
        core = core - tail.depth(t) if tail.side > 0 else core + tail.depth(t)
    return core


def _exponent_partials(_: Any, t: Any, *shapes: Any) -> list[Any]:
    tails, by_shapes = _tails(*shapes), []
    by_t = -_core(t, tails)
    for tail in tails:
        stretch = tail.stretch(t)
        by_t, share = by_t / (1 + stretch), stretch / (1 + stretch)
        by_shapes += [-(tail.alpha + tail.n / tail.alpha) * share, share - np.log1p(stretch)]
    return [by_t, *by_shapes]


def _density(t: Any, *shapes: Any) -> Any:
    tails = _tails(*shapes)
    exponent = -0.5 * _core(t, tails) ** 2
    for tail in tails:
        exponent = exponent - tail.n * np.log1p(tail.stretch(t))
    return np.exp(with_partials(exponent, _exponent_partials, t, *shapes))


def _area(low: Any, high: Any, *shapes: Any) -> Any:
    tails = _tails(*shapes)
    area = ROOT_TWO_PI * normal_probability(_clipped(low, tails), _clipped(high, tails))
    for tail in tails:
        area = area + tail.area(low, high)
    return area


def _clipped(t: Any, tails: list[_Tail]) -> Any:
    """`_core` without rounding, so that a range inside a tail has exactly no core. Ties go to the tail, as there."""
    for tail in tails:
        t = np.minimum(tail.alpha, t) if tail.side > 0 else np.maximum(-tail.alpha, t)
    return t


def _quantile(probability: Array, low: float, high: float, *shapes: float) -> Array:
    tails = _tails(*shapes)
    start, end = _clipped(low, tails), _clipped(high, tails)
    core = ROOT_TWO_PI * as_expression(normal_probability(start, end)).evaluate()
    left, *right = ((tail.area(low, high), partial(tail.quantile, low=low, high=high)) for tail in tails)
    return piecewise_quantile(probability, [left, (core, partial(normal_quantile, low=start, high=end)), *right])


class CrystalBall(Shape):
    """A Gaussian that turns smoothly into a power law of exponent -n, |alpha| sigmas from its mean.

    The tail is on the left if alpha is positive and on the right if it is negative, as in RooCBShape.

    >>> import hepfit as hf
    >>> peak = CrystalBall(hf.Observable("x", -10, 10), mean=0.0, sigma=1.0, alpha=1.0, n=3.0)
    >>> round(float(peak.cdf(0.0)), 3)
    0.577
    """

    positive, nonzero = ("sigma", "n"), ("alpha",)

    def __init__(
        self, x: Observable, mean: Operand, sigma: Operand, alpha: Operand, n: Operand, *, name: str | None = None
    ) -> None:
        super().__init__(x, name, mean=mean, sigma=sigma, alpha=alpha, n=n)

    @staticmethod
    def _standardised(x: Any, arguments: Mapping[str, Any]) -> Any:
        return (x - arguments["mean"]) * (np.sign(arguments["alpha"]) / arguments["sigma"])

    def formula(self, x: Expression) -> Any:
        return _density(self._standardised(x, self.arguments), abs(self.arguments["alpha"]), self.arguments["n"])

    def area(self, low: Expression, high: Expression) -> Any:
        alpha = self.arguments["alpha"]
        ends = where(alpha > 0, low, high), where(alpha > 0, high, low)
        start, end = (self._standardised(x, self.arguments) for x in ends)
        return self.arguments["sigma"] * _area(start, end, abs(alpha), self.arguments["n"])

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        alpha, x = arguments["alpha"], self.observable
        low, high = sorted(self._standardised(end, arguments) for end in (x.low, x.high))
        t = _quantile(probability if alpha > 0 else 1 - probability, low, high, abs(alpha), arguments["n"])
        return arguments["mean"] + np.sign(alpha) * arguments["sigma"] * t


class DoubleCrystalBall(Shape):
    """A Gaussian with a power-law tail on either side. Both alphas are positive, as in RooCrystalBall.

    With `sigma_right`, `sigma` is the width to the left of the mean only.

    >>> import hepfit as hf
    >>> x = hf.Observable("x", -10, 10)
    >>> peak = DoubleCrystalBall(x, 0.0, 1.0, alpha_left=1.0, n_left=3.0, alpha_right=1.0, n_right=3.0)
    >>> round(float(peak.cdf(0.0)), 4)
    0.5
    """

    _SHAPES = ("alpha_left", "n_left", "alpha_right", "n_right")
    positive = ("sigma", "sigma_right", *_SHAPES)

    def __init__(
        self,
        x: Observable,
        mean: Operand,
        sigma: Operand,
        alpha_left: Operand,
        n_left: Operand,
        alpha_right: Operand,
        n_right: Operand,
        *,
        sigma_right: Operand | None = None,
        name: str | None = None,
    ) -> None:
        shapes = dict(zip(self._SHAPES, (alpha_left, n_left, alpha_right, n_right), strict=True))
        left = as_expression(sigma, f"{name or type(self).__name__}: sigma")
        right = left if sigma_right is None else sigma_right
        super().__init__(x, name, mean=mean, sigma=left, sigma_right=right, **shapes)

    def _shapes(self, arguments: Mapping[str, Any]) -> list[Any]:
        return [arguments[key] for key in self._SHAPES]

    def _halves(self, x: Any, arguments: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        """Each width, with the part of x - mean that it applies to, in units of it."""
        offset, left, right = x - arguments["mean"], arguments["sigma"], arguments["sigma_right"]
        if self.arguments["sigma"] is self.arguments["sigma_right"]:
            return [(left, offset / left)]
        return halves(offset, left, right)

    def formula(self, x: Expression) -> Any:
        return _density(total(t for _, t in self._halves(x, self.arguments)), *self._shapes(self.arguments))

    def area(self, low: Expression, high: Expression) -> Any:
        ends = zip(self._halves(low, self.arguments), self._halves(high, self.arguments), strict=True)
        return total(sigma * _area(start, end, *self._shapes(self.arguments)) for (sigma, start), (_, end) in ends)

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        x, shapes = self.observable, self._shapes(arguments)

        def piece(sigma: float, low: float, high: float) -> tuple[float, Any]:
            area = sigma * _area(low, high, *shapes).evaluate()
            return area, lambda share: sigma * _quantile(share, low, high, *shapes)

        ends = zip(self._halves(x.low, arguments), self._halves(x.high, arguments), strict=True)
        return arguments["mean"] + piecewise_quantile(probability, [piece(*start, end) for start, (_, end) in ends])
