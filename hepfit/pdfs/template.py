"""A histogram as a PDF."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepfit.core.checks import position
from hepfit.core.data import Histogram
from hepfit.core.errors import ModelError, located
from hepfit.core.expression import Constant, Expression, apply, as_expression
from hepfit.core.typing import Array
from hepfit.core.variables import Observable, binning
from hepfit.engine.primitives import Steps
from hepfit.pdfs.shape import Shape


class Template(Shape):
    """A density that is constant within each bin of a histogram.

    It carries the histogram's yield within the range of x; `n * template` replaces that yield by n.

    Parameters
    ----------
    x
        The observable. Its range must begin and end on bin edges.
    histogram
        A UHI histogram, the result of `np.histogram`, or bare contents. Bare contents take the bins of x
        if it has any, and otherwise equal bins.

    >>> import hepfit as hf
    >>> template = Template(hf.Observable("x", 0, 2), [30, 10])
    >>> template.events, float(template.pdf(0.5))
    (40, 0.75)
    """

    histogram: Histogram

    def __init__(self, x: Observable, histogram: Any, *, name: str | None = None) -> None:
        super().__init__(x, name)
        with located(self.name):
            given = Histogram.of(histogram)
            if not given.edges:
                given = Histogram(given.counts, binning(x.bins or len(given), x.low, x.high), variances=given.variances)
            given = given.within([(x.low, x.high)])
            if (given.counts < 0).any():
                index = int(np.argmax(given.counts < 0))
                raise ModelError(
                    f"{position('bin', index, len(given))} is negative ({given.counts[index]:g}), which a density "
                    "cannot be; merge bins, or use a Sample in a binned Channel"
                )
            if given.total == 0:
                raise ModelError("the histogram is empty in the observable's range")
        vars(self).update(histogram=given, events=as_expression(given.total))

    @property
    def binning(self) -> Mapping[str, Array] | None:
        return super().binning or {self.observable.name: self.histogram.edges[0]}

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
