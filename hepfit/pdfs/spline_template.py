"""A smooth template that can be shifted, stretched and skewed."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from hepfit.core.checks import finite_number
from hepfit.core.data import Histogram
from hepfit.core.errors import ModelError, located
from hepfit.core.expression import Constant, Expression, Operand, apply, substitute
from hepfit.core.typing import Array
from hepfit.core.variables import Observable, parameters_in
from hepfit.engine.primitives import Positive
from hepfit.engine.spline import SplineArea
from hepfit.pdfs.interface import Values, parameter_expression
from hepfit.pdfs.measured import MeasuredParameter
from hepfit.pdfs.monotone import RisingMap
from hepfit.pdfs.rates import uncertain_rate
from hepfit.pdfs.shape import Shape
from hepfit.pdfs.template import histogram_over

Uncertainty: TypeAlias = float | Mapping[str, float] | None

# The share of its peak below which the end of a histogram counts as empty.
_NEGLIGIBLE_END = 1e-6


class SplineTemplate(Shape):
    """A smooth, non-negative density g that keeps the contents of a histogram's bins, and can be moved.

    An event at y in the histogram is seen at x = mean + shift + scale * (y - mean). A bare template carries the
    yield that then lies in the range of x: what leaves is lost, and what the histogram holds beyond the range
    can enter. `n * template` has n events in the range wherever it is moved.

    Parameters
    ----------
    histogram
        As for `Template`. It must cover the range of x, which need not end on bin edges.
    shift, scale
        The change of the mean, and the stretch about it.
    skew
        A sinh-arcsinh skew that keeps the mean and the width. A positive one lengthens the upper tail.
    mapping
        Any rising function y(x), or expression in x, that takes the observable to the histogram's variable:
        the density is g(y(x)) dy/dx. Shift, scale and skew act in y.
    extend
        Continue the density level beyond the ends of the histogram, where it is otherwise zero. By default
        this is done if the template is moved, since a spectrum that is cut off would leave a false gap.

    Attributes
    ----------
    mean, width
        The mean and the standard deviation of the whole histogram's spline, before it is moved.
    rate
        The uncertain factor in the yield. `n * template` keeps it: n is the yield at the nominal rate.

    >>> import hepfit as hf
    >>> moved = SplineTemplate(hf.Observable("x", 0, 4), [10, 40, 30, 20], shift=1.0, extend=False)
    >>> round(moved.events.evaluate(), 9), round(float(moved.integral(2, 3)), 9)
    (80.0, 0.5)
    """

    positive = ("scale",)

    histogram: Histogram
    mean: float
    width: float
    rate: Expression
    extend: bool | None
    _area: SplineArea
    _map: RisingMap | None

    def __init__(
        self,
        x: Observable,
        histogram: Any,
        *,
        shift: Operand = 0.0,
        scale: Operand = 1.0,
        skew: Operand = 0.0,
        mapping: Expression | Callable[[Expression], Expression] | None = None,
        extend: bool | None = None,
        name: str | None = None,
    ) -> None:
        with located(name or type(self).__name__):
            given = {"shift": shift, "scale": scale, "skew": skew}
            arguments = {key: parameter_expression(value, key) for key, value in given.items()}
        super().__init__(x, name, **arguments)
        with located(self.name):
            whole = _whole_histogram(x, histogram, covering=mapping is None and not extend)
            rising = None if mapping is None else RisingMap(mapping, x)
        area = SplineArea(
            whole.edges[0],
            whole.counts,
            extend=_would_leave_gap(x, whole, arguments, rising) if extend is None else extend,
        )
        points, weights = area.quadrature()
        mean = float(weights @ points)
        width = float(weights @ (points - mean) ** 2) ** 0.5
        vars(self).update(histogram=whole, mean=mean, width=width, extend=extend, _area=area, _map=rising)
        self._set_rate(Constant(np.float64(1)))
        self.check({})

    def _set_rate(self, rate: Expression) -> None:
        vars(self).update(rate=rate, events=rate * self._norm)

    def with_uncertainty(
        self, *, rate: Uncertainty = None, mean: Uncertainty = None, width: Uncertainty = None, name: str | None = None
    ) -> SplineTemplate:
        """A copy with a Gaussian uncertainty on its `rate` (relative), `mean` or `width` (in the histogram's unit).

        Each adds a parameter measured as 0 +- 1, such as "<name>_mean", whose constraint a `Model` picks up.
        `name` is by default the template's. A dictionary of sizes, as in `mean={"jes": 0.5}`, names the
        parameters itself. Equal names are one parameter, across channels and with a `NormSys` or `HistoSys`.
        """
        with located(self.name):
            if rate is None and mean is None and width is None:
                raise ModelError("with_uncertainty needs at least one of rate, mean and width")
            shift, scale, factor = self.arguments["shift"], self.arguments["scale"], self.rate
            for change in self._changes("rate", rate, name):
                factor = factor * uncertain_rate(1 + change)
            for change in self._changes("mean", mean, name):
                shift = shift + change
            for change in self._changes("width", width, name):
                scale = scale + change / self.width
        varied = SplineTemplate(
            self.observable,
            self.histogram,
            shift=shift,
            scale=scale,
            skew=self.arguments["skew"],
            mapping=None if self._map is None else self._map.function,
            extend=self.extend,
            name=self.name,
        )
        varied._set_rate(factor)
        return varied

    def _changes(self, kind: str, sizes: Uncertainty, prefix: str | None) -> list[Expression]:
        """Each size times its parameter."""
        if sizes is None:
            return []
        if isinstance(sizes, Mapping):
            named = [(MeasuredParameter(name, 0.0, sigma=1.0), size) for name, size in sizes.items()]
        else:
            name = f"{prefix or self.name}_{kind}"
            if name in self.parameters:
                raise ModelError(f"it already has the uncertainty {name!r}; give a second one another `name`")
            own = MeasuredParameter(name, 0.0, sigma=1.0) if prefix or self.named else _Unshared(name, self.histogram)
            named = [(own, sizes)]
        for _, size in named:
            if finite_number(size, f"the uncertainty of the {kind}") == 0:
                raise ModelError(f"the uncertainty of the {kind} is zero; leave it out")
        return [size * parameter for parameter, size in named]

    @property
    def binning(self) -> Mapping[str, Array] | None:
        x, edges = self.observable, self.histogram.edges[0]
        if x.bins or self._map is not None:
            return super().binning
        margin = 1e-6 * np.diff(edges).min()
        return {
            x.name: np.concatenate([[x.low], edges[(edges > x.low + margin) & (edges < x.high - margin)], [x.high]])
        }

    def _origin(self, x: Expression) -> tuple[Expression, Expression]:
        """Where in the histogram an event at `x` comes from, and the slope of that."""
        shift, scale, skew = (self.arguments[key] for key in ("shift", "scale", "skew"))
        slope = 1 / scale
        if self._map is not None:
            at = {self.observable.name: x}
            x, slope = substitute(self._map.function, at), slope * substitute(self._map.slope, at)
        distance = (x - (self.mean + shift)) / scale
        if isinstance(skew, Constant) and skew.value == 0:
            return self.mean + distance, slope
        # The skew takes the standardised u to z = u cosh + sqrt(1 + u^2) sinh, whose own moments are undone.
        points, weights = self._area.quadrature()
        u = (points - self.mean) / self.width
        root, cosh, sinh = np.hypot(1, u), apply(np.cosh, skew), apply(np.sinh, skew)
        mean_root, covariance = float(weights @ root), float(weights @ (u * root))
        spread = apply(np.sqrt, cosh * cosh + 2 * covariance * cosh * sinh + (2 - mean_root**2) * sinh * sinh)
        z = distance * (spread / self.width) + mean_root * sinh
        length = apply(np.sqrt, 1 + z * z)
        return self.mean + self.width * (z * cosh - length * sinh), slope * spread * (cosh - sinh * z / length)

    def formula(self, x: Expression) -> Expression:
        origin, slope = self._origin(x)
        return apply(self._area.density, origin) * slope

    def area(self, low: Expression, high: Expression) -> Expression:
        return apply(self._area, self._origin(low)[0], self._origin(high)[0])

    @cached_property
    def _norm(self) -> Expression:
        norm = super()._norm
        x, edges = self.observable, self.histogram.edges[0]
        low, high = (self._origin(Constant(np.float64(end)))[0] for end in (x.low, x.high))
        # The level continuation alone is no template: some of the histogram must remain in range.
        guards = (apply(Positive(), each) for each in (norm, high - edges[0], edges[-1] - low))
        return math.prod(guards, start=norm) * (1.0 if self._map is None else self._map.guard)

    def check(self, values: Values) -> None:
        self._check_arguments(values)
        with located(self.name):
            if self._map is not None:
                self._map.check(values)
            if not self._norm.evaluate(values) > 0:
                x, at = self.observable, ", ".join(f"{k} = {v.evaluate(values):g}" for k, v in self.arguments.items())
                raise ModelError(
                    f"all of the histogram's content lies outside {x.name} in [{x.low:g}, {x.high:g}] at {at}"
                )


class _Unshared(MeasuredParameter):
    """That of a template without a name. It clashes with another histogram's, where it would be shared unasked."""

    def __init__(self, name: str, histogram: Histogram) -> None:
        super().__init__(name, 0.0, sigma=1.0)
        vars(self)["owner"] = hashlib.sha256(histogram.counts.tobytes() + histogram.edges[0].tobytes()).hexdigest()

    def __repr__(self) -> str:
        return f"<{self.name!r} of an unnamed template; give with_uncertainty a `name`, equal ones to share it>"


def _would_leave_gap(
    x: Observable, histogram: Histogram, moves: Mapping[str, Expression], rising: RisingMap | None
) -> bool:
    """Whether a histogram that covers the range and ends abruptly is moved."""
    edges, origin = histogram.edges[0], x if rising is None else rising.function
    still = all(not parameters_in([move]) and move.evaluate() == (key == "scale") for key, move in moves.items())
    if still and rising is None:
        return False
    low, high = substitute(origin, {x.name: Constant(np.array([x.low, x.high]))}).evaluate()
    heights = histogram.counts / np.diff(edges)
    covers = max(edges[0] - low, high - edges[-1]) <= 1e-9 * (high - low)
    return bool(covers and heights[[0, -1]].max() > _NEGLIGIBLE_END * heights.max())


def _whole_histogram(x: Observable, histogram: Any, *, covering: bool) -> Histogram:
    """All of `histogram`, checked to be fit for a density."""
    given = Histogram.of(histogram)
    if given.counts.ndim != 1:
        raise ModelError(f"it needs a histogram with one axis, not {given.counts.ndim}")
    if not given.edges:
        return histogram_over([x], given)
    low, high = given.edges[0][[0, -1]]
    if covering and max(low - x.low, x.high - high) > 1e-9 * (x.high - x.low):
        raise ModelError(
            f"the histogram spans [{low:g}, {high:g}], which does not cover {x.name} in [{x.low:g}, {x.high:g}]; "
            "add empty bins if nothing lies there"
        )
    return histogram_over([Observable(x.name, low, high)], given)
