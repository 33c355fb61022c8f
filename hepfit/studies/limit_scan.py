"""Upper limits against a mass, and the ranges that they exclude."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any

import numpy as np

from hepfit.calculators.results import BAND_LABELS, UpperLimit
from hepfit.core.checks import confidence_level, finite_array
from hepfit.core.errors import ModelError, quoted
from hepfit.core.result import Result
from hepfit.core.table import Table, number
from hepfit.core.typing import Array
from hepfit.studies.signal_grid import Models, Scan, SignalGrid

_RANGE_HEADER = ("from", "to", "")


@dataclass(frozen=True, repr=False, eq=False)
class ExcludedRange(Result):
    """It unpacks as `lower, upper`.

    Each end is a "crossing" of the limit and the theory, or else only the last point known to be excluded: at
    the "edge of the grid", next to a "failed point", or at a "jump" to where limit or theory is zero or infinite.
    """

    lower: float
    upper: float
    lower_end: str
    upper_end: str

    def __iter__(self) -> Iterator[float]:
        return iter((self.lower, self.upper))

    def row(self) -> tuple[str, str, str]:
        """Both ends, and which of them is no crossing."""
        ends = (("lower", self.lower_end), ("upper", self.upper_end))
        note = "; ".join(f"{side} end: {kind}" for side, kind in ends if kind != "crossing")
        return number(self.lower, 5), number(self.upper, 5), note

    def table(self) -> Table:
        return Table("Excluded range", _RANGE_HEADER, [self.row()])


@dataclass(frozen=True, repr=False, eq=False)
class ExcludedRanges(Result):
    """Where the limit lies below the theory. `expected` is for the median; `band` for all five, -2 to +2 sigma."""

    name: str
    observed: tuple[ExcludedRange, ...]
    expected: tuple[ExcludedRange, ...]
    band: tuple[tuple[ExcludedRange, ...], ...]
    cl: float
    flags: tuple[str, ...] = ()

    def table(self) -> Table:
        labels = ("observed", *(f"expected, {label}" for label in BAND_LABELS))
        rows = [
            (label, *cells)
            for label, ranges in zip(labels, (self.observed, *self.band), strict=True)
            for cells in [each.row() for each in ranges] or [("-", "-", "nothing is excluded")]
        ]
        return Table(f"{self.name} excluded at {100 * self.cl:.4g}% CL", ("", *_RANGE_HEADER), rows, self.flags)


@dataclass(frozen=True, repr=False, eq=False)
class LimitScan(Result):
    """Upper limits at each point of a grid; NaN where a point failed.

    Attributes
    ----------
    values
        By name, the coordinate of each point, in the shape of `observed`.
    expected
        Five rows, from -2 to +2 sigma.
    failures
        The reason for each point that failed.
    limits
        Each point's own result, with its Monte Carlo errors if it is from toys; `None` if it failed.
    """

    poi: str
    values: Mapping[str, Array]
    observed: Array
    expected: Array
    cl: float
    method: str
    failures: Mapping[str, str]
    flags: tuple[str, ...]
    limits: tuple[UpperLimit | None, ...] = field(repr=False)

    def axis(self) -> tuple[str, Array]:
        """The name and values of the one coordinate that varies."""
        names = [name for name, values in self.values.items() if np.ptp(values)] or list(self.values)[:1]
        if len(names) > 1:
            raise ModelError(f"this needs a scan in one coordinate, but {quoted(names)} vary; see `exclusion_contour`")
        return names[0], self.values[names[0]].ravel()

    def prediction(self, theory: Any) -> Array:
        """`theory` at each point, from a number, an array in the scan's order, or a function of the coordinate."""
        x = self.axis()[1]
        given = [theory(value) for value in x] if callable(theory) else theory
        values = finite_array(given, "theory value", item="point", negative=False, error=ModelError).ravel()
        if len(values) != len(x) and np.ndim(given):
            raise ModelError(f"the theory has {len(values)} values, but the scan has {len(x)} points")
        return np.broadcast_to(values, x.shape)

    def excluded(self, theory: Any = 1.0) -> ExcludedRanges:
        """The ranges in which the limit is below `theory`, the value of the parameter of interest that it predicts.

        That is a number, an array or a function. Between points, the logarithms of both are straight lines.
        """
        name, x = self.axis()
        limits, order = np.vstack([self.observed.ravel(), self.expected.reshape(5, -1)]), np.argsort(x)
        with np.errstate(divide="ignore", invalid="ignore"):
            excess = np.log(limits) - np.log(self.prediction(theory))
        excess[np.isnan(excess) & ~np.isnan(limits)] = np.inf
        observed, *band = (_negative_ranges(x[order], row[order]) for row in excess)
        return ExcludedRanges(name, observed, band[2], tuple(band), self.cl, self.flags)

    def table(self) -> Table:
        columns = [column.ravel() for column in (*self.values.values(), self.observed, *self.expected)]
        count = len(self.values)
        rows = [[number(v, 6) if i < count else number(v) for i, v in enumerate(row)] for row in np.transpose(columns)]
        title = f"{100 * self.cl:.4g}% CL upper limits on {self.poi} ({self.method})"
        return Table(title, (*self.values, "observed", *BAND_LABELS), rows, self.flags)


def limit_scan(
    model: Models,
    data: Any = None,
    *,
    scan: Scan = None,
    cl: float = 0.95,
    rule: str = "cls",
    min_power: float | None = None,
    precision: float = 0.03,
    n_jobs: int = 1,
    client: Any = None,
    **options: Any,
) -> LimitScan:
    """The observed and expected upper limit at each point of a grid. One that fails does not stop the others.

    Parameters
    ----------
    model, data, scan
        As for `LEECalculator`: one model with `scan={name: values}`, or a dictionary of models by their
        coordinates with the names of those. The models of a patchset bring their own names and data.
    cl, rule, min_power, precision
        As for `CLsCalculator.upper_limit`.
    n_jobs, client
        The workers that share the points.
    **options
        For `CLsCalculator`. With `toys`, each point's random stream comes from `rng` and its coordinates.

    >>> import hepfit as hf
    >>> model = hf.Model({"SR": hf.Parameter("mu", 1.0) * 600 / hf.Parameter("m", 100.0) + 9}, poi="mu")
    >>> limits = limit_scan(model, {"SR": 9}, scan={"m": [50, 100]})
    >>> round(float(limits.observed[1] / limits.observed[0]), 3)
    2.0
    """
    grid = SignalGrid(model, data, scan, options.get("poi"))
    question = methodcaller("upper_limit", confidence_level(cl), rule=rule, min_power=min_power, precision=precision)
    limits, failures, flags = grid.ask(question, options, n_jobs=n_jobs, client=client)
    rows = grid.shaped([[np.nan] * 6 if limit is None else [limit.observed, *limit.expected] for limit in limits])
    first = next(limit for limit in limits if limit is not None)
    return LimitScan(first.poi, grid.values, rows[0], rows[1:], cl, first.method, failures, flags, tuple(limits))


def _negative_ranges(x: Array, y: Array) -> tuple[ExcludedRange, ...]:
    def end(inside: int, outside: int) -> tuple[float, str]:
        if not 0 <= outside < len(x):
            return float(x[inside]), "edge of the grid"
        if not np.isfinite(y[[inside, outside]]).all():
            return float(x[inside]), "failed point" if np.isnan(y[outside]) else "jump"
        return float(x[inside] + (x[outside] - x[inside]) * y[inside] / (y[inside] - y[outside])), "crossing"

    runs = np.flatnonzero(np.diff(np.concatenate([[False], y < 0, [False]]))).reshape(-1, 2)
    ends = [(end(first, first - 1), end(stop - 1, stop)) for first, stop in runs]
    return tuple(ExcludedRange(lower[0], upper[0], lower[1], upper[1]) for lower, upper in ends)
