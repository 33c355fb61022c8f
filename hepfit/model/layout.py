"""Where each bin and each parameter sits in the arrays of a likelihood."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from hepfit.core.expression import Expression, Variable, variables_in
from hepfit.engine.graph import Graph
from hepfit.model.declarations import Declarations
from hepfit.model.plan import ChannelPlan, TemplateRow

# What a tile costs beyond its bins, in bins: its samples' normalisations are computed anew.
_TILE_OVERHEAD = 4


class Layout:
    """The bins of all binned channels on one axis, and the parameters in one vector.

    The bin axis is cut into `tiles` of `tile_size` bins whose samples have the same normalisations, so that
    the template block is a stack of equal matrix products. Channels that are normalised alike share tiles,
    and the last tile of each such group is padded.

    The vector holds the `shared` parameters, then `slots` rows of per-bin factors with one entry for each
    bin. An entry is a parameter that touches only that bin, a copy of a shared one (`slot_sources` says
    which), or unused. `names` is "" for the last two.
    """

    def __init__(self, plans: Sequence[ChannelPlan], declared: Declarations) -> None:
        binned = [plan for plan in plans if plan.bins]
        self._collect_scales(binned, declared)
        self._place_bins(binned)
        self._place_parameters(plans, declared)

    def scale_number(self, row: TemplateRow) -> int:
        """The place of a row's scale in `scales`, the distinct ones."""
        return self._scale_numbers[id(row)]

    def _collect_scales(self, binned: Sequence[ChannelPlan], declared: Declarations) -> None:
        rows = [row for plan in binned for row in plan.rows]
        graph = Graph(list({variable.name for variable in variables_in([row.scale for row in rows])}))
        distinct: dict[int, tuple[int, Expression]] = {}
        self._scale_numbers = {
            id(r): distinct.setdefault(graph.add(r.scale).index, (len(distinct), r.scale))[0] for r in rows
        }
        self.scales = [scale for _, scale in distinct.values()]

    def _place_bins(self, binned: Sequence[ChannelPlan]) -> None:
        alike: dict[Any, list[ChannelPlan]] = {}
        for plan in binned:
            key = tuple(
                (self.scale_number(row), *((m.name, m.up, m.down, m.interpolation) for m in row.factors))
                for row in plan.rows
            )
            alike.setdefault(key, []).append(plan)
        sizes = np.array([sum(plan.bins or 0 for plan in group) for group in alike.values()], dtype=int)
        candidates = np.unique([1, *(-(-sizes[:, None] // np.arange(1, 5))).ravel()])
        costs = (-(-sizes // candidates[:, None])).sum(axis=1) * (candidates + _TILE_OVERHEAD)
        self.tile_size = int(candidates[np.argmin(costs)])

        self.bin_ranges: dict[str, slice] = {}
        self.tile_rows: list[tuple[slice, Sequence[TemplateRow]]] = []
        self.tiles = 0
        for group, size in zip(alike.values(), sizes.tolist(), strict=True):
            first = self.tiles * self.tile_size
            for plan in group:
                self.bin_ranges[plan.channel.name] = slice(first, first + (plan.bins or 0))
                first += plan.bins or 0
            count = -(-size // self.tile_size)
            self.tile_rows.append((slice(self.tiles, self.tiles + count), group[0].rows))
            self.tiles += count
        self.bins = self.tiles * self.tile_size
        self.padding = np.ones(self.bins, dtype=bool)
        for bins in self.bin_ranges.values():
            self.padding[bins] = False

    def _place_parameters(self, plans: Sequence[ChannelPlan], declared: Declarations) -> None:
        rows = [row for plan in plans for row in plan.rows]
        self.channel_slots = {
            p.channel.name: list({names[0]: names for row in p.rows for names in row.per_bin}.values()) for p in plans
        }
        self.slots = max(map(len, self.channel_slots.values()))
        factors = dict.fromkeys(modifier.name for row in rows for modifier in row.factors)
        shifts = dict.fromkeys(modifier.name for row in rows for modifier in row.shifts)
        formulae = [e for plan in plans for c in plan.components for e in (c.weight, c.shape.density)]
        targets = [
            c.mean
            for key, c in declared.constraints.items()
            if not (isinstance(c.mean, Variable) and c.mean.name == key)
        ]
        in_formulae = {variable.name for variable in variables_in([*self.scales, *formulae, *targets])}
        uses = Counter(name for slots in self.channel_slots.values() for names in slots for name in names)
        local = {name for name, count in uses.items() if count == 1} - in_formulae - factors.keys() - shifts.keys()

        # This order makes the parameters of either kind of systematic consecutive.
        systematics = [
            *(name for name in factors if name not in shifts),
            *(name for name in factors if name in shifts),
            *shifts,
        ]
        others = [
            name for name in declared.parameters if name not in local and name not in factors and name not in shifts
        ]
        shared = list(dict.fromkeys([*sorted(others, key=lambda name: name in declared.constraints), *systematics]))
        self.shared = len(shared)
        self.names = shared + [""] * (self.slots * self.bins)
        self.positions = {name: position for position, name in enumerate(shared)}
        self.slot_sources = np.arange(self.shared, len(self.names))
        for channel, slots in self.channel_slots.items():
            for slot, names in enumerate(slots):
                for entry, name in enumerate(names, start=slot * self.bins + self.bin_ranges[channel].start):
                    if name in local:
                        self.names[self.shared + entry], self.positions[name] = name, self.shared + entry
                    self.slot_sources[entry] = self.positions[name]
