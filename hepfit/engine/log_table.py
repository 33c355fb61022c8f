"""The logarithm of a positive function as a piecewise polynomial, which keeps its tails positive and accurate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.polynomial import legendre, polynomial
from scipy.sparse import csr_array

from hepfit.core.typing import Array

# The operands that a derivative is taken by, in ascending order.
Order = tuple[int, ...]
Reader = Callable[[tuple[Order, ...], int], Array]

_NODES, _CELLS, _TERMS = 16, 16, 6
_TOLERANCE = 2e-9
_NEGLIGIBLE = 1e-13
_FLOOR = 1e-280
_DEEPEST, _MOST_PANELS, _DEEPEST_DIRECT = 44, 2000, 10

# The function is sampled on wide panels of high degree, and read from narrow cells of low degree.
_GAUSS = legendre.leggauss(_NODES)[0]
_TO_LEGENDRE = np.linalg.inv(legendre.legvander(_GAUSS, _NODES - 1))
_IN_CELL = (1 - np.cos(np.pi * np.arange(_TERMS) / (_TERMS - 1))) / 2
_TO_CELLS = (
    np.linalg.inv(polynomial.polyvander(_IN_CELL, _TERMS - 1))
    @ legendre.legvander(2 * (np.arange(_CELLS)[:, None] + _IN_CELL) / _CELLS - 1, _NODES - 1)
    @ _TO_LEGENDRE
).reshape(-1, _NODES)
_SLOPE = np.diag(np.arange(1.0, _TERMS), -1)
_RULE_NODES, _RULE_WEIGHTS = (np.array(legendre.leggauss(8)) + np.array([[1], [0]])) / 2


class UnresolvedError(Exception):
    """A function cannot be tabulated; the message says why."""


class Sampler(Protocol):
    """A function at fixed values of its operands."""

    landmarks: Array
    """Where it may have a peak or an edge of any width."""

    def __call__(self, x: Array, orders: Sequence[Order]) -> Array:
        """Its derivatives, with shape (orders, points)."""


class LogTable:
    """Halves panels of [low, high] until the logarithm of `sampler` is a polynomial on each."""

    def __init__(self, sampler: Sampler, low: float, high: float) -> None:
        self._sampler, self._low, self._high = sampler, low, high
        marks = sampler.landmarks[(sampler.landmarks > low) & (sampler.landmarks < high)]
        left, width = low + (high - low) * np.arange(8) / 8, np.full(8, (high - low) / 8)
        finished, peak, known = [], 0.0, np.append(marks, [low, high])
        for depth in range(_DEEPEST):
            nodes = left[:, None] + width[:, None] * (_GAUSS + 1) / 2
            points = np.append(nodes, known) if depth == 0 else nodes.ravel()
            values = sampler(points, [()])[0]
            peak = max(peak, np.nanmax(values, initial=0))
            _require(np.isfinite(values), "is undefined, or too sharp to integrate,", points)
            _require(values >= -_NEGLIGIBLE * peak, "is negative", points)
            logs = np.log(np.maximum(values, _FLOOR))
            if depth == 0:
                known_logs = logs[nodes.size :]
            logs = logs[: nodes.size].reshape(nodes.shape)
            series, top = logs @ _TO_LEGENDRE.T, logs.max(axis=1)
            error = abs(series[:, -2:]).max(axis=1)
            # A peak between the nodes shows at its landmark.
            panel, mark = np.nonzero((known >= left[:, None]) & (known <= (left + width)[:, None]))
            place = np.clip(2 * (known[mark] - left[panel]) / width[panel] - 1, -1, 1)
            expected = np.vecdot(legendre.legvander(place, _NODES - 1), series[panel])
            np.maximum.at(error, panel, abs(expected - known_logs[mark]) / 10)
            np.maximum.at(top, panel, known_logs[mark])
            # Where the function ends, its logarithm is no polynomial; there it is flat once it does not matter.
            share = np.exp(top) / peak
            vanishing = (share < 1e-200) | ((logs.min(axis=1) < np.log(2 * _FLOOR)) & (share < 1e-100))
            vanishing |= (depth > 2 * _DEEPEST_DIRECT) & (share * width < _NEGLIGIBLE * (high - low))
            noise = 4 * np.ptp(logs, axis=1) * np.spacing(abs(left) + width) / width
            resolved = error < _TOLERANCE + noise
            logs[vanishing & ~resolved] = logs[vanishing & ~resolved].mean(axis=1, keepdims=True)
            done = resolved | vanishing
            finished.append((left[done], width[done], nodes[done], logs[done], ~resolved[done]))
            if done.all():
                break
            if len(done) > _MOST_PANELS or depth == _DEEPEST - 1:
                _require(done, "is too sharp to tabulate", left)
            left, width = np.append(left[~done], (left + width / 2)[~done]), np.tile(width[~done] / 2, 2)
        if not peak > _FLOOR / _NEGLIGIBLE:
            raise UnresolvedError("is zero on the whole range")
        left, width, nodes, logs, flat = map(np.concatenate, zip(*finished, strict=True))
        order = np.argsort(left)
        self._nodes, self._flat, self._depth = nodes[order], flat[order], depth
        self._widths = np.repeat(width[order] / _CELLS, _CELLS)
        self._lefts = (left[order, None] + width[order, None] * np.arange(_CELLS) / _CELLS).ravel()
        self._logs: dict[Order, Array] = {(): logs[order]}
        self._coefficients: dict[tuple[tuple[Order, ...], int], Array] = {}

    def at(self, x: Array) -> Reader:
        """Reads derivatives of the logarithm at `x`. They share one sparse matrix of powers."""
        cell = self._cell(x)
        powers = np.ones((_TERMS, len(x)))
        powers[1] = (x - self._lefts.take(cell)) / self._widths.take(cell)
        powers[1, abs(powers[1] - 0.5) > 0.51] = np.nan
        for k in range(2, _TERMS):
            np.multiply(powers[k - 1], powers[1], out=powers[k])
        columns = self._columns.take(cell, axis=0).ravel()
        starts = np.arange(0, columns.size + 1, _TERMS, dtype=np.int32)
        matrix = csr_array((powers.T.ravel(), columns, starts), shape=(len(x), self._columns.size))
        return lambda orders, slopes: (matrix @ self._polynomials(orders, slopes)).T

    def between(self, low: Array, high: Array) -> Reader:
        """Reads derivatives of the integrals over intervals. Each is a sum of its own pieces, so tails are kept."""
        cuts = np.unique(np.concatenate([self._lefts, low, high]))
        width = np.diff(cuts)[:, None]
        read = self.at((cuts[:-1, None] + width * _RULE_NODES).ravel())
        weights = np.exp(read(((),), 0)[0]) * (width * _RULE_WEIGHTS).ravel()
        ends = np.searchsorted(cuts, np.column_stack([low, high]).ravel())

        def areas(orders: tuple[Order, ...], slopes: int) -> Array:
            needed = tuple(dict.fromkeys(part for order in orders for part in (order, *zip(order))))
            logs = dict(zip(needed, read(needed, 0), strict=True)) | {(): np.ones(len(weights))}
            relative = np.array([logs[o] + (logs[o[:1]] * logs[o[1:]] if len(o) == 2 else 0) for o in orders])
            pieces = np.zeros((len(orders), len(cuts)))
            pieces[:, :-1] = (relative * weights).reshape(len(orders), -1, len(_RULE_NODES)).sum(axis=2)
            return np.add.reduceat(pieces, ends, axis=1)[:, ::2] * (high > low)  # type: ignore[no-any-return]

        return areas

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        """Random points, by rejection under a ceiling that no cell's polynomial can exceed."""
        terms = self._polynomials(((),), 0).reshape(-1, _TERMS)
        ceiling = terms[:, 0] + np.maximum(terms[:, 1:], 0).sum(axis=1)
        cumulative = np.cumsum(np.exp(ceiling) * self._widths)
        drawn = np.empty(0)
        while len(drawn) < size:
            choice, place, height = rng.random((3, int(1.1 * (size - len(drawn))) + 16))
            cell = np.searchsorted(cumulative, cumulative[-1] * choice)
            accepted = height < np.exp(polynomial.polyval(place, terms[cell].T, tensor=False) - ceiling[cell])
            drawn = np.append(drawn, (self._lefts[cell] + self._widths[cell] * place)[accepted])
        return np.minimum(drawn[:size], self._high)

    @cached_property
    def _columns(self) -> Array:
        return np.arange(len(self._lefts) * _TERMS, dtype=np.int32).reshape(-1, _TERMS)

    @cached_property
    def _directory(self) -> Array:
        """The cell of each slot of an even grid as fine as the narrowest cell."""
        return np.repeat(np.arange(len(self._lefts)), np.rint(self._widths / self._widths.min()).astype(int))

    def _cell(self, x: Array) -> Any:
        if self._depth > _DEEPEST_DIRECT or len(x) < 2**self._depth * _CELLS:
            return np.searchsorted(self._lefts[1:], x, side="right")
        slots = (x - self._low) * (len(self._directory) / (self._high - self._low))
        return self._directory.take(slots.astype(np.intp), mode="clip")

    def _polynomials(self, orders: tuple[Order, ...], slopes: int) -> Array:
        """Shape (cells * terms, orders)."""
        if (orders, slopes) not in self._coefficients:
            self._differentiate(orders)
            terms = (np.array([self._logs[order] for order in orders]) @ _TO_CELLS.T).reshape(len(orders), -1, _TERMS)
            for _ in range(slopes):
                terms = terms @ _SLOPE / self._widths[:, None]
            self._coefficients[orders, slopes] = np.ascontiguousarray(terms.reshape(len(orders), -1).T)
        return self._coefficients[orders, slopes]

    def _differentiate(self, orders: Sequence[Order]) -> None:
        logs = self._logs
        missing = sorted({part for order in orders for part in (order, *zip(order))} - logs.keys())
        if missing:
            with np.errstate(all="ignore"):
                values = self._sampler(self._nodes.ravel(), missing).reshape(-1, *self._nodes.shape)
                logs.update(zip(missing, np.where(self._flat[:, None], 0, values / np.exp(logs[()])), strict=True))
            logs.update({o: logs[o] - logs[o[:1]] * logs[o[1:]] for o in missing if len(o) == 2})


def _require(fine: Array, fault: str, points: Array) -> None:
    if not fine.all():
        raise UnresolvedError(f"{fault} between {points[~fine].min():.6g} and {points[~fine].max():.6g}")
