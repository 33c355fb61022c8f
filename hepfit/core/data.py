"""Data: events, histograms, and the data set of a whole model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.core.checks import finite_array, finite_number
from hepfit.core.errors import DataError, located, unknown
from hepfit.core.frozen import FrozenMap
from hepfit.core.typing import Array
from hepfit.core.variables import increasing_edges


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Events:
    """Unbinned data: one value of each observable for each event.

    Parameters
    ----------
    columns
        Values by observable name, or a plain array for a model with one observable.
    weights
        One weight for each event. Fits to weighted events report sandwich errors.
    variances
        The variance of each weight, by default its square. Asimov events have their weight as variance.

    >>> len(Events([1.2, 3.4, 2.2]))
    3
    """

    columns: Mapping[str, Array]
    weights: Array | None
    variances: Array | None

    def __init__(self, columns: Any, *, weights: Any = None, variances: Any = None) -> None:
        named = {key: columns[key] for key in columns.keys()} if hasattr(columns, "keys") else {"": columns}  # noqa: SIM118
        checked = {}
        for name, column in named.items():
            with located(f"column {name!r}" if name else ""):
                checked[name] = finite_array(column, "value", item="event")
        if weights is not None:
            weights = finite_array(weights, "weight", item="event")
            variances = weights**2 if variances is None else variances
            variances = finite_array(variances, "variance", item="event", negative=False)
        elif variances is not None:
            raise DataError("variances belong to weights, and no weights were given")
        shapes = {array.shape for array in (*checked.values(), weights, variances) if array is not None}
        if len(shapes) != 1 or len(next(iter(shapes))) != 1:
            raise DataError(f"columns and weights must be flat arrays of one length, not of shapes {sorted(shapes)}")
        vars(self).update(columns=FrozenMap(checked), weights=weights, variances=variances)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, name: str) -> Array:
        if name not in self.columns:
            raise DataError(unknown("column", name, self.columns))
        return self.columns[name]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        columns = list(self.columns.values())
        return np.array(columns[0] if len(columns) == 1 else np.column_stack(columns), dtype=dtype, copy=copy)

    @property
    def total(self) -> float:
        """The sum of the weights."""
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def weighted(self) -> bool:
        """Whether the events fluctuate otherwise than Poisson counts do."""
        return self.weights is not None and not np.array_equal(self.weights, np.asarray(self.variances))

    def select(self, keep: Array) -> Events:
        """The events for which `keep` is true."""
        columns = {name: column[keep] for name, column in self.columns.items()}
        if self.weights is None or self.variances is None:
            return Events(columns)
        return Events(columns, weights=self.weights[keep], variances=self.variances[keep])

    def histogram(self, edges: Mapping[str, Any]) -> Histogram:
        """The events counted in bins, with edges by observable name."""
        sample, bins = [self[name] for name in edges], list(edges.values())
        counts, found = np.histogramdd(sample, bins, weights=self.weights)
        variances = np.histogramdd(sample, bins, weights=self.variances)[0] if self.weighted else None
        return Histogram(counts, *found, variances=variances)

    def __repr__(self) -> str:
        names = ", ".join(filter(None, self.columns))
        return f"<{len(self)}{' weighted' * self.weighted} events{' in ' + names if names else ''}>"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Histogram:
    """Binned data, or the contents of a template.

    Parameters
    ----------
    counts
        The contents; they need not be integers.
    *edges
        The bin edges along each axis. Counts of a channel without an observable need none.
    variances
        The sum of squared weights in each bin, for a weighted histogram.

    >>> Histogram([4, 7], [0, 1, 2]).total
    11.0
    """

    counts: Array
    edges: tuple[Array, ...]
    variances: Array | None

    def __init__(self, counts: Any, *edges: Any, variances: Any = None) -> None:
        counts = finite_array(counts, "count")
        axes = tuple(map(increasing_edges, edges))
        shape = tuple(len(axis) - 1 for axis in axes)
        if axes and shape != counts.shape:
            raise DataError(f"the edges make bins of shape {shape}, but the counts have shape {counts.shape}")
        if variances is not None:
            variances = finite_array(variances, "variance", negative=False)
            if variances.shape != counts.shape:
                raise DataError(f"{variances.size} variances were given for {counts.size} bins")
        vars(self).update(counts=counts, edges=axes, variances=variances)

    @classmethod
    def of(cls, source: Any, *, observed: bool = False) -> Histogram:
        """A UHI histogram (boost-histogram, hist, uproot), `np.histogram`'s result, or bare counts.

        An `observed` histogram must know its variances, because the errors of a fit depend on them.
        """
        if isinstance(source, Histogram):
            return source
        if not is_histogram(source):
            return cls(source)
        if isinstance(source, tuple):
            return cls(*source)
        if source.kind != "COUNT":
            raise DataError("the histogram is a profile; it must hold counts or sums of weights")
        if observed and source.variances() is None:
            raise DataError(
                "the histogram was scaled or filled with weights, and has lost its variances; "
                "fill one with storage=boost_histogram.storage.Weight()"
            )
        return cls(source.values(), *map(_uhi_edges, source.axes), variances=source.variances())

    def __len__(self) -> int:
        return int(self.counts.size)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.counts, dtype=dtype, copy=copy)

    @property
    def total(self) -> float:
        """The sum of the contents."""
        return float(self.counts.sum())

    @property
    def weighted(self) -> bool:
        """Whether the contents fluctuate otherwise than Poisson counts do."""
        return self.variances is not None and not np.array_equal(self.variances, self.counts)

    def within(self, ranges: Sequence[tuple[float, float]]) -> Histogram:
        """The bins inside a range along each axis. An end that cuts through a bin is an error."""
        if len(ranges) != len(self.edges):
            raise DataError(f"the histogram needs edges along {len(ranges)} axes, and has {len(self.edges)}")
        window, axes = [], []
        for edges, (low, high) in zip(self.edges, ranges, strict=True):
            first, last = (int(np.argmin(abs(edges - end))) for end in (low, high))
            slack = 1e-6 * np.diff(edges).min()
            if not (math.isclose(edges[first], low, abs_tol=slack) and math.isclose(edges[last], high, abs_tol=slack)):
                raise DataError(
                    f"the range [{low:g}, {high:g}] must begin and end on bin edges of the histogram; "
                    f"the nearest are {edges[first]:g} and {edges[last]:g}"
                )
            window.append(slice(first, last))
            axes.append(np.concatenate([[low], edges[first + 1 : last], [high]]))
        variances = None if self.variances is None else self.variances[tuple(window)]
        return Histogram(self.counts[tuple(window)], *axes, variances=variances)

    def __repr__(self) -> str:
        return f"<{'weighted ' * self.weighted}histogram of {len(self)} bins, total {self.total:g}>"


def is_histogram(source: Any) -> bool:
    """Whether `source` is binned data that carry their own edges."""
    if isinstance(source, tuple):
        return len(source) > 1 and all(np.ndim(part) > 0 for part in source)
    return isinstance(source, Histogram) or (hasattr(source, "axes") and hasattr(source, "variances"))


def _uhi_edges(axis: Any) -> Array:
    if axis.traits.discrete:
        return np.arange(len(axis) + 1.0)
    bins = [axis[index] for index in range(len(axis))]
    return np.array([bins[0][0], *(high for _, high in bins)])


class Dataset(Mapping[str, Any]):
    """The data of a whole model: one entry for each channel, and the auxiliary measurements.

    Parameters
    ----------
    channels
        Events, a histogram or counts, by channel name.
    auxiliary
        Observed values of auxiliary measurements, by constraint name. Those left out keep the value
        that their constraint states.
    """

    def __init__(self, channels: Mapping[str, Any], *, auxiliary: Mapping[str, float] | None = None) -> None:
        self._channels = dict(channels)
        self._auxiliary = FrozenMap(
            {name: finite_number(v, f"the auxiliary measurement {name!r}") for name, v in (auxiliary or {}).items()}
        )

    @property
    def auxiliary(self) -> Mapping[str, float]:
        """The auxiliary measurements, by constraint name."""
        return self._auxiliary

    def __getitem__(self, channel: str) -> Any:
        return self._channels[channel]

    def __iter__(self) -> Iterator[str]:
        return iter(self._channels)

    def __len__(self) -> int:
        return len(self._channels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if len(self) != 1:
            raise DataError("a data set of several channels is not one array; pick a channel by its name")
        return np.array(next(iter(self.values())), dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Dataset({self._channels!r}, {len(self._auxiliary)} auxiliary measurements)"
