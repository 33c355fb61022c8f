"""Whatever a user passes as data, matched to a model's channels and checked."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hepfit.core.checks import finite_array
from hepfit.core.data import Dataset, Events, Histogram, is_histogram
from hepfit.core.errors import DataError, located, quoted, unknown
from hepfit.model.channel import Channel, same_edges
from hepfit.model.region import Region


def match_data(channels: Sequence[Channel], data: Any) -> tuple[Dataset, dict[str, float]]:
    """`Events` or a `Histogram` for each channel, and the number of events that lay outside its range."""
    if data is None:
        raise DataError("no data were given")
    entries = by_channel(channels, data)
    matched: dict[str, Events | Histogram] = {}
    excluded = {}
    for channel in channels:
        with located(f"channel {channel.name!r}"):
            entry = entries[channel.name]
            binned = channel.bins is not None or is_histogram(entry)
            matched[channel.name], outside = (_histogram if binned else _events)(channel, entry)
            if channel.least_squares and not binned:
                raise DataError("least squares needs a histogram, not events")
            if channel.region is not None:
                matched[channel.name] = _within(channel, channel.region, matched[channel.name])
        if outside:
            excluded[channel.name] = outside
    return Dataset(matched, auxiliary=data.auxiliary if isinstance(data, Dataset) else None), excluded


def _within(channel: Channel, region: Region, data: Events | Histogram) -> Events | Histogram:
    """The data without what is blinded, which is not even counted: that would unblind it."""
    if isinstance(data, Events):
        return data.select(region.contains([data[observable.name] for observable in channel.observables]))
    inside = region.bin_mask(data.edges)
    return Histogram(
        data.counts * inside, *data.edges, variances=None if data.variances is None else data.variances * inside
    )


def by_channel(channels: Sequence[Channel], data: Any) -> Mapping[str, Any]:
    """The entry of `data` for each channel."""
    names = [channel.name for channel in channels]
    if len(channels) == 1 and not (isinstance(data, Mapping) and names[0] in data):
        # One channel needs no name; a plain mapping is then the columns of its events.
        if isinstance(data, Dataset) and len(data) == 1 and "main" in (*data, *names):
            return {names[0]: next(iter(data.values()))}
        if not isinstance(data, Dataset) and (channels[0].observables or not isinstance(data, Mapping)):
            return {names[0]: data}
    if not isinstance(data, Mapping):
        raise DataError(f"the data must be a dictionary with an entry for each of the channels {quoted(names)}")
    if missing := [name for name in names if name not in data]:
        raise DataError(f"there are no data for channel {quoted(missing)}, only for {quoted(data)}")
    return data


def given_events(channel: Channel, entry: Any) -> Events:
    """All events of an entry, in the channel's observables."""
    names = [observable.name for observable in channel.observables]
    source = entry.columns if isinstance(entry, Events) else entry
    if isinstance(entry, Events) and list(source) == [""]:
        source = source[""]
    if hasattr(source, "keys") and getattr(source, "ndim", 2) != 1:
        for name in names:
            if name not in source:
                raise DataError(unknown("column", name, map(str, source.keys())))
        columns = {name: source[name] for name in names}
    else:
        try:
            array = np.asanyarray(source)
        except ValueError:
            raise DataError("the events must be a regular array of numbers") from None
        if (array.ndim != (1 if len(names) == 1 else 2) and array.shape[1:] != (1,)) or array.shape[1:] not in (
            (),
            (len(names),),
        ):
            raise DataError(
                f"events need one value each of {quoted(names)}, and an array of shape {array.shape} is not that"
            )
        columns = dict(zip(names, array.reshape(len(array), len(names)).T, strict=True))
        if not isinstance(entry, Events) and channel.edges and array.shape == (len(channel.edges[0]) - 1,):
            raise DataError(
                f"these {len(array)} numbers could be events or the counts in the {len(array)} bins; "
                "pass hepfit.Events(values) or hepfit.Histogram(counts)"
            )
    if not isinstance(entry, Events):
        return Events(columns)
    return entry if list(entry.columns) == names else Events(columns, weights=entry.weights, variances=entry.variances)


def _events(channel: Channel, entry: Any) -> tuple[Events, float]:
    events = given_events(channel, entry)
    if not len(events) or all(
        o.low <= events[o.name].min() and events[o.name].max() <= o.high for o in channel.observables
    ):
        return events, 0
    inside = np.all([(events[o.name] >= o.low) & (events[o.name] <= o.high) for o in channel.observables], axis=0)
    if not inside.any():
        spans = (
            f"{o.name} spans [{events[o.name].min():g}, {events[o.name].max():g}], not [{o.low:g}, {o.high:g}]"
            for o in channel.observables
        )
        raise DataError(f"none of the {len(events)} events is in range ({'; '.join(spans)}); check the units")
    return events.select(inside), len(events) - int(inside.sum())


def _histogram(channel: Channel, entry: Any) -> tuple[Histogram, float]:
    outside = 0.0
    if isinstance(entry, Events):
        if not channel.observables:
            raise DataError("it is binned and has no observable, so it needs counts, not events")
        events, outside = _events(channel, entry)
        entry = events.histogram({o.name: edges for o, edges in zip(channel.observables, channel.edges, strict=True)})
    histogram = Histogram.of(entry, observed=True)
    if channel.observables and histogram.edges:
        whole, histogram = histogram, histogram.within([(o.low, o.high) for o in channel.observables])
        outside += whole.total - histogram.total if len(whole) != len(histogram) else 0
    expected = channel.bins or (
        int(np.prod([len(axis) - 1 for axis in channel.edges])) if not histogram.edges else len(histogram)
    )
    if not channel.bins and not channel.edges and not histogram.edges:
        raise DataError("the histogram needs bin edges, or the observable needs `bins=`")
    if len(histogram) != expected:
        raise DataError(f"the data have {len(histogram)} bins, but the channel has {expected}")
    if channel.bins and channel.edges and histogram.edges and not same_edges(channel.edges, histogram.edges):
        raise DataError("the data have other bin edges than the samples")
    if not channel.least_squares and np.count_nonzero(histogram.counts < 0):
        finite_array(histogram.counts, "observed count", negative=False)
    if channel.edges and not histogram.edges:
        shape = [len(axis) - 1 for axis in channel.edges]
        variances = None if histogram.variances is None else histogram.variances.reshape(shape)
        histogram = Histogram(histogram.counts.reshape(shape), *channel.edges, variances=variances)
    return histogram, outside
