"""A histogram as a PDF."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hepfit.core.checks import position
from hepfit.core.data import Histogram
from hepfit.core.errors import ModelError, located
from hepfit.core.expression import Constant, Expression, apply, as_expression, total
from hepfit.core.typing import Array
from hepfit.core.variables import Observable, binning
from hepfit.engine.primitives import Steps
from hepfit.pdfs.interface import Box, Columns, Values, listed_observables
from hepfit.pdfs.shape import Shape


class Template(Shape):
    """A density that is constant within each bin of a histogram.

    It carries the histogram's yield within the range of x; `n * template` replaces that yield by n.

    Parameters
    ----------
    x
        The observable, or a list with one for each axis of the histogram. A range must begin and end on bin edges.
    histogram
        A UHI histogram, the result of `np.histogram`, or bare contents. Bare contents take the bins of x
        if it has any, and otherwise equal bins.

    >>> import hepfit as hf
    >>> template = Template(hf.Observable("x", 0, 2), [30, 10])
    >>> template.events, float(template.pdf(0.5))
    (40, 0.75)
    """

    histogram: Histogram

    def __new__(cls, x: Any = None, *args: Any, **options: Any) -> "Template":
        return super().__new__(_JointTemplate if cls is Template and isinstance(x, list | tuple) else cls)

    def __init__(self, x: Observable, histogram: Any, *, name: str | None = None) -> None:
        super().__init__(x, name)
        self._adopt(histogram)

    def _adopt(self, histogram: Any) -> None:
        with located(self.name):
            given = histogram_over(self.observables, histogram)
        vars(self).update(histogram=given, events=as_expression(given.total))

    @property
    def binning(self) -> Mapping[str, Array] | None:
        return super().binning or {o.name: e for o, e in zip(self.observables, self.histogram.edges, strict=True)}

    def formula(self, x: Expression) -> Expression:
        edges = self.histogram.edges[0]
        return apply(Steps(edges, self.histogram.counts / np.diff(edges)), x)

    def area(self, low: Expression, high: Expression) -> Any:
        edges, counts = self.histogram.edges[0], self.histogram.counts
        below, above = (
            np.concatenate([[0], np.cumsum(counts)]),
            np.concatenate([np.cumsum(counts[::-1])[::-1], [0]]),
        )
        limits = (low.evaluate(), high.evaluate())
        (before, upto), (onwards, after) = np.interp(limits, edges, below), np.interp(limits, edges, above)
        # Summed from the nearer end, so that a steep spectrum keeps its last bins.
        return Constant(np.where(upto < onwards, upto - before, onwards - after)[()])

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        cumulative = np.concatenate([[0], np.cumsum(self.histogram.counts)])
        return np.interp(probability * cumulative[-1], cumulative, self.histogram.edges[0])


class _JointTemplate(Template):
    """What `Template` makes of a list of observables."""

    def __init__(self, x: Sequence[Observable], histogram: Any, *, name: str | None = None) -> None:
        self._freeze(listed_observables(x, "Template"), name or "Template", arguments={})
        self._adopt(histogram)

    def marginal(self, box: Box) -> Expression:
        axes = list(zip(self.observables, self.histogram.edges, strict=True))
        # The first axis runs over the boxes.
        table = self.histogram.counts[None] / self.histogram.total
        for axis, (x, edges) in reversed(list(enumerate(axes, start=1))):
            table = np.moveaxis(table, axis, -1) / np.diff(edges)
            if x.name in box:
                low, high = (np.reshape(as_expression(limit).evaluate(), (-1, 1)) for limit in box[x.name])
                overlaps = np.diff(np.clip(edges, low, high))
                table = np.vecdot(table, np.expand_dims(overlaps, tuple(range(1, table.ndim - 1))))
            else:
                table = np.moveaxis(table, -1, axis)
        free = [(x, edges) for x, edges in axes if x.name not in box]
        if not free:
            return Constant(table if len(table) > 1 else table[0])
        return _looked_up(table, free)

    def check(self, values: Values) -> None:
        """A histogram has no parameters, and was checked when it was given."""

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        counts = self.histogram.counts
        cells = np.unravel_index(rng.choice(counts.size, size, p=counts.ravel() / counts.sum()), counts.shape)
        return {
            x.name: edges[cell] + np.diff(edges)[cell] * rng.random(size)
            for x, edges, cell in zip(self.observables, self.histogram.edges, cells, strict=True)
        }


def histogram_over(observables: Sequence[Observable], histogram: Any) -> Histogram:
    """The part of `histogram` within the range of `observables`, checked to be fit for a density."""
    given = Histogram.of(histogram)
    if not given.edges:
        if given.counts.ndim != len(observables):
            raise ModelError(f"the contents have {given.counts.ndim} axes, for {len(observables)} observables")
        edges = (binning(x.bins or n, x.low, x.high) for x, n in zip(observables, given.counts.shape, strict=True))
        given = Histogram(given.counts, *edges, variances=given.variances)
    given = given.within([(x.low, x.high) for x in observables])
    if (given.counts < 0).any():
        index = int(np.argmax(given.counts < 0))
        raise ModelError(
            f"{position('bin', index, len(given))} is negative ({given.counts.flat[index]:g}), which a density "
            "cannot be; merge bins, or use a Sample in a binned Channel"
        )
    if given.total == 0:
        raise ModelError("the histogram is empty in the observable's range")
    return given


def step_function(observables: Sequence[Observable], histogram: Histogram) -> Expression:
    """The content of the bin that `observables` lie in."""
    return _looked_up(histogram.counts[None], list(zip(observables, histogram.edges, strict=True)))


def _looked_up(table: Array, axes: Sequence[tuple[Observable, Array]]) -> Expression:
    """The entry of `table`, whose first axis runs over boxes, for the bins that the observables lie in."""
    offsets = [np.arange(size) * np.prod(table.shape[k + 1 :], dtype=float) for k, size in enumerate(table.shape)]
    index = [apply(Steps(edges, steps), x) for (x, edges), steps in zip(axes, offsets[1:], strict=True)]
    if len(table) > 1:
        index.append(Constant(offsets[0]))
    return apply(Steps(np.arange(table.size + 1) - 0.5, table.ravel()), total(index))
