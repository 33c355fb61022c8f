"""How far each data set of a batch lies from its own prediction, channel by channel."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import kl_div

from hepfit.core.errors import ModelError
from hepfit.core.expression import total, variables_in
from hepfit.core.typing import Array
from hepfit.model.events import EventBatch
from hepfit.model.fit import FitResult
from hepfit.model.likelihood import Likelihood
from hepfit.model.poisson import NEGLIGIBLE_COUNT
from hepfit.model.unbinned import UnbinnedTerm

FEW_EVENTS = 5
_EVENTS_FOR_EDGES = 20_000
_EPSILON = 2.0**-53


@dataclass(frozen=True)
class Cells:
    """Measurements and their expectations, as (data sets, cells). `variances` is NaN for a Poisson count."""

    observed: Array
    expected: Array
    variances: Array

    @property
    def informative(self) -> int:
        """How many cells of the first data set can fluctuate, which a count with an expectation of zero cannot."""
        return int(((self.expected[0] != 0) | (self.observed[0] != 0) | ~np.isnan(self.variances)).sum())

    def distance(self, *, pearson: bool) -> Array:
        """The deviance or Pearson's chi-square of each data set; both are the chi-square in Gaussian cells."""
        # A fit against a wall ends within rounding of zero, where some files also write their empty bins.
        mean = np.maximum(self.expected, np.where(self.observed < NEGLIGIBLE_COUNT, self.observed, 0))
        with np.errstate(all="ignore"):
            poisson = (self.observed - mean) ** 2 / mean if pearson else 2 * kl_div(self.observed, mean)
        poisson = np.where(self.observed == mean, 0, poisson)
        gaussian = (self.observed - self.expected) ** 2 / self.variances
        return np.asarray(np.where(np.isnan(self.variances), poisson, gaussian).sum(axis=1))


def binned_cells(data: Likelihood, x: Array) -> Iterator[tuple[str, Cells]]:
    """The bins of each binned channel, without those that are blinded or can never hold an event."""
    if (binned := data.structure.binned) is None:
        return
    blocks = [slice(first, first + data.batch_size) for first in range(0, len(x), data.batch_size)]
    with np.errstate(all="ignore"):
        expected = np.vstack([binned.predict(x[rows], data.counts[rows]).expected for rows in blocks])
    variances = np.where(binned.law.gaussian, data.errors.variances[0] if data.errors else np.nan, np.nan)
    for name, bins in binned.layout.bin_ranges.items():
        used = bins.start + np.flatnonzero(~(binned.law.blinded | binned.always_empty)[bins])
        yield name, Cells(data.counts[:, used], expected[:, used], variances[used])


def constraint_cells(fit: FitResult, data: Likelihood, x: Array, *, of_fixed: bool = False) -> Cells:
    """The auxiliary measurements that bear on a free parameter, or the others."""
    auxiliary, parameters = data.structure.auxiliary, fit.model.parameters
    fixed = [all(parameters[v.name].fixed for v in variables_in([c.mean])) for c in auxiliary.constraints]
    used = np.array(fixed, dtype=bool) == of_fixed
    variances = np.array([c.scale**2 if c.family == "normal" else np.nan for c in auxiliary.constraints])
    with np.errstate(all="ignore"):
        return Cells(data.auxiliary[:, used], auxiliary.expected(x)[:, used], variances[used])


class EventBins:
    """Bins for an unbinned channel that are about equally probable, along each observable, in the fitted model."""

    def __init__(self, fit: FitResult, index: int) -> None:
        structure = fit.likelihood.structure
        term, seen = structure.unbinned[index], fit.likelihood.events[index].totals[0]
        self.channel, self._index = term.channel, index
        observables, region = self.channel.observables, self.channel.region
        events = max(term.expected_events(fit.values, seen), 1)
        # Moore's rule, 2 n^0.4 bins, is about the most powerful.
        along = max(2, round(min(2 * events**0.4, events / FEW_EVENTS) ** (1 / len(observables))))
        drawn = term.sample(fit.values, seen, math.ceil(_EVENTS_FOR_EDGES / events), np.random.default_rng(0))
        self._edges = []
        for axis, (observable, column) in enumerate(zip(observables, drawn.columns, strict=True)):
            values = column if drawn.weights is None else column[drawn.weights > 0]
            inner = np.quantile(values, np.arange(1, along) / along) if values.size else ()
            cuts = () if region is None else region.boxes[:, axis].ravel()
            self._edges.append(np.unique([observable.low, observable.high, *inner, *cuts]))
        self._used = slice(None) if region is None else region.bin_mask(self._edges).ravel()
        plan = replace(next(p for p in structure.plans if p.channel is self.channel), edges=tuple(self._edges))
        self._contents = plan.share * total(c.weight * c.shape.marginal(plan.box) for c in plan.components)

    def cells(self, data: Likelihood, x: Array) -> Cells:
        """The events of each data set in these bins."""
        events = data.events[self._index]
        observed = np.array([np.histogramdd(events.dataset(row)[0], self._edges)[0].ravel() for row in range(len(x))])
        expected = np.empty(observed.shape)
        for row, vector in enumerate(x):
            expected[row] = self._contents.evaluate(data.structure.named(vector))
        observed, expected = observed[:, self._used], expected[:, self._used]
        scale = 1 if self.channel.extended else events.totals[:, None]
        return Cells(observed, expected * scale, np.full(observed.shape[1], np.nan))


def cumulative_distances(data: Likelihood, x: Array, *, anderson: bool) -> dict[str, Array]:
    """Kolmogorov's sqrt(n) D or the Anderson-Darling A^2 of each channel that has a shape."""
    found = {
        name: _between_histograms(cells, anderson)
        for name, cells in binned_cells(data, x)
        if cells.observed.shape[1] > 1
    }
    for term, events in zip(data.structure.unbinned, data.events, strict=True):
        found[term.channel.name] = np.array(
            [_from_uniform(_levels(data, term, events, row, x[row]), anderson) for row in range(len(x))]
        )
    if not found:
        raise ModelError("this test compares shapes, and no channel has more than one bin; use the saturated test")
    return found


def _levels(data: Likelihood, term: UnbinnedTerm, events: EventBatch, row: int, x: Array) -> Array:
    """The model's cumulative probability, within the fit range, at each event in ascending order."""
    observable, region = term.pdf.observable, term.channel.region
    points = np.append(np.sort(events.dataset(row)[0][0]), observable.high)
    ranges = [(observable.low, observable.high)] if region is None else region.boxes[:, 0].tolist()
    values = {name: value for name, value in data.structure.named(x).items() if name in term.pdf.parameters}
    if len(points) == 1:
        return points[:0]
    below = np.sum([term.pdf.integral(low, np.clip(points, low, high), values) for low, high in ranges], axis=0)
    return np.asarray(below[:-1] / below[-1])


def _from_uniform(levels: Array, anderson: bool) -> float:
    if not (size := len(levels)):
        return 0.0
    middles = (np.arange(size) + 0.5) / size
    if not anderson:
        return float(math.sqrt(size) * (abs(levels - middles).max() + 0.5 / size))
    levels = np.clip(levels, _EPSILON, 1 - _EPSILON)
    return float(-size - 2 * middles @ (np.log(levels) + np.log1p(-levels[::-1])))


def _between_histograms(cells: Cells, anderson: bool) -> Array:
    size, expected = cells.observed.sum(axis=1), np.maximum(cells.expected, 0)
    with np.errstate(all="ignore"):
        shares = expected / expected.sum(axis=1, keepdims=True)
        gaps = np.cumsum(cells.observed / size[:, None] - shares, axis=1)[:, :-1]
        if anderson:
            # The grouped form of Choulakian, Lockhart and Stephens.
            spread = np.cumsum(shares, axis=1)[:, :-1] * np.cumsum(shares[:, ::-1], axis=1)[:, -2::-1]
            terms = gaps**2 * (shares[:, 1:] + shares[:, :-1]) / 2 / spread
            distance = size * np.where(spread > 0, terms, 0).sum(axis=1)
        else:
            distance = np.sqrt(size) * abs(gaps).max(axis=1)
    return np.where(size >= NEGLIGIBLE_COUNT, distance, 0)
