"""The template block: yields of samples x bins under HistFactory modifiers, with closed-form derivatives.

A cell's yield is (nominal + shifts) * per-bin factors * normalisation, and a sample's normalisation is its
scale expression times its NormSys factors. In the shapes below, B counts the rows of the batch, Z the
samples of a tile, C the tiles, T the bins of a tile, N = C T all bins, L the slots of per-bin factors and
P the shared parameters.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.core.expression import as_expression
from hepfit.core.typing import Array, Selector
from hepfit.engine.expansion import ScalarExpansion, Scope
from hepfit.engine.indexing import as_selector, diagonal
from hepfit.model.interpolation import EvenPart, Factors
from hepfit.model.layout import Layout
from hepfit.model.plan import ChannelPlan

# Keeps a per-bin factor of exactly zero divisible, and changes no other.
_NOT_QUITE_ZERO = 1e-60


@dataclass(frozen=True)
class FactorGroup:
    """The NormSys modifiers of one interpolation code."""

    selector: Selector
    factors: Factors


@dataclass(frozen=True)
class ShiftGroup:
    """The HistoSys modifiers of one code. `parts` is (Z, C, T, 2K): the odd parts, then the even ones."""

    selector: Selector
    even: EvenPart
    parts: Array


@dataclass(slots=True)
class Yields:
    """The template block at a batch of parameter values."""

    table: Array
    scale: Array  # (B, Z C)
    systematic: Any  # (B, Z C), the product of the NormSys factors
    norm: Array  # (B, Z C)
    factors: list[Array]  # for each group (K, B, orders, Z C)
    evens: list[Array]  # for each group (3, B, K)
    multipliers: Any  # (B, 1 + L, Z, C, T), the per-bin factors and their derivatives
    shapes: Array  # (B, 1 + L, Z, C, T), the same times (nominal + shifts)
    cells: Array  # the same times the normalisation
    sums: Array  # (B, 1 + L, N), the same summed over samples
    inverse_factors: Any  # (B, L, 1, C, T)
    log_slopes: Any = None  # for each group (B, Z C, K), d log(factor)
    scale_slopes: Any = None  # (B, Z C, Q), the normalisation's derivative through its scale


class TemplateBlock:
    """All template rows of a model's binned channels."""

    def __init__(self, plans: Sequence[ChannelPlan], layout: Layout, scope: Scope) -> None:
        self._layout = layout
        depth = max(1, *(len(plan.rows) for plan in plans))
        self.shape = (depth, layout.tiles, layout.tile_size)
        self._scales = ScalarExpansion([*layout.scales, as_expression(1.0)], scope)
        scale_numbers = np.full(self.shape[:2], len(layout.scales))
        nominal, members = np.zeros((depth, layout.bins)), np.zeros((layout.slots, depth, layout.bins))
        for tiles, rows in layout.tile_rows:
            scale_numbers[: len(rows), tiles] = np.array([layout.scale_number(row) for row in rows])[:, None]
        for plan in plans:
            bins = layout.bin_ranges[plan.channel.name]
            slots = [names[0] for names in layout.channel_slots[plan.channel.name]]
            for z, row in enumerate(plan.rows):
                nominal[z, bins] = row.nominal
                members[[slots.index(names[0]) for names in row.per_bin], z, bins] = 1
        self._scale_numbers = scale_numbers.ravel()
        self._scale_members = np.eye(len(layout.scales) + 1)[self._scale_numbers]
        self._nominal = nominal.reshape(1, *self.shape)
        self._members = members.reshape(layout.slots, *self.shape)
        self._others = 1 - self._members
        self.slots_overlap = bool((members.sum(axis=0) > 1).any())
        self._slot_sources = as_selector(layout.slot_sources)
        self.factor_groups = self._factor_groups()
        self.shift_groups = self._shift_groups(plans)
        reachable = sum(
            ((group.parts != 0).any(axis=(0, 3)).ravel() for group in self.shift_groups),
            (nominal != 0).any(axis=0),
        )
        self.always_empty = ~reachable.astype(bool)

    def yields(self, x: Array, order: int) -> Yields:
        """The yields, prepared for derivatives up to `order`."""
        rows, (depth, tiles, size), slots = len(x), self.shape, self._layout.slots
        table = self._scales.table(x, order)
        norm = scale = self._scales.values(table).take(self._scale_numbers, axis=1)
        factors, systematic = (
            [group.factors(x.T[group.selector], order + 1) for group in self.factor_groups],
            None,
        )
        for values in factors:
            product = np.multiply.reduce(values[:, :, 0])
            systematic = product if systematic is None else systematic * product
            norm = scale * systematic

        base, evens = self._nominal, []
        for group in self.shift_groups:
            alpha = x[:, group.selector]
            evens.append(group.even(alpha))
            amounts = np.concatenate([alpha, evens[-1][0]], axis=1)
            base = base + (amounts @ group.parts.reshape(-1, amounts.shape[1]).T).reshape(rows, *self.shape)

        shapes, multipliers, inverse = base[:, None], None, None
        if slots:
            gamma = x[:, self._slot_sources].reshape(rows, slots, 1, tiles, size) + _NOT_QUITE_ZERO
            multipliers = np.empty((rows, 1 + slots * (order > 0), *self.shape))
            each = gamma * self._members + self._others
            multipliers[:, 0] = each[:, 0] if slots == 1 else each.prod(axis=1)
            if order:
                inverse = 1 / gamma
                multipliers[:, 1:] = (
                    self._members * inverse * multipliers[:, :1] if self.slots_overlap else self._members
                )
            shapes = multipliers * shapes
        cells = shapes * norm.reshape(rows, 1, depth, tiles, 1)
        sums = np.add.reduce(cells, axis=2).reshape(rows, -1, tiles * size)
        return Yields(table, scale, systematic, norm, factors, evens, multipliers, shapes, cells, sums, inverse)

    def jacobian(self, y: Yields) -> Array:
        """The derivatives of `y.sums` by the shared parameters, as (B, 1 + L, N, P)."""
        rows, (depth, tiles, size), shared = len(y.norm), self.shape, self._layout.shared
        y.scale_slopes = self._scales.jacobian(y.table).take(self._scale_numbers, axis=2).mT
        if y.systematic is not None:
            y.scale_slopes = y.scale_slopes * y.systematic[:, :, None]
        slopes = np.zeros((rows, depth * tiles, shared))
        slopes[:, :, self._scales.selector] = y.scale_slopes
        y.log_slopes = [
            np.divide(values[:, :, 1].transpose(1, 2, 0), values[:, :, 0].transpose(1, 2, 0), order="C")
            for values in y.factors
        ]
        for factor_group, log_slope in zip(self.factor_groups, y.log_slopes, strict=True):
            slopes[:, :, factor_group.selector] += log_slope * y.norm[:, :, None]
        by_tile = slopes.reshape(rows, 1, depth, tiles, shared).transpose(0, 1, 3, 2, 4)
        jacobian = (y.shapes.transpose(0, 1, 3, 4, 2) @ by_tile).reshape(*y.sums.shape, shared)
        if self.shift_groups:
            norm = y.norm.reshape(rows, 1, depth, tiles, 1)
            weights = norm.repeat(size, axis=4) if y.multipliers is None else y.multipliers * norm
            by_bin = np.ascontiguousarray(weights.reshape(-1, depth, tiles * size).transpose(2, 0, 1))
            for group, even in zip(self.shift_groups, y.evens, strict=True):
                parts = group.parts.reshape(depth, tiles * size, -1).transpose(1, 0, 2)
                sums = (by_bin @ parts).reshape(tiles * size, rows, -1, 2, even.shape[2]).transpose(3, 1, 2, 0, 4)
                jacobian[..., group.selector] += sums[0] + sums[1] * even[1][:, None, None]
        return jacobian  # type: ignore[no-any-return]

    def contract(self, y: Yields, weights: Array) -> tuple[Array, list[Array]]:
        """Sums over each sample's bins with `weights`: of its shape, as (B, Z C), and its shifts, as (B, Z C, 2, K)."""
        rows, (depth, tiles, size) = len(weights), self.shape
        weights = weights.reshape(rows, 1, tiles, size)
        shapes = np.vecdot(y.shapes[:, 0], weights).reshape(rows, -1)
        if not self.shift_groups:
            return shapes, []
        by_sample = (weights if y.multipliers is None else weights * y.multipliers[:, 0]).transpose(1, 2, 0, 3)
        sums = (by_sample @ group.parts for group in self.shift_groups)
        return shapes, [s.reshape(depth * tiles, rows, 2, -1).transpose(1, 0, 2, 3) for s in sums]

    def add_second(self, hessian: Array, y: Yields, weights: Array) -> None:
        """Add the second derivatives of the yields by the shared parameters, summed over bins with `weights`."""
        if not (self._scales.curved or self.factor_groups or self.shift_groups):
            return
        shapes, shifts = self.contract(y, weights)
        if self._scales.curved:
            by_scale = (shapes if y.systematic is None else shapes * y.systematic) @ self._scale_members
            self._scales.add_second(hessian, y.table, by_scale)
        if not (self.factor_groups or self.shift_groups):
            return
        # The mixed terms are half + half.T: one factor's slope, times the weighted slope of what it multiplies.
        own, norm = diagonal(hessian), y.norm[:, :, None]
        through_factors, through_shifts = np.zeros((2, *y.norm.shape, hessian.shape[1]))
        for factor_group, values, log_slope in zip(self.factor_groups, y.factors, y.log_slopes, strict=True):
            through_factors[:, :, factor_group.selector] += log_slope * shapes[:, :, None]
            log_curvature = (values[:, :, 2] / values[:, :, 0]).transpose(1, 2, 0) - log_slope * log_slope
            own[:, factor_group.selector] += ((shapes * y.norm)[:, None] @ log_curvature)[:, 0]
        for group, even, sums in zip(self.shift_groups, y.evens, shifts, strict=True):
            through_shifts[:, :, group.selector] += sums[:, :, 0] + sums[:, :, 1] * even[1][:, None]
            own[:, group.selector] += (y.norm[:, None] @ sums[:, :, 1])[:, 0] * even[2]
        mixed = through_factors + through_shifts
        half = np.zeros(hessian.shape)
        half[:, self._scales.selector] = y.scale_slopes.mT @ mixed
        partner = (mixed + through_shifts) * (0.5 * norm)
        for factor_group, log_slope in zip(self.factor_groups, y.log_slopes, strict=True):
            half[:, factor_group.selector] += log_slope.mT @ partner
        hessian += half
        hessian += half.mT

    def slot_pairs(self, y: Yields) -> Array:
        """The second derivatives of the yields by pairs of per-bin factors, as (B, L, L, N)."""
        rows, slots = len(y.norm), self._layout.slots
        pairs = np.einsum("blzct,bmzct->blmct", y.cells[:, 1:], self._members * y.inverse_factors)
        return pairs.reshape(rows, slots, slots, -1) * (1 - np.eye(slots))[:, :, None]  # type: ignore[no-any-return]

    def _by_code(self, modifiers: Sequence[Any]) -> list[tuple[str, dict[str, int], Selector]]:
        """For each interpolation code: its parameters, numbered in the order of the vector, and their selector."""
        positions, groups = self._layout.positions, []
        for code in sorted({modifier.interpolation for modifier in modifiers}):
            names = sorted({m.name for m in modifiers if m.interpolation == code}, key=positions.__getitem__)
            groups.append(
                (
                    code,
                    {name: k for k, name in enumerate(names)},
                    as_selector(np.array([positions[n] for n in names])),
                )
            )
        return groups

    def _factor_groups(self) -> list[FactorGroup]:
        entries = [
            (z, tiles, m) for tiles, rows in self._layout.tile_rows for z, row in enumerate(rows) for m in row.factors
        ]
        groups = []
        for code, numbers, selector in self._by_code([modifier for _, _, modifier in entries]):
            up, down = np.ones((2, len(numbers), *self.shape[:2]))
            for z, tiles, modifier in entries:
                if modifier.interpolation == code:
                    up[numbers[modifier.name], z, tiles], down[numbers[modifier.name], z, tiles] = (
                        modifier.up,
                        modifier.down,
                    )
            groups.append(
                FactorGroup(selector, Factors(up.reshape(len(numbers), -1), down.reshape(len(numbers), -1), code))
            )
        return groups

    def _shift_groups(self, plans: Sequence[ChannelPlan]) -> list[ShiftGroup]:
        groups = []
        for code, numbers, selector in self._by_code([m for plan in plans for row in plan.rows for m in row.shifts]):
            parts = np.zeros((self.shape[0], self._layout.bins, 2, len(numbers)))
            for plan in plans:
                for z, row in enumerate(plan.rows):
                    if shifts := [modifier for modifier in row.shifts if modifier.interpolation == code]:
                        up, down = (
                            np.array([modifier.arrays for modifier in shifts]).transpose(1, 2, 0) - row.nominal[:, None]
                        )
                        block = parts[z, self._layout.bin_ranges[plan.channel.name]]
                        block[:, :, [numbers[modifier.name] for modifier in shifts]] = (
                            np.stack([up - down, up + down], axis=1) / 2
                        )
            groups.append(ShiftGroup(selector, EvenPart(code), parts.reshape(*self.shape, -1)))
        return groups
