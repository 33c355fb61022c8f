"""Starting points from which a fit may reach a lower minimum than the one in hand.

The usual cause is a one-sided systematic. The Poisson term is convex in the expected counts, so it lies above
its tangent at a minimum. Moving one systematic can therefore pay only if the tangent plus the constraint falls,
which is cheap to test for all systematics on a grid. Only those that pass are refitted.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from hepfit.core.typing import Array
from hepfit.engine.indexing import some
from hepfit.model.auxiliary import AuxiliaryTerm
from hepfit.model.binned import BinnedTerm, Prediction
from hepfit.model.counts import BinErrors

_GRID = np.array([-4.0, -2.5, -1.7, -1.1, -0.65, -0.3, -0.1, 0.1, 0.3, 0.65, 1.1, 1.7, 2.5, 4.0])
SCAN_POINTS = 65
_WORTH_A_FIT = 3.0
_NEAR_FOLD = 0.05
_COUPLING_FACTORS = np.array([-10.0, -1.0, 1.0, 10.0])
_BESIDE_CORNER = np.array([-1e-4, -2e-4, 1e-4, 2e-4])


class SecondMinima:
    """Finds starting points from which a fit may reach a lower minimum."""

    def __init__(self, binned: BinnedTerm, auxiliary: AuxiliaryTerm, kinks: Array) -> None:
        self._binned, templates = binned, binned.templates
        everything = np.arange(binned.layout.shared)
        selectors = [group.selector for group in templates.factor_groups] + [
            group.selector for group in templates.shift_groups
        ]
        self._first = min((int(everything[selector].min()) for selector in selectors), default=len(everything))
        self._systematics = slice(self._first, len(everything))
        self._precision, self._column = (
            auxiliary.precision[self._systematics],
            auxiliary.column[self._systematics],
        )
        self._kinks = kinks[kinks >= self._first] - self._first
        self._grid = np.concatenate([_GRID, _BESIDE_CORNER]) if len(self._kinks) else _GRID
        self._factors = np.ones((len(everything), len(self._grid), templates.shape[0] * templates.shape[1]))
        for group in templates.factor_groups:
            alpha = np.tile(self._grid, (len(everything[group.selector]), 1))
            self._factors[group.selector] *= group.factors(alpha, 1)[:, :, 0]
        self._evens = [group.even(self._grid)[0] for group in templates.shift_groups]

    def starts(
        self, x: Array, counts: Array, errors: BinErrors | None, measured: Array, free: Array, workings: Any
    ) -> tuple[Array, Array]:
        """The rows of the minima `x` that are worth another fit, and the point to start each from."""
        if not len(self._precision):
            return np.zeros(0, dtype=int), x[:0]
        if workings is None:
            prediction = self._binned.predict(x, counts)
            workings = x, prediction, self._binned.law.terms(prediction.expected, counts, errors, None, 0.0).slope
        evaluated, prediction, slope = workings
        change, alpha = self._tangent_change(evaluated, prediction, slope, measured), x[:, self._systematics, None]
        if len(self._kinks):
            # Across a corner, a second minimum can be too close and too shallow for the grid: look at the slope.
            change, beside = change[:, :, : len(_GRID)], change[:, self._kinks, len(_GRID) :]
            slopes = (beside[:, :, 1::2] - beside[:, :, ::2]) / abs(_BESIDE_CORNER[0])
            across = alpha[:, self._kinks] * _BESIDE_CORNER[::2] < -1e-10
            innermost = (slice(None), self._kinks, slice(len(_GRID) // 2 - 1, len(_GRID) // 2 + 1))
            change[innermost] = np.where(
                across & (slopes < _NEAR_FOLD) & (abs(alpha[:, self._kinks]) < 0.5), -1, change[innermost]
            )
        if not some(change < 0):
            return np.zeros(0, dtype=int), x[:0]
        elsewhere = (alpha * _GRID <= _NEAR_FOLD * abs(_GRID)) | (abs(_GRID - alpha) > 1)
        promising = (change < 0) & elsewhere & free[:, self._systematics, None]
        # On each side of zero, the promising point that most nearly mirrors the minimum in hand.
        distance = np.where(promising, abs(abs(_GRID) - abs(alpha)), np.inf).reshape(*alpha.shape[:2], 2, -1)
        rows, parameters, sides = np.nonzero(np.isfinite(distance).any(axis=3))
        starts = x[rows]
        chosen = _GRID.reshape(2, -1)[sides, distance[rows, parameters, sides].argmin(axis=1)]
        starts[np.arange(len(rows)), self._first + parameters] = chosen
        return rows, starts

    def _tangent_change(self, x: Array, prediction: Prediction, slope: Array, measured: Array) -> Array:
        """The change of the tangent plus the constraint, as (rows, systematics, grid)."""
        templates, rows = self._binned.templates, len(x)
        y = prediction.yields
        shapes, shifts = templates.contract(y, slope)
        terms = np.zeros((len(self._factors), rows, 1 + 2 * len(shifts), shapes.shape[1]))
        terms[:, :, 0] = shapes * y.norm
        for index, (group, sums) in enumerate(zip(templates.shift_groups, shifts, strict=True)):
            terms[group.selector, :, 1 + 2 * index : 3 + 2 * index] = sums.transpose(3, 0, 2, 1) * y.norm[:, None]
        for factor_group, values in zip(templates.factor_groups, y.factors, strict=True):
            terms[factor_group.selector] /= values[:, :, :1]
        moved = (terms.reshape(len(terms), -1, shapes.shape[1]) @ self._factors.mT).reshape(
            len(terms), rows, -1, len(self._grid)
        )
        change = moved[:, :, 0] - np.vecdot(shapes, y.norm)[:, None]
        for index, (group, even) in enumerate(zip(templates.shift_groups, y.evens, strict=True)):
            odd_sums, even_sums = (
                moved[group.selector, :, 1 + 2 * index],
                moved[group.selector, :, 2 + 2 * index],
            )
            change[group.selector] += odd_sums * (self._grid - x.T[group.selector, :, None]) + even_sums * (
                self._evens[index] - even[0].T[:, :, None]
            )
        alpha, centre = x[:, self._systematics, None], measured[:, self._column, None]
        return change[self._systematics].transpose(1, 0, 2) + 0.5 * self._precision[:, None] * (
            (self._grid - centre) ** 2 - (alpha - centre) ** 2
        )


def other_valleys(x: Array, free: Array, position: int, declared: float) -> tuple[Array, Array]:
    """Starts for a free parameter in which yields interfere, so that quite another value may give the same ones."""
    rows = np.flatnonzero(free[:, position])
    starts = x[rows].repeat(len(_COUPLING_FACTORS), axis=0)
    size = np.maximum(abs(x[rows, position]), abs(declared) or 1.0)
    starts[:, position] = np.outer(size, _COUPLING_FACTORS).ravel()
    return rows.repeat(len(_COUPLING_FACTORS)), starts


def other_dips(
    value: Callable[[Array, Array], Array], x: Array, datasets: Array, free: Array, position: int, grid: Array
) -> tuple[Array, Array]:
    """Starts at the other dips of a scan of one parameter, where they come close to the minimum in hand."""
    rows = np.flatnonzero(free[:, position])
    if not len(rows):
        return rows, x[:0]
    scans = np.empty((len(grid), len(rows)))
    for index, point in enumerate(grid):
        moved = x[rows]
        moved[:, position] = point
        scans[index] = value(moved, datasets[rows])
    padded = np.pad(np.nan_to_num(scans, nan=np.inf), ((1, 1), (0, 0)), constant_values=np.inf)
    dips = (scans < padded[:-2]) & (scans <= padded[2:]) & (scans < value(x[rows], datasets[rows]) + _WORTH_A_FIT)
    points, owners = np.nonzero(dips & (abs(grid[:, None] - x[rows, position]) > grid[1] - grid[0]))
    starts = x[rows[owners]]
    starts[:, position] = grid[points]
    return rows[owners], starts
