"""The excluded region of a two-dimensional signal grid."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import methodcaller
from typing import Any

import numpy as np
from scipy.special import ndtri

from hepfit.calculators.results import BAND_LABELS
from hepfit.core.checks import confidence_level, points, positive_number
from hepfit.core.errors import DataError, ModelError, quoted, unknown
from hepfit.core.frozen import FrozenMap, read_only
from hepfit.core.result import Result
from hepfit.core.table import Table, number
from hepfit.core.typing import Array
from hepfit.studies.signal_grid import Models, Scan, SignalGrid


class _Mesh:
    """Triangles between the points, with each coordinate (or its logarithm) rescaled to run from 0 to 1."""

    def __init__(self, values: Mapping[str, Array], log: Collection[str]) -> None:
        from scipy.spatial import Delaunay, QhullError

        if len(values) != 2:
            raise ModelError(f"a contour needs two coordinates, not {quoted(values)}; for one, see `limit_scan`")
        for name in log:
            if name not in values:
                raise ModelError(unknown("coordinate", name, values))
            if values[name].min() <= 0:
                raise ModelError(f"{name!r} must be positive to be interpolated in its logarithm")
        self._log = [name in log for name in values]
        places = np.column_stack([np.log(v.ravel()) if name in log else v.ravel() for name, v in values.items()])
        if len(np.unique(places, axis=0)) < len(places):
            raise ModelError("two signals have the same coordinates")
        self._origin, self._span = places.min(axis=0), np.where(np.ptp(places, axis=0), np.ptp(places, axis=0), 1)
        self.places = (places - self._origin) / self._span
        try:
            self._triangles = Delaunay(self.places).simplices
        except QhullError:
            raise ModelError("a contour needs at least three points that do not lie on one line") from None

    def original(self, places: Any) -> Array:
        """Rescaled places in the user's coordinates."""
        result: Array = np.array(places) * self._span + self._origin
        result[:, self._log] = np.exp(result[:, self._log])
        return read_only(result)

    def known(self, heights: Array) -> Array:
        """The triangles without a failed corner."""
        return np.asarray(self._triangles[~np.isnan(heights[self._triangles]).any(axis=1)])

    def lines(self, heights: Array) -> tuple[Array, ...]:
        """Where `heights` pass zero."""
        links: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for corners in self.known(heights).tolist():
            if cut := [(a, b) for a in corners for b in corners if heights[a] > 0 >= heights[b]]:
                links.setdefault(cut[0], []).append(cut[1])
                links.setdefault(cut[1], []).append(cut[0])
        lines = []
        # Open lines come first, so that each is followed from one of its ends.
        for start in sorted(links, key=lambda edge: len(links[edge])):
            path = [start]
            while links[path[-1]]:
                path.append(links[path[-1]].pop())
                links[path[-1]].remove(path[-2])
            if len(path) > 1:
                a, b = np.transpose(path)
                share = (heights[a] / (heights[a] - heights[b]))[:, None]
                lines.append(self.original(self.places[a] + share * (self.places[b] - self.places[a])))
        return tuple(lines)

    def region(self, *heights: Array) -> tuple[Array, ...]:
        """Anticlockwise polygons that tile where all of `heights` are positive."""
        table, polygons = np.column_stack([self.places, *heights]), []
        for corners in self.known(table.sum(axis=1)):
            polygon = table[corners]
            for column in range(2, table.shape[1]):
                polygon = np.array(list(_clipped(polygon, column)))
            if len(polygon):
                polygons.append(self.original(polygon[:, :2]))
        return tuple(polygons)


def _clipped(polygon: Array, column: int) -> Iterator[Array]:
    for here, there in zip(polygon, np.roll(polygon, -1, axis=0), strict=True):
        if here[column] > 0:
            yield here
        if (here[column] > 0) != (there[column] > 0):
            yield here + (there - here) * here[column] / (here[column] - there[column])


@dataclass(frozen=True, repr=False, eq=False)
class ExclusionContour(Result):
    """CLs on a grid of two coordinates, and the lines on which it is 1 - `cl`.

    A line is an array of (x, y) rows. It is closed, or it ends where the grid does: at the hull of the points, or
    at a triangle with a failed corner.

    Attributes
    ----------
    values, cls, expected_cls
        The coordinates by name, and the observed and five expected CLs at each point; NaN where it failed.
    observed, expected
        The observed lines, and the lines for each of -2 to +2 sigma.
    """

    values: Mapping[str, Array]
    cls: Array
    expected_cls: Array
    observed: tuple[Array, ...]
    expected: tuple[tuple[Array, ...], ...]
    cl: float
    log: tuple[str, ...]
    method: str = "given values"
    failures: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()

    @staticmethod
    def from_cls(
        values: Mapping[str, Any], cls: Any, expected: Any, *, cl: float = 0.95, log: Collection[str] = ()
    ) -> ExclusionContour:
        """From CLs computed elsewhere: one value for each point, and five such rows for `expected`."""
        log = (log,) if isinstance(log, str) else tuple(log)
        coordinates = FrozenMap({name: points(column, f"value of {name}") for name, column in values.items()})
        try:
            rows = read_only(np.array([np.ravel(row) for row in (cls, *expected)], dtype=float))
        except (TypeError, ValueError):
            rows = np.empty(0)
        if any(rows.shape != (6, len(column)) for column in coordinates.values()):
            raise DataError(
                "each coordinate, `cls` and each of the five rows of `expected` need a number for each point"
            )
        if (rows < 0).any() or np.isinf(rows).any():
            raise DataError("CLs cannot be negative or infinite; a failed point is NaN")
        mesh, heights = _Mesh(coordinates, log), _heights(rows, confidence_level(cl))
        observed, *band = map(mesh.lines, heights)
        ends_open = any(not np.array_equal(line[0], line[-1]) for line in observed)
        flags = {
            "the observed contour is open: it ends where the grid does": ends_open,
            "no point is excluded": not (heights[0] > 0).any(),
            "a CLs of 0 counts as 1e-300; if it stands for a bound, the contour lies too far out": (rows == 0).any(),
            "every point with a result is excluded; the boundary lies elsewhere": not (heights[0] <= 0).any(),
        }
        notes = tuple(text for text, applies in flags.items() if applies)
        return ExclusionContour(coordinates, rows[0], rows[1:], observed, tuple(band), cl, log, flags=notes)

    @property
    def excluded(self) -> Array:
        """Whether each point is excluded."""
        return self.cls < 1 - self.cl

    def band(self, sigmas: int = 1) -> tuple[Array, ...]:
        """Polygons that tile the expected band of 1 or 2 `sigmas`."""
        if sigmas not in (1, 2):
            raise ModelError(f"a band has 1 or 2 sigmas, not {sigmas!r}")
        heights = _heights(self.expected_cls, self.cl)
        return self._mesh.region(heights[2 - int(sigmas)], -heights[2 + int(sigmas)])

    @cached_property
    def _mesh(self) -> _Mesh:
        return _Mesh(self.values, self.log)

    def table(self) -> Table:
        columns = np.transpose([*self.values.values(), self.cls, *self.expected_cls])
        rows = [
            (number(x, 6), number(y, 6), *map(number, rest), "excluded" * bool(excluded))
            for (x, y, *rest), excluded in zip(columns, self.excluded, strict=True)
        ]
        title = f"CLs and exclusion at {100 * self.cl:.4g}% CL ({self.method})"
        return Table(title, (*self.values, "observed", *BAND_LABELS, ""), rows, self.flags)


def _heights(cls: Array, cl: float) -> Array:
    """Significance above the threshold. Two-sided, it is finite at CLs = 1, and for the median it is mu / sigma."""
    return np.asarray(ndtri((1 - cl) / 2) - ndtri(np.clip(cls, 1e-300, 1) / 2))


def exclusion_contour(
    model: Models,
    data: Any = None,
    *,
    scan: Scan = None,
    value: float = 1.0,
    cl: float = 0.95,
    log: Collection[str] = (),
    n_jobs: int = 1,
    client: Any = None,
    **options: Any,
) -> ExclusionContour:
    """The observed and expected boundary of what is excluded on a regular or scattered grid of two coordinates.

    Parameters
    ----------
    value
        The parameter of interest of the nominal signal, which is tested at every point.
    log
        The coordinates to interpolate in their logarithm, such as a lifetime.
    model, data, scan, cl, n_jobs, client, **options
        As for `limit_scan`.
    """
    grid, log = SignalGrid(model, data, scan, options.get("poi")), (log,) if isinstance(log, str) else log
    # A grid without a contour is refused before the fits.
    _Mesh(grid.values, log)
    cl, question = confidence_level(cl), methodcaller("test", positive_number(value, "the tested value"))
    tests, failures, flags = grid.ask(question, options, n_jobs=n_jobs, client=client)
    rows = grid.shaped([[np.nan] * 6 if test is None else [test.cls, *test.expected] for test in tests])
    contour = ExclusionContour.from_cls(grid.values, rows[0], rows[1:], cl=cl, log=log)
    first = next(test for test in tests if test is not None)
    method = f"{first.poi} = {value:g}, {first.method}"
    return replace(contour, method=method, failures=failures, flags=flags + contour.flags)
