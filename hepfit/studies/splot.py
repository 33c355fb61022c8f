"""sWeights (Pivk and Le Diberder), which unfold one species' distribution in a variable that was not fitted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepfit.core.data import Events
from hepfit.core.errors import DataError, FitError, quoted, unknown
from hepfit.core.frozen import FrozenMap, read_only
from hepfit.core.result import Result
from hepfit.core.table import Table, number, with_error
from hepfit.core.typing import Array
from hepfit.model.channel import Channel
from hepfit.model.fit import FitResult
from hepfit.model.inputs import by_channel, given_events
from hepfit.studies.components import chosen_channel, fitted_share, require_converged, species

# In standard deviations, how far the yields may lie from those that the events alone would give.
_STATIONARY = 0.01


@dataclass(frozen=True, repr=False, eq=False)
class SWeights(Result):
    """The weight of each event for each species; `result["Signal"]` is one array.

    Attributes
    ----------
    weights
        By species, in the order of the events. They include the events' own weights, if any.
    inside
        Which events were fitted. The others have the weight zero.
    yields, covariance
        The events of each species in the fitted region, and their covariance with the shapes held fixed.
    """

    weights: Mapping[str, Array]
    inside: Array
    yields: Mapping[str, float]
    covariance: Array
    _variances: Mapping[str, Array] = field(repr=False)

    def __getitem__(self, label: str) -> Array:
        if label not in self.weights:
            raise DataError(unknown("species", label, self.weights))
        return self.weights[label]

    def events(self, label: str, columns: Any) -> Events:
        """Control variables, weighted for one species. Events that were not fitted are dropped.

        `columns` is an array, a dictionary of arrays or a data frame, with a row for each event.
        """
        weights, given = self[label], Events(columns.columns if isinstance(columns, Events) else columns)
        if len(given) != len(weights):
            raise DataError(f"there are weights for {len(weights)} events, but values for {len(given)}")
        return Events(given.columns, weights=weights, variances=self._variances[label]).select(self.inside)

    def table(self) -> Table:
        rows = [
            (label, *with_error(events, variance**0.5), number(events**2 / variance))
            for (label, events), variance in zip(self.yields.items(), self.covariance.diagonal(), strict=True)
        ]
        header = ("species", "sum of weights", "error", "effective events")
        return Table(f"sWeights of {self.inside.sum()} events", header, rows)


def sweights(fit: FitResult, data: Any = None, *, channel: str | None = None) -> SWeights:
    """The weights w_k(x) = sum_j V_kj f_j(x) / D(x) of an unbinned fit of D = sum_j N_j f_j.

    The shapes f are held at the fit, and V is the inverse of the sum of f_j f_k / D^2 over the events. Each
    species' weights sum to its yield, and each event's to one. They hold for variables that are independent of
    the fitted ones within each species.

    If the fit left events out, pass its `data` again, so that the weights line up with them.
    """
    require_converged(fit, "sweights")
    chosen = chosen_channel(fit, channel)
    terms, events = species(chosen), fit.data[chosen.name]
    if not isinstance(events, Events) or not len(events):
        raise DataError(f"sWeights need unbinned events, and channel {chosen.name!r} has none")
    if data is None and (chosen.name in fit.excluded or chosen.region is not None):
        raise DataError("the fit left out events; call sweights(fit, data) so that the weights line up with yours")
    inside = np.ones(len(events), dtype=bool) if data is None else _fitted(chosen, events, data)

    labels, point = [term.label for term in terms], {**fit.values, **events.columns}
    shares = np.array([fitted_share(chosen, term.shape).evaluate(fit.values) for term in terms])
    yields = shares * [term.events.evaluate(fit.values) for term in terms]
    densities = np.array([np.broadcast_to(term.shape.density.evaluate(point), len(events)) for term in terms])
    own = np.ones(len(events)) if events.weights is None else events.weights
    with np.errstate(all="ignore"):
        densities /= shares[:, None]
        ratios = np.where(own == 0, 0, densities / (yields @ densities))
        information = (ratios * own) @ ratios.T
        scaled = information / np.sqrt(np.outer(information.diagonal(), information.diagonal()))
    if not np.isfinite(scaled).all() or np.linalg.eigvalsh(scaled)[0] < 1e-10:
        raise FitError(f"the fitted events cannot tell the species {quoted(labels)} apart, so there are no sWeights")
    matrix = np.linalg.inv(information)
    weights = matrix @ ratios
    variances = own if events.variances is None else events.variances
    covariance = (weights * variances) @ weights.T
    if (abs(matrix @ (ratios @ own - 1)) > _STATIONARY * np.sqrt(covariance.diagonal())).any():
        raise FitError(
            f"sWeights need the yields of {quoted(labels)} to be set by this channel's events alone; "
            "one is fixed, constrained, shared or at a bound, so free it and fit again"
        )

    def aligned(rows: Array) -> Mapping[str, Array]:
        full = np.zeros((len(rows), len(inside)))
        full[:, inside] = rows
        return FrozenMap(dict(zip(labels, read_only(full), strict=True)))

    inside.flags.writeable = False
    totals = FrozenMap(dict(zip(labels, yields.tolist(), strict=True)))
    return SWeights(aligned(weights * own), inside, totals, read_only(covariance), aligned(weights**2 * variances))


def _fitted(channel: Channel, events: Events, data: Any) -> Array:
    """Which of the user's events are the fitted `events`."""
    given = given_events(channel, by_channel([channel], data)[channel.name])
    columns = [given[o.name] for o in channel.observables]
    inside = np.all([(given[o.name] >= o.low) & (given[o.name] <= o.high) for o in channel.observables], axis=0)
    if channel.region is not None:
        inside &= channel.region.contains(columns)
    if not all(np.array_equal(given[name][inside], column) for name, column in events.columns.items()):
        raise DataError("`data` are not the events that were fitted, in the same order")
    return np.asarray(inside)
