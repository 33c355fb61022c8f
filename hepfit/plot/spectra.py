"""The numbers that a plot of data and model shows, before anything is drawn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepfit.core.data import Dataset, Events, Histogram
from hepfit.core.errors import DataError, ModelError, located, unknown
from hepfit.core.expression import Constant, Operand
from hepfit.core.typing import Array
from hepfit.core.variables import Observable, binning
from hepfit.model.channel import Channel
from hepfit.model.declarations import Declarations
from hepfit.model.model import Model
from hepfit.model.plan import plan_channel
from hepfit.pdfs.base import PDF
from hepfit.pdfs.template import Template


@dataclass(frozen=True)
class Spectrum:
    """Data and prediction along one axis.

    `expected` holds each component's events in each bin. Smooth shapes also have `curves`: their events for
    each unit of x, at the points `grid`. `categories` names the bins, if they are whole channels.
    `variances` are NaN where the counts are not weighted. An `indexed` axis only numbers the bins.
    """

    title: str
    edges: Array
    counts: Array
    variances: Array
    expected: Mapping[str, Array]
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
    model: Model,
    data: Dataset,
    values: Mapping[str, float],
    *,
    channel: str | Sequence[str] | None = None,
    observable: str | None = None,
    bins: Any = None,
) -> list[Spectrum]:
    """A spectrum for each chosen channel of matched data. Channels of one bin are gathered into the last."""
    names = list(model.channels if channel is None else [channel] if isinstance(channel, str) else channel)
    for name in names or [""]:
        if name not in model.channels:
            raise ModelError(unknown("channel", name, model.channels))
    if bins is not None and not any(isinstance(data[name], Events) for name in names):
        raise DataError("`bins` is for unbinned data; histograms are drawn in the bins they were fitted in")
    known = dict.fromkeys(o.name for name in names for o in model.channels[name].observables)
    if observable is not None and observable not in known:
        raise ModelError(unknown("observable", observable, known))

    yields, found = model.yields(values, like=data), []
    for name in dict.fromkeys(names):
        chosen, entry = model.channels[name], data[name]
        axis = next((i for i, o in enumerate(chosen.observables) if o.name == observable), 0)
        templates_only = all(
            isinstance(shape, Template) for s in chosen.samples if s.pdf for _, shape in s.pdf.components
        )
        with located(f"channel {name!r}"):
            if isinstance(entry, Histogram) and (chosen.bins or templates_only):
                found.append(_stacked(chosen, entry, yields[name], axis))
            else:
                found.append(_smooth(chosen, entry, values, axis, bins))
    counting = [each for each in found if each.indexed and len(each.counts) == 1]
    others = [each for each in found if not each.indexed or len(each.counts) > 1]
    return others + ([_side_by_side(counting)] if counting else [])


def default_edges(x: Observable, events: int) -> Array:
    """The observable's own bins; or about 2.5 n^(1/3) equal ones, of a round width if one fits the range."""
    if x.bins:
        return np.array(x.bins)
    span, wanted = x.high - x.low, np.clip(2.5 * events ** (1 / 3), 10, 100)
    counts = span / (np.array([1, 2, 2.5, 5, 10]) * 10 ** np.floor(np.log10(span / wanted)))
    distance = np.where(np.isclose(counts, counts.round()), abs(np.log(counts / wanted)), np.inf)
    return binning(round(counts[distance.argmin()] if distance.min() < 0.5 else wanted), x.low, x.high)


def _project(contents: Array, histogram: Histogram, axis: int) -> Array:
    shaped = np.moveaxis(contents.reshape(histogram.counts.shape), axis, 0)
    return np.asarray(shaped.reshape(len(shaped), -1).sum(axis=1))


def _observed(histogram: Histogram, axis: int) -> tuple[Array, Array, Array]:
    variances = np.asarray(histogram.variances) if histogram.weighted else np.full(len(histogram), np.nan)
    return (
        histogram.edges[axis],
        _project(histogram.counts, histogram, axis),
        _project(variances, histogram, axis),
    )


def _stacked(channel: Channel, histogram: Histogram, yields: Mapping[str, Array], axis: int) -> Spectrum:
    indexed = not channel.observables and len(histogram.edges) != 1
    if indexed:
        variances = None if histogram.variances is None else histogram.variances.ravel()
        histogram = Histogram(histogram.counts.ravel(), np.arange(len(histogram) + 1) - 0.5, variances=variances)
    expected = {label: _project(events, histogram, axis) for label, events in yields.items()}
    x = channel.observables[axis] if channel.observables else None
    return Spectrum(channel.name, *_observed(histogram, axis), expected, x, indexed)


def _smooth(channel: Channel, entry: Events | Histogram, values: Mapping[str, float], axis: int, bins: Any) -> Spectrum:
    x = channel.observables[axis]
    if isinstance(entry, Events):
        edges = default_edges(x, len(entry)) if bins is None else binning(bins, x.low, x.high)
        observed = _observed(entry.histogram({x.name: edges}), 0)
    else:
        observed = _observed(entry, axis)
    others: dict[str, tuple[Operand, Operand]] = {o.name: (o.low, o.high) for o in channel.observables if o is not x}

    def shares(shape: PDF, edges: Array) -> Array:
        box = others | {x.name: (Constant(edges[:-1]), Constant(edges[1:]))}
        return np.broadcast_to(shape.marginal(box).evaluate(values), len(edges) - 1)

    parts = plan_channel(channel, (), Declarations([channel], (), ()), {}).components
    # Points are added wherever a component is concentrated, or a narrow peak would lose its top.
    grid = np.linspace(x.low, x.high, 601)
    for _ in range(3):
        crowded = np.max([shares(part.shape, grid) for part in parts], axis=0) > 0.02
        grid = np.union1d(grid, np.linspace(grid[:-1][crowded], grid[1:][crowded], 17))
    expected, curves = {}, {}
    for part in parts:
        events = part.weight.evaluate(values) * (1 if channel.extended else entry.total)
        expected[part.label] = events * shares(part.shape, observed[0])
        density = part.shape.marginal(others).evaluate({**values, x.name: grid})
        curves[part.label] = events * np.broadcast_to(density, grid.shape)
    return Spectrum(channel.name, *observed, expected, x, grid=grid, curves=curves)


def _side_by_side(singles: Sequence[Spectrum]) -> Spectrum:
    expected: dict[str, Array] = {}
    for index, single in enumerate(singles):
        for label, events in single.expected.items():
            # A bare expected count is a sample named after its channel, which the axis already shows.
            name = "Expected" if label == single.title and len(single.expected) == 1 else label
            expected.setdefault(name, np.zeros(len(singles)))[index] = events[0]
    variances = np.concatenate([single.variances for single in singles])
    return Spectrum(
        "",
        np.arange(len(singles) + 1) - 0.5,
        np.concatenate([single.counts for single in singles]),
        variances,
        expected,
        indexed=True,
        categories=tuple(single.title for single in singles),
    )
