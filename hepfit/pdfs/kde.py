"""A kernel density estimate as a PDF."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.polynomial import polyder, polyint

from hepfit.core.checks import positive_number
from hepfit.core.data import Events, is_histogram
from hepfit.core.errors import DataError, ModelError, located
from hepfit.core.expression import Call, Expression, Operand, Primitive, apply, where
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.pdfs.interface import Columns, Values
from hepfit.pdfs.shape import Shape
from hepfit.pdfs.smoothing import MOST_CELLS, plug_in_bandwidth, smoothed

_NARROWEST = 2 / MOST_CELLS
_LARGEST_DEFICIT = 0.01
# From four neighbouring coefficients of a cubic B-spline to the rising powers within their cell.
_TO_POWERS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


@dataclass(frozen=True, eq=False)
class _Piecewise(Primitive):
    """A polynomial in each unit cell from zero up; `powers` has the shape (degree + 1, cells)."""

    powers: Array
    __name__ = "piecewise_polynomial"

    def __call__(self, *values: Any) -> Any:
        cell = np.fmin(np.fmax(values[0], 0), self.powers.shape[1] - 1).astype(np.intp)
        within, result = values[0] - cell, self.powers[-1].take(cell)
        for row in self.powers[-2::-1]:
            result = result * within + row.take(cell)
        return result

    @cached_property
    def _derivative(self) -> "_Piecewise":
        return _Piecewise(polyder(self.powers))

    def partial(self, index: int, call: Call) -> Operand:
        return apply(self._derivative, *call.operands)


class KDE(Shape):
    """A Gaussian kernel estimate from events, like `RooKeysPdf`; zero beyond the range of x.

    Near the ends a line is fitted under the kernel, so that a sloping density is not biased there as it is
    by mirroring. The estimate is kept as a spline on a fine grid, so its cost does not grow with the events.

    Parameters
    ----------
    x
        The observable. Events outside its range are left out.
    events
        An array, `Events` or a data frame.
    weights
        One for each event. Some may be negative.
    bandwidth
        The kernel's standard deviation, in units of x. By default it is estimated from the events.
    adaptive
        Narrow the kernels where events are dense and widen them where they are sparse.

    >>> import numpy as np, hepfit as hf
    >>> events = np.random.default_rng(1).normal(size=100_000)
    >>> round(float(KDE(hf.Observable("x", -5, 5), events).integral(-1, 1)), 2)
    0.68
    """

    bandwidth: float
    coefficients: Array
    """Of the cubic B-splines centred on the grid's nodes, and on one more beyond each end."""

    def __init__(
        self,
        x: Observable,
        events: Any,
        *,
        weights: Any = None,
        bandwidth: float | None = None,
        adaptive: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(x, name)
        length = x.high - x.low
        with located(self.name):
            points, shares = _points_and_shares(x, events, weights)
            width = (
                _bandwidth(points, shares) if bandwidth is None else positive_number(bandwidth, "bandwidth") / length
            )
            if width < _NARROWEST:
                raise ModelError(f"the bandwidth {width * length:g} is too small for the range; narrow the range")
            density, deficit = smoothed(points, shares, width, adaptive)
            if deficit > _LARGEST_DEFICIT:
                raise DataError(f"negative weights take {deficit:.1%} of the density below zero; widen the bandwidth")
        before, after = np.maximum(2 * density[[0, -1]] - density[[1, -2]], 0)
        coefficients = np.r_[before, density, after]
        coefficients.flags.writeable = False
        vars(self).update(bandwidth=width * length, coefficients=coefficients)

    @cached_property
    def _spline(self) -> _Piecewise:
        return _Piecewise(_TO_POWERS @ sliding_window_view(self.coefficients, 4).T)

    @cached_property
    def _cumulative(self) -> tuple[_Piecewise, _Piecewise]:
        """The integrals below and above a point."""
        below = polyint(self._spline.powers)
        above, cells = -below, below.sum(axis=0)
        below[0, 1:], above[0] = cells.cumsum()[:-1], cells[::-1].cumsum()[::-1]
        return _Piecewise(below), _Piecewise(above)

    @property
    def _cell(self) -> float:
        return (self.observable.high - self.observable.low) / (len(self.coefficients) - 3)

    def _at(self, function: _Piecewise, x: Expression) -> Expression:
        return apply(function, (x - self.observable.low) / self._cell)

    def formula(self, x: Expression) -> Any:
        return self._at(self._spline, x) * ((x >= self.observable.low) & (x <= self.observable.high))

    def area(self, low: Expression, high: Expression) -> Any:
        (before, upto), (onwards, after) = ((self._at(f, low), self._at(f, high)) for f in self._cumulative)
        # Summed from the nearer end, so that a thin tail keeps its digits.
        return self._cell * where(upto < onwards, upto - before, onwards - after)

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        # A cubic B-spline is the density of a sum of four uniform numbers.
        x, drawn, chances = self.observable, np.empty(0), self.coefficients / self.coefficients.sum()
        while (missing := size - len(drawn)) > 0:
            cells = rng.choice(len(chances), missing, p=chances) - 3 + rng.random((4, missing)).sum(axis=0)
            points = x.low + self._cell * cells
            drawn = np.concatenate([drawn, points[(points >= x.low) & (points <= x.high)]])
        return {x.name: drawn}


def _points_and_shares(x: Observable, source: Any, weights: Any) -> tuple[Array, Array]:
    """The events in the range, which is mapped to [0, 1], and their weights scaled to a sum of one."""
    if is_histogram(source):
        raise DataError("it needs events, not a histogram; use a Template")
    if isinstance(source, Events):
        if weights is not None and source.weights is not None:
            raise DataError("the events already have weights")
        source, weights = source.columns.get("", source.columns), source.weights if weights is None else weights
    if hasattr(source, "keys") and not hasattr(source, "dtype"):
        if x.name not in source:
            raise DataError(f"the events have no column {x.name!r}")
        source = source[x.name]
    events = Events({x.name: source}, weights=weights)
    events = events.select((events[x.name] >= x.low) & (events[x.name] <= x.high))
    if not events.total > 0:
        raise DataError(f"the events in the range [{x.low:g}, {x.high:g}] have a total weight of {events.total:g}")
    shares = np.ones(len(events)) if events.weights is None else events.weights
    return (events[x.name] - x.low) / (x.high - x.low), shares / events.total


def _bandwidth(points: Array, shares: Array) -> float:
    mean = np.average(points, weights=abs(shares))
    deviation = math.sqrt(np.average((points - mean) ** 2, weights=abs(shares)))
    if deviation < _NARROWEST:
        raise DataError("the events have too little spread to choose a bandwidth from; give one")
    return plug_in_bandwidth(points, shares, deviation)
