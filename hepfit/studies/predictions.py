"""What a model predicts in each bin or along a curve, with the derivatives by its free parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from hepfit.core.data import Events
from hepfit.core.expression import Constant, Expression, as_expression, total
from hepfit.core.typing import Array
from hepfit.engine.expansion import PointwiseExpansion
from hepfit.model.channel import Channel
from hepfit.studies.components import components, fitted_share
from hepfit.studies.estimate import Estimate
from hepfit.studies.propagation import best_point, scope_of


@dataclass(frozen=True)
class Contribution:
    """One sample's events in each bin of a channel, fitted or not, and their derivatives as (bins, free).

    An unbinned channel counts as one bin, followed by another for all that lies outside its fitted region.
    """

    label: str
    events: Array
    slopes: Array


class Predictions:
    """The contributions to each channel. Without `derivatives`, their slopes have no columns."""

    def __init__(self, estimate: Estimate, *, derivatives: bool = True) -> None:
        self._estimate = estimate if derivatives else replace(estimate, free=())
        likelihood = estimate.likelihood
        structure, self._layout = likelihood.structure, likelihood.structure.layout
        self._plans = {plan.channel.name: plan for plan in structure.plans}
        self._free = [likelihood.positions[name] for name in self._estimate.free]
        if structure.binned is None:
            return
        x, templates = likelihood.start.copy(), structure.binned.templates
        x[structure.order] = [estimate.values[name] for name in structure.names]
        depth, tiles, _ = templates.shape
        with np.errstate(all="ignore"):
            yields = templates.yields(x[None], 1)
            self._cells = yields.cells[0].reshape(-1, depth, self._layout.bins)
            # The block differentiates the sum of its samples, so all but one are emptied in turn.
            self._by_shared = [
                templates.jacobian(
                    replace(yields, shapes=yields.shapes * own[:, None, None], norm=yields.norm * own.repeat(tiles))
                )[0, 0].copy()
                for own in (np.eye(depth) if self._free else ())
            ]

    def of(self, channel: str) -> Iterator[Contribution]:
        """Each sample or component of a channel, labelled as in `Model.yields`."""
        estimate, plan = self._estimate, self._plans[channel]
        for depth, row in enumerate(plan.rows):
            bins = self._layout.bin_ranges[channel]
            yield Contribution(row.label, self._cells[0, depth, bins], self._row_slopes(depth, bins))
        size = len(fitted_bins(estimate, channel))
        for part in plan.components:
            if plan.bins:
                share = part.shape.marginal(plan.box)
            else:
                inside, first = fitted_share(plan.channel, part.shape), Constant(np.eye(size)[0])
                share = first * inside + (1 - first) * (1 - inside)
            events = part.weight * scale_to_data(estimate, plan.channel) * share
            values = np.broadcast_to(events.evaluate(estimate.values), size)
            yield Contribution(part.label, values, curve_slopes(estimate, events, {}, size))

    def _row_slopes(self, depth: int, bins: slice) -> Array:
        layout = self._layout
        slopes = np.zeros((bins.stop - bins.start, len(layout.names)))
        if self._free:
            slopes[:, : layout.shared] = self._by_shared[depth][bins]
            for slot, sources in enumerate(layout.slot_sources.reshape(layout.slots, layout.bins)):
                slopes[np.arange(len(slopes)), sources[bins]] += self._cells[1 + slot, depth, bins]
        return slopes[:, self._free]


def fitted_bins(estimate: Estimate, channel: str) -> Array:
    """Which bins of a channel's contributions enter the fit."""
    region, entry = estimate.model.channels[channel].region, estimate.data[channel]
    if isinstance(entry, Events):
        return np.array([True] if region is None else [True, False])
    return np.ones(len(entry), bool) if region is None else region.bin_mask(entry.edges).ravel()


def scale_to_data(estimate: Estimate, channel: Channel) -> Expression:
    """What turns the weights of a channel's components into events. Without a yield, the data seen set it."""
    if channel.extended:
        return as_expression(1.0)
    seen = as_expression(estimate.data[channel.name].total)
    return seen / total(part.weight * fitted_share(channel, part.shape) for part in components(channel))


def curve_slopes(estimate: Estimate, curve: Expression, points: Mapping[str, Array], size: int) -> Array:
    """The derivatives of an expression with `size` values, at the observables' `points`, as (size, free)."""
    scope, slopes = scope_of(estimate, [curve]), np.zeros((size, len(estimate.free)))
    if not scope.positions:
        return slopes
    expansion, own = PointwiseExpansion(curve, scope, list(points)), [estimate.free.index(n) for n in scope.positions]
    with np.errstate(all="ignore"):
        coefficients = expansion.coefficients(best_point(estimate, scope), 1)
        basis = expansion.points(coefficients, expansion.fixed_columns(list(points.values())), (1, size))[1:, 0]
        slopes[:, np.array(own)[expansion.selector]] = (expansion.first(coefficients)[0] @ basis).T
    return slopes
