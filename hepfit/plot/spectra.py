"""The numbers that a plot of data and model shows, before anything is drawn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from hepfit.core.data import Events, Histogram
from hepfit.core.errors import DataError, ModelError, located, unknown
from hepfit.core.expression import Constant, as_expression, total, where
from hepfit.core.typing import Array
from hepfit.core.variables import Observable, binning
from hepfit.model.channel import Channel
from hepfit.model.fit import FitResult
from hepfit.pdfs.interface import PDF, Box
from hepfit.pdfs.template import Template
from hepfit.studies.components import components, fitted_boxes
from hepfit.studies.estimate import Estimate
from hepfit.studies.predictions import Predictions, curve_slopes, fitted_bins, scale_to_data


@dataclass(frozen=True)
class Spectrum:
    """Data and prediction along one axis.

    `expected` holds each component's events in each bin. Smooth shapes also have `curves`: their events for
    each unit of x, at the points `grid`. `categories` names the bins, if they are whole channels.
    `variances` are NaN where the counts are not weighted. An `indexed` axis only numbers the bins.
    `blinded` bins were not fitted. `errors` are those of the total: along its curve if it has one, else by bin.
    """

    title: str
    edges: Array
    counts: Array
    variances: Array
    expected: Mapping[str, Array]
    blinded: Array
    errors: Array | None
    observable: Observable | None = None
    indexed: bool = False
    categories: tuple[str, ...] = ()
    grid: Array = field(default_factory=lambda: np.empty(0))
    curves: Mapping[str, Array] = field(default_factory=dict)

    @property
    def total(self) -> Array:
        """The expected events in each bin."""
        return np.asarray(np.sum(list(self.expected.values()), axis=0))

    @property
    def even(self) -> bool:
        """Whether all bins are equally wide."""
        widths = np.diff(self.edges)
        return bool(np.allclose(widths, widths[0], rtol=1e-5, atol=0))

    @property
    def reference_width(self) -> float:
        """The width that events are quoted for: that of the bins, or one unit if they differ."""
        return float(np.diff(self.edges).mean()) if self.even else 1.0

    @property
    def scale(self) -> Array:
        """What turns each bin's events into its height."""
        return np.ones(len(self.counts)) if self.even else 1 / np.diff(self.edges)


def spectra(
    source: FitResult | Estimate,
    *,
    channel: str | Sequence[str] | None = None,
    observable: str | None = None,
    bins: Any = None,
    band: bool = False,
) -> list[Spectrum]:
    """A spectrum for each chosen channel. Channels of one bin are gathered into the last."""
    estimate = Estimate.after(source) if isinstance(source, FitResult) else source
    model, data = estimate.model, estimate.data
    names = list(model.channels if channel is None else [channel] if isinstance(channel, str) else channel)
    for name in names or [""]:
        if name not in model.channels:
            raise ModelError(unknown("channel", name, model.channels))
    if bins is not None and not any(isinstance(data[name], Events) for name in names):
        raise DataError("`bins` is for unbinned data; histograms are drawn in the bins they were fitted in")
    known = dict.fromkeys(o.name for name in names for o in model.channels[name].observables)
    if observable is not None and observable not in known:
        raise ModelError(unknown("observable", observable, known))

    predictions, found = Predictions(estimate, derivatives=band), []
    for name in dict.fromkeys(names):
        chosen, entry = model.channels[name], data[name]
        axis = next((i for i, o in enumerate(chosen.observables) if o.name == observable), 0)
        templates_only = all(
            isinstance(shape, Template) for s in chosen.samples if s.pdf for _, shape in s.pdf.components
        )
        with located(f"channel {name!r}"):
            if isinstance(entry, Histogram) and (chosen.bins or templates_only):
                found.append(_stacked(estimate, chosen, predictions, axis, band=band))
            else:
                found.append(_smooth(estimate, chosen, axis, bins, band=band))
    counting = [each for each in found if each.indexed and len(each.counts) == 1]
    others = [each for each in found if not each.indexed or len(each.counts) > 1]
    return others + ([_side_by_side(counting)] if counting else [])


def default_edges(x: Observable, events: int, ends: Array) -> Array:
    """The observable's own bins; or about 2.5 n^(1/3) equal ones, of a round width if one fits the range.

    No bin is cut by one of `ends`, even if that takes bins of unequal width.
    """
    if x.bins and _on_edges(ends, np.array(x.bins)):
        return np.array(x.bins)
    span, wanted = x.high - x.low, np.clip(2.5 * events ** (1 / 3), 10, 100)
    counts = span / (np.array([1, 2, 2.5, 5, 10]) * 10 ** np.floor(np.log10(span / wanted)))
    round_widths = counts[np.isclose(counts, counts.round()) & (abs(np.log(counts / wanted)) < 0.5)]
    for candidates in (round_widths, np.arange(round(wanted / 1.6), round(1.6 * wanted))):
        for count in sorted(candidates, key=lambda count: abs(np.log(count / wanted))):
            if _on_edges(ends, edges := binning(round(count), x.low, x.high)):
                return edges
    pieces = (np.linspace(a, b, 1 + max(round(wanted * (b - a) / span), 1)) for a, b in pairwise(ends))
    return np.unique(np.concatenate(list(pieces)))


def _on_edges(ends: Array, edges: Array) -> bool:
    return bool((abs(ends[:, None] - edges).min(axis=1) <= 1e-6 * np.diff(edges).min()).all())


def _project(contents: Array, histogram: Histogram, axis: int) -> Array:
    """Sums over all axes but one. `contents` has an entry or a row for each bin."""
    shape = histogram.counts.shape
    shaped = contents.reshape(*shape, *contents.shape[1:])
    return np.asarray(shaped.sum(axis=tuple(other for other in range(len(shape)) if other != axis)))


def _observed(channel: Channel, histogram: Histogram, axis: int) -> tuple[Array, Array, Array]:
    unweighted = histogram.counts if channel.least_squares else np.full(len(histogram), np.nan)
    variances = np.asarray(histogram.variances) if histogram.weighted else unweighted
    return (
        histogram.edges[axis],
        _project(histogram.counts.ravel(), histogram, axis),
        _project(variances.ravel(), histogram, axis),
    )


def _stacked(estimate: Estimate, channel: Channel, predictions: Predictions, axis: int, *, band: bool) -> Spectrum:
    histogram, seen = estimate.data[channel.name], fitted_bins(estimate, channel.name)
    indexed = not channel.observables and len(histogram.edges) != 1
    if indexed:
        variances = None if histogram.variances is None else histogram.variances.ravel()
        histogram = Histogram(histogram.counts.ravel(), np.arange(len(histogram) + 1) - 0.5, variances=variances)
    # A slice that is partly fitted shows that part, like its data; one that is all blinded shows the whole.
    blinded = _project(seen, histogram, axis) == 0
    shown = seen | blinded[np.indices(histogram.counts.shape)[axis].ravel()]
    expected, slopes = {}, np.zeros((len(seen), 1))
    for part in predictions.of(channel.name):
        expected[part.label], slopes = _project(part.events * shown, histogram, axis), slopes + part.slopes
    errors = estimate.band(_project(slopes * shown[:, None], histogram, axis)) if band else None
    x = channel.observables[axis] if channel.observables else None
    return Spectrum(channel.name, *_observed(channel, histogram, axis), expected, blinded, errors, x, indexed)


def _smooth(estimate: Estimate, channel: Channel, axis: int, bins: Any, *, band: bool) -> Spectrum:
    x, entry, values = channel.observables[axis], estimate.data[channel.name], estimate.values
    boxes = fitted_boxes(channel)
    ends = np.unique([x.low, x.high, *(end for box in boxes for end in box[x.name])])
    if isinstance(entry, Events):
        edges = default_edges(x, len(entry), ends) if bins is None else binning(bins, x.low, x.high)
        if not _on_edges(ends, edges):
            raise DataError(f"`bins` must have edges at the ends of the fitted region, {ends[1:-1].tolist()}")
        observed = _observed(channel, entry.histogram({x.name: edges}), 0)
    else:
        observed = _observed(channel, entry, axis)
    edges, parts = observed[0], components(channel)
    whole = {o.name: (o.low, o.high) for o in channel.observables if o is not x}

    # Each stretch of x is integrated over the fitted part of the other observables, or over all if it is blinded.
    stretches = []
    for low, high in pairwise(ends.tolist()):
        over = [{name: box[name] for name in whole} for box in boxes if box[x.name][0] <= low < box[x.name][1]]
        stretches.append((low, high, over))
    stretch_of_bin = np.searchsorted(ends, (edges[:-1] + edges[1:]) / 2) - 1
    blinded = np.array([not over for _, _, over in stretches])[stretch_of_bin]

    def shares(shape: PDF, edges: Array, others: Box = whole) -> Array:
        box = {**others, x.name: (Constant(edges[:-1]), Constant(edges[1:]))}
        return np.broadcast_to(shape.marginal(box).evaluate(values), len(edges) - 1)

    # Points are added wherever a component is concentrated, or a narrow peak would lose its top.
    grid = np.linspace(x.low, x.high, 601)
    for _ in range(3):
        crowded = np.max([shares(part.shape, grid) for part in parts], axis=0) > 0.02
        grid = np.union1d(grid, np.linspace(grid[:-1][crowded], grid[1:][crowded], 17))
    scale = scale_to_data(estimate, channel)
    expected, formulae = {}, {}
    for part in parts:
        events, density, contents = part.weight * scale, as_expression(0.0), np.zeros(len(edges) - 1)
        for index, (low, _, over) in enumerate(stretches if whole else [(x.low, x.high, [])]):
            here = total(part.shape.marginal(others) for others in over or [whole])
            density = where(x >= low, here, density) if index else here
            in_bins = np.sum([shares(part.shape, edges, others) for others in over or [whole]], axis=0)
            contents = np.where(stretch_of_bin >= index, in_bins, contents)
        expected[part.label], formulae[part.label] = events.evaluate(values) * contents, events * density
    point = {**values, x.name: grid}
    curves = {label: np.broadcast_to(formula.evaluate(point), grid.shape) for label, formula in formulae.items()}
    errors = (
        estimate.band(curve_slopes(estimate, total(formulae.values()), {x.name: grid}, len(grid))) if band else None
    )
    return Spectrum(channel.name, *observed, expected, blinded, errors, x, grid=grid, curves=curves)


def _side_by_side(singles: Sequence[Spectrum]) -> Spectrum:
    expected: dict[str, Array] = {}
    for index, single in enumerate(singles):
        for label, events in single.expected.items():
            # A bare expected count is a sample named after its channel, which the axis already shows.
            name = "Expected" if label == single.title and len(single.expected) == 1 else label
            expected.setdefault(name, np.zeros(len(singles)))[index] = events[0]
    variances = np.concatenate([single.variances for single in singles])
    errors = [single.errors for single in singles if single.errors is not None]
    return Spectrum(
        "",
        np.arange(len(singles) + 1) - 0.5,
        np.concatenate([single.counts for single in singles]),
        variances,
        expected,
        np.zeros(len(singles), dtype=bool),
        np.concatenate(errors) if errors else None,
        indexed=True,
        categories=tuple(single.title for single in singles),
    )
