"""Continua that begin or end as a power of the distance from a kinematic limit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from hepfit.core.checks import positive_number
from hepfit.core.errors import ModelError
from hepfit.core.expression import Expression, Operand, where
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.pdfs.interface import Values
from hepfit.pdfs.log_linear import LogLinear
from hepfit.pdfs.requirements import numbered, require, require_range


class _FromThreshold(LogLinear):
    """A shape in the distance above the argument that `start` names."""

    start: str

    def reduced(self, x: Expression) -> Any:
        return x - self.arguments[self.start]

    def supported(self, x: Expression) -> Any:
        return x > self.arguments[self.start]

    def _check_arguments(self, values: Values) -> None:
        super()._check_arguments(values)
        high = self.observable.high
        require(self, values, self.start, self.arguments[self.start] < high, f"be below the range's end, {high:g}")


class Threshold(_FromThreshold):
    """d^power exp(c1 d + c2 d^2 + ...) with d = x - threshold, and zero up to the threshold.

    >>> import hepfit as hf
    >>> round(float(Threshold(hf.Observable("x", 0, 3), threshold=1.0, power=1.0).cdf(2.0)), 9)
    0.25
    """

    start = "threshold"

    def __init__(
        self,
        x: Observable,
        threshold: Operand,
        power: Operand,
        coefficients: Sequence[Operand] = (),
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(x, name, threshold=threshold, power=power, **numbered(coefficients, name or "Threshold"))

    @property
    def weights(self) -> Sequence[Operand]:
        return list(self.arguments.values())[1:]

    def _check_arguments(self, values: Values) -> None:
        super()._check_arguments(values)
        integrable = (self.arguments["power"] > -1) | (self.arguments["threshold"] < self.observable.low)
        require(self, values, "power", integrable, "be above -1 when the threshold is in the range")


class Gamma(_FromThreshold):
    """(x - loc)^(shape - 1) exp(-(x - loc) / scale) above `loc`: `RooGamma` with gamma, beta and mu.

    >>> import hepfit as hf
    >>> round(float(Gamma(hf.Observable("x", 0, 50), shape=2.0, scale=1.0).cdf(1.0)), 4)
    0.2642
    """

    start = "loc"
    positive = ("shape", "scale")

    def __init__(
        self, x: Observable, shape: Operand, scale: Operand, loc: Operand = 0.0, *, name: str | None = None
    ) -> None:
        super().__init__(x, name, shape=shape, scale=scale, loc=loc)

    @property
    def weights(self) -> Sequence[Operand]:
        return self.arguments["shape"] - 1, -1 / self.arguments["scale"]

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        shape, scale, loc = arguments["shape"], arguments["scale"], arguments["loc"]
        ends = np.maximum(np.array([self.observable.low, self.observable.high]) - loc, 0) / scale
        forward, inverse = (
            (special.gammaincc, special.gammainccinv) if ends[0] > shape else (special.gammainc, special.gammaincinv)
        )
        low, high = forward(shape, ends)
        return loc + scale * inverse(shape, low + (high - low) * probability) if abs(high - low) > 1e-290 else None


class Argus(LogLinear):
    """x u^power exp(slope u) with u = 1 - (x / endpoint)^2, and zero from the endpoint on, as `RooArgusBG`.

    >>> import hepfit as hf
    >>> round(float(Argus(hf.Observable("m", 5.2, 5.3), endpoint=5.29, slope=-20.0).cdf(5.25)), 3)
    0.631
    """

    positive = ("endpoint",)

    def __init__(
        self, x: Observable, endpoint: Operand, slope: Operand, power: Operand = 0.5, *, name: str | None = None
    ) -> None:
        super().__init__(x, name, endpoint=endpoint, slope=slope, power=power)
        require_range(self, x.low >= 0, "not go below zero")

    @property
    def weights(self) -> Sequence[Operand]:
        return self.arguments["power"], self.arguments["slope"]

    def reduced(self, x: Expression) -> Any:
        endpoint = self.arguments["endpoint"]
        return (endpoint - x) * (endpoint + x) / endpoint**2

    def supported(self, x: Expression) -> Any:
        return (x < self.arguments["endpoint"]) * (x > 0)

    def log_slope(self, x: Expression) -> Any:
        return np.log(where(x > 0, x, 1.0)) + np.log(2 / self.arguments["endpoint"] ** 2)

    def limits(self, low: Expression, high: Expression) -> tuple[Any, Any]:
        return super().limits(high, low)

    def _check_arguments(self, values: Values) -> None:
        super()._check_arguments(values)
        endpoint, x = self.arguments["endpoint"], self.observable
        require(self, values, "endpoint", endpoint > x.low, f"be above the range's start, {x.low:g}")
        integrable = (self.arguments["power"] > -1) | (endpoint > x.high)
        require(self, values, "power", integrable, "be above -1 when the endpoint is in the range")


class Dijet(LogLinear):
    """(1 - u)^p1 / u^(p2 + p3 ln u + p4 ln^2 u + ...) with u = x / sqrt_s, for `coefficients` p1, p2, ...

    >>> import hepfit as hf
    >>> spectrum = Dijet(hf.Observable("mjj", 1000, 2000), sqrt_s=13000, coefficients=[0.0, 2.0])
    >>> round(float(spectrum.cdf(1500)), 4)
    0.6667
    """

    sqrt_s: float

    def __init__(
        self, x: Observable, sqrt_s: float, coefficients: Sequence[Operand], *, name: str | None = None
    ) -> None:
        super().__init__(x, name, **numbered(coefficients, name or "Dijet"))
        vars(self).update(sqrt_s=positive_number(sqrt_s, f"{self.name}: sqrt_s"))
        if len(self.arguments) < 2:
            raise ModelError(f"{self.name}: coefficients must hold at least p1 and p2")
        require_range(self, x.low > 0 and x.high < sqrt_s, f"lie strictly between 0 and sqrt_s = {sqrt_s:g}")

    @property
    def weights(self) -> Sequence[Operand]:
        first, *others = self.arguments.values()
        return [first, *(-other for other in others)]

    @staticmethod
    def terms(u: Any, count: int) -> list[Any]:
        powers = [np.log(u)]
        while len(powers) < count - 1:
            powers.append(powers[-1] * powers[0])
        return [np.log1p(-u), *powers]

    def reduced(self, x: Expression) -> Any:
        return x / self.sqrt_s

    def supported(self, x: Expression) -> Any:
        return (x > 0) * (x < self.sqrt_s)

    def log_slope(self, x: Expression) -> Any:
        return -np.log(self.sqrt_s)
