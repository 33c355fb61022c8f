"""Breit-Wigner line shapes, bare and with a Gaussian resolution."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepfit.core.expression import Expression, Operand, apply
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.pdfs.faddeeva import voigt, voigt_cdf
from hepfit.pdfs.interface import Values
from hepfit.pdfs.pieces import require, symmetric_probability
from hepfit.pdfs.shape import Shape


def _angle(low: Any, high: Any, centre: Any, gamma: Any) -> Any:
    """The rise of arctan((x - centre) / gamma) from `low` to `high`, without cancellation in the tails."""
    return np.arctan2(gamma * (high - low), gamma * gamma + (low - centre) * (high - centre))


class BreitWigner(Shape):
    """1 / ((x - mean)^2 + width^2 / 4): `width` is the full width at half maximum, as in RooBreitWigner.

    >>> import hepfit as hf
    >>> peak = BreitWigner(hf.Observable("x", -1e6, 1e6), mean=0.0, width=2.0)
    >>> round(float(peak.integral(-1, 1)), 4)
    0.5
    """

    positive = ("width",)

    def __init__(self, x: Observable, mean: Operand, width: Operand, *, name: str | None = None) -> None:
        super().__init__(x, name, mean=mean, width=width)

    def formula(self, x: Expression) -> Any:
        return 1 / ((x - self.arguments["mean"]) ** 2 + (0.5 * self.arguments["width"]) ** 2)

    def area(self, low: Expression, high: Expression) -> Any:
        gamma = 0.5 * self.arguments["width"]
        return _angle(low, high, self.arguments["mean"], gamma) / gamma

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        x, mean, gamma = self.observable, arguments["mean"], 0.5 * arguments["width"]
        tangent, start = np.tan(probability * _angle(x.low, x.high, mean, gamma)), x.low - mean
        return mean + gamma * (start + gamma * tangent) / (gamma - start * tangent)


class RelativisticBreitWigner(Shape):
    """1 / ((x^2 - mean^2)^2 + mean^2 width^2), with a constant width, as `scipy.stats.rel_breitwigner`.

    >>> import hepfit as hf
    >>> peak = RelativisticBreitWigner(hf.Observable("m", 0, 1000), mean=91.19, width=2.5)
    >>> round(float(peak.integral(89.94, 92.44)), 2)
    0.5
    """

    positive = ("mean", "width")

    def __init__(self, x: Observable, mean: Operand, width: Operand, *, name: str | None = None) -> None:
        super().__init__(x, name, mean=mean, width=width)

    def formula(self, x: Expression) -> Any:
        mean, width = self.arguments.values()
        return 1 / (((x - mean) * (x + mean)) ** 2 + (mean * width) ** 2)

    def area(self, low: Expression, high: Expression) -> Any:
        # Partial fractions: the poles are at +-a +- ib, where (a + ib)^2 = mean^2 + i mean width.
        mean, width = self.arguments.values()
        modulus = mean * apply(np.hypot, mean, width)
        a: Any = np.sqrt(0.5 * (modulus + mean * mean))
        b = 0.5 * mean * width / a
        heights = np.sqrt(self.formula(low)) * np.sqrt(self.formula(high))
        logarithms = np.arcsinh(2 * a * (high - low) * (modulus - high * low) * heights)
        return (logarithms / a + (_angle(low, high, a, b) + _angle(low, high, -a, b)) / b) / (4 * modulus)


class Voigtian(Shape):
    """A Breit-Wigner of full width `width` convolved with a Gaussian, as RooVoigtian. Either width may be zero.

    >>> import hepfit as hf
    >>> peak = Voigtian(hf.Observable("x", -10, 10), mean=0.0, width=0.0, sigma=1.0)
    >>> round(float(peak.integral(-1, 1)), 4)
    0.6827
    """

    def __init__(
        self, x: Observable, mean: Operand, width: Operand, sigma: Operand, *, name: str | None = None
    ) -> None:
        super().__init__(x, name, mean=mean, width=width, sigma=sigma)
        self._check_widths({})

    def _check_widths(self, values: Values) -> None:
        for key in ("width", "sigma"):
            require(self.arguments[key] >= 0, values, f"{self.name}: {key} must not be negative")
        either = self.arguments["width"] + self.arguments["sigma"] > 0
        require(either, values, f"{self.name}: width and sigma must not both be zero")

    def check(self, values: Values) -> None:
        self._check_widths(values)
        super().check(values)

    def formula(self, x: Expression) -> Any:
        mean, width, sigma = self.arguments.values()
        return voigt(x - mean, 0.5 * width, sigma)

    def area(self, low: Expression, high: Expression) -> Any:
        mean, width, sigma = self.arguments.values()
        return symmetric_probability(lambda offset: voigt_cdf(offset, 0.5 * width, sigma), low - mean, high - mean)
