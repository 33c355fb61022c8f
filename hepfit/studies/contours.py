"""Confidence regions of two parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from hepfit.core.checks import confidence_level, points, whole_number
from hepfit.core.errors import ModelError, unknown
from hepfit.core.frozen import read_only
from hepfit.core.result import Result
from hepfit.core.table import Table, number
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.model.fit import FitResult
from hepfit.studies.components import require_converged
from hepfit.studies.rays import trace
from hepfit.studies.surface import Surface

_MOST_WIDENINGS = 5
_COARSE_GRID, _FINE_GRID = 25, 81
# In sigmas, how far a line may stray from its level unremarked.
_GRID_TOLERANCE = 0.05


@dataclass(frozen=True, repr=False, eq=False)
class Contour(Result):
    """Profile-likelihood contours of two parameters.

    Attributes
    ----------
    curves
        For each confidence level, its lines as arrays of shape (points, 2). A closed one ends where it began.
    flags
        In words: a region that is open, oddly shaped or cut by a bound, and any doubt about the lines.
    doubts
        Those flags that say that the lines are open, incomplete or inexact.
    """

    parameters: tuple[str, str]
    best_fit: tuple[float, float]
    curves: Mapping[float, tuple[Array, ...]]
    method: str
    flags: tuple[str, ...]
    doubts: tuple[str, ...]

    def table(self) -> Table:
        rows = []
        for cl, lines in self.curves.items():
            spans = [f"{number(c.min())} to {number(c.max())}" for c in np.vstack(lines).T] if lines else ["-", "-"]
            rows.append((f"{100 * cl:.4g}%", *spans))
        return Table(f"Contours ({self.method})", ("level", *self.parameters), rows, self.flags)


def contour(
    fit: FitResult,
    first: str | Parameter,
    second: str | Parameter,
    *,
    cl: float | Sequence[float] = (0.683, 0.954),
    rays: int = 48,
    grid: Any = None,
) -> Contour:
    """The lines on which twice the rise of the profile is -2 ln(1 - cl), the chi-square quantile for two parameters.

    They are found along `rays` from the best fit, with more added where needed. A region that is open, or that
    a ray leaves and enters again, is scanned on a grid instead. `grid`, a pair of arrays with the values of each
    parameter, asks for that scan, which also finds islands far from the best fit.
    """
    require_converged(fit, "contour")
    x, y = (each.name if isinstance(each, Parameter) else each for each in (first, second))
    for name in (x, y):
        if name not in fit.free:
            raise ModelError(unknown("free parameter", name, fit.free))
    if x == y:
        raise ModelError(f"a contour needs two different parameters, not {x!r} twice")
    levels = sorted({confidence_level(level) for level in points(cl, "cl").tolist()})
    heights, surface = np.sqrt(-2 * np.log1p(-np.array(levels))), Surface(fit, (x, y))

    flags, doubts = list[str](), list[str]()
    if grid is None:
        traced = [trace(surface, height, whole_number(rays, "rays", 8)) for height in heights]
        curves: list[tuple[Array, ...]] = [(np.vstack([each.points, each.points[:1]]),) for each in traced]
        scanned = [index for index, each in enumerate(traced) if not each.simple]
        remarks = {
            "is not a simple loop around the best fit, so it was scanned on a grid": [not t.simple for t in traced],
            "is cut where a density or an expected count reaches zero": [each.walled for each in traced],
        }
        flags += [
            f"the {100 * level:.4g}% region {text}"
            for text, applies in remarks.items()
            for level in compress(levels, applies)
        ]
        if scanned:
            grid = _enclosing_grid(surface, np.vstack([traced[i].points for i in scanned]), heights[scanned[-1]])
    else:
        curves, scanned = [()] * len(levels), list(range(len(levels)))
        grid = _checked_grid(surface, grid, (x, y))
    if scanned:
        found, doubts = _scan(surface, grid, heights[scanned], [levels[index] for index in scanned])
        for index, lines in zip(scanned, found, strict=True):
            curves[index] = lines
    method = "profile likelihood" + " on a grid" * bool(scanned)
    for level, lines in zip(levels, curves, strict=True):
        for axis, name in enumerate((x, y)):
            flags += [
                f"the {100 * level:.4g}% region is cut by the bound {name} = {bound:g}, where its coverage is inexact"
                for bound in (surface.lower[axis], surface.upper[axis])
                if any((abs(line[:, axis] - bound) <= 1e-9 * np.ptp(line[:, axis])).any() for line in lines)
            ]
    if surface.failures:
        doubts.append(f"{surface.failures} conditional fits did not converge, so the regions may be too small")
    if fit.likelihood.score_variance(fit.task.start[0]) is not None:
        method += ", corrected for weights"
    named = {level: tuple(map(read_only, lines)) for level, lines in zip(levels, curves, strict=True)}
    return Contour((x, y), (fit.values[x], fit.values[y]), named, method, (*flags, *doubts, *fit.flags), tuple(doubts))


def _heights(surface: Surface, grid: Sequence[Array]) -> Array:
    """As (second parameter, first parameter)."""
    mesh = np.stack(np.meshgrid(*grid), axis=-1)
    return surface.height(mesh.reshape(-1, 2))[0].reshape(mesh.shape[:2])


def _enclosing_grid(surface: Surface, known: Array, height: float) -> Array:
    """A grid around `known` points, widened a few times on the sides that the region reaches."""
    box, growth = np.array([known.min(axis=0), known.max(axis=0)]), np.full((2, 2), 0.1)
    for _ in range(_MOST_WIDENINGS):
        box = np.clip(box + growth * [[-1], [1]] * (box[1] - box[0]), surface.lower, surface.upper)
        # The margin catches a thin arm that passes between the points of the coarse grid.
        near = _heights(surface, list(np.linspace(box[0], box[1], _COARSE_GRID).T)) < height + 0.3
        growth = 0.3 * (_sides_reached(near) & (box != [surface.lower, surface.upper]))
        if not growth.any():
            break
    # The spacing grows far from the best fit, so that a long arm does not cost the centre its detail.
    scale = 3 * height * np.linalg.norm(surface.axes, axis=1)
    low, high = np.arcsinh((box - surface.centre) / scale)
    grid = surface.centre + scale * np.sinh(np.linspace(low, high, _FINE_GRID))
    grid[[0, -1]] = box
    return np.asarray(grid.T)


def _sides_reached(inside: Array) -> Array:
    """As (lower or upper, parameter)."""
    return np.array([[inside[:, end].any(), inside[end].any()] for end in (0, -1)])


def _checked_grid(surface: Surface, grid: Any, names: tuple[str, str]) -> list[Array]:
    if not hasattr(grid, "__len__") or len(grid) != 2:
        raise ModelError("`grid` must be a pair of arrays, with the values of each parameter")
    axes = [np.unique(points(values, "grid value")) for values in grid]
    for name, values, low, high in zip(names, axes, surface.lower, surface.upper, strict=True):
        if len(values) < 3 or values[0] < low or values[-1] > high:
            raise ModelError(f"the grid needs at least three values of {name!r}, within its bounds ({low:g}, {high:g})")
    return axes


def _scan(
    surface: Surface, grid: Sequence[Array], heights: Array, levels: Sequence[float]
) -> tuple[list[tuple[Array, ...]], list[str]]:
    """The lines of each level on a grid, and what to say about them."""
    from contourpy import contour_generator

    found = np.minimum(_heights(surface, grid), 10 * heights[-1])
    generator = contour_generator(grid[0], grid[1], found, line_type="Separate")
    unbounded = np.array([[axis[end] for axis in grid] for end in (0, -1)]) != [surface.lower, surface.upper]
    curves, flags = [], []
    for height, level in zip(heights, levels, strict=True):
        lines = tuple(np.asarray(line) for line in generator.lines(height))
        curves.append(lines)
        miss = abs(surface.height(np.vstack(lines))[0] - height).max() if lines else 0
        remarks = {
            "is open: it goes on beyond the edge of the grid": (_sides_reached(found < height) & unbounded).any(),
            "holds no point of the grid": not (found < height).any(),
            f"has lines that are off by up to {miss:.2g} sigma; pass a finer `grid`": miss > _GRID_TOLERANCE,
        }
        flags += [f"the {100 * level:.4g}% region {text}" for text, applies in remarks.items() if applies]
    return curves, flags
