"""How the content of each bin is distributed: Poisson, Gaussian for least squares, or not at all if blinded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hepfit.core.checks import position
from hepfit.core.data import Dataset, Histogram
from hepfit.core.errors import DataError
from hepfit.core.typing import Array
from hepfit.model.layout import Layout
from hepfit.model.plan import ChannelPlan
from hepfit.model.poisson import PoissonTerms, poisson_terms, random_counts, saturated


@dataclass(frozen=True)
class BinErrors:
    """What weighted and least-squares bins need beyond their contents, as one row for all data sets.

    `variances` is NaN where a count is simply Poisson. `gains` turn sums of weights into effective counts.
    """

    variances: Array
    gains: Array | float = 1.0


class CountLaw:
    """The law of all bins of a layout.

    Counts have the shape (data sets, bins); padding bins expect and hold one event, which adds nothing.
    """

    def __init__(self, plans: Sequence[ChannelPlan], layout: Layout) -> None:
        self._plans, self._ranges, self._padding = plans, layout.bin_ranges, layout.padding
        self.blinded, self.gaussian = np.zeros((2, layout.bins), dtype=bool)
        for plan in plans:
            bins, region = self._ranges[plan.channel.name], plan.channel.region
            self.blinded[bins] = False if region is None else ~region.bin_mask(plan.edges).ravel()
            self.gaussian[bins] = plan.channel.least_squares & ~self.blinded[bins]
        self.poisson = ~(self.blinded | self.gaussian)
        self._all_poisson = bool(self.poisson.all())

    def observed(self, data: Dataset, gains: Mapping[str, float]) -> tuple[Array, BinErrors | None]:
        """The counts and variances of a matched data set."""
        counts, variances = np.ones((1, len(self._padding))), None
        for plan in self._plans:
            histogram, bins = data[plan.channel.name], self._ranges[plan.channel.name]
            counts[0, bins] = histogram.counts.ravel()
            if histogram.weighted or plan.channel.least_squares:
                variances = np.full(counts.shape, np.nan) if variances is None else variances
                variances[0, bins] = (histogram.counts if histogram.variances is None else histogram.variances).ravel()
        if variances is not None and (errorless := self.gaussian & ~(variances[0] > 0)).any():
            raise DataError(
                f"{self.place(int(np.argmax(errorless)))}: least squares needs a positive variance in every bin; "
                "merge bins, give variances, or use the likelihood"
            )
        if variances is None:
            return counts, None
        by_bin = np.ones(len(self._padding))
        for name in gains.keys() & self._ranges.keys():
            by_bin[self._ranges[name]] = gains[name]
        return counts, BinErrors(variances, by_bin)

    def histogram(self, plan: ChannelPlan, counts: Array, errors: BinErrors | None) -> Histogram:
        """One channel's part of a row of counts."""
        bins, shape = self._ranges[plan.channel.name], [len(axis) - 1 for axis in plan.edges] or -1
        if errors is None or np.isnan(errors.variances[0, bins]).all():
            return Histogram(counts[bins].reshape(shape), *plan.edges)
        variances = np.nan_to_num(errors.variances[0, bins]).reshape(shape)
        return Histogram(counts[bins].reshape(shape), *plan.edges, variances=variances)

    def terms(
        self, expected: Array, counts: Array, errors: BinErrors | None, exact: Array | None, stiffness: float
    ) -> PoissonTerms:
        """Half the deviance or chi-square, and its derivatives by the expected counts."""
        if self._all_poisson and errors is None:
            return poisson_terms(expected, counts, exact, stiffness)
        gains = 1.0 if errors is None else errors.gains
        expected, counts = expected * gains, counts * gains
        terms = poisson_terms(np.where(self.poisson, expected, 1), np.where(self.poisson, counts, 1), exact, stiffness)
        # A blinded bin has no count, but its expectation may not go negative either.
        depth = np.minimum(expected, 0) * self.blinded
        residual, weight = depth, stiffness * (depth < 0)
        if errors is not None:
            residual = np.where(self.gaussian, expected - counts, depth)
            weight = np.where(self.gaussian, 1 / errors.variances, weight)
        violation = (0 if terms.violation is None else terms.violation) - depth.sum(axis=1)
        value, slope = terms.value + 0.5 * np.vecdot(weight * residual, residual), terms.slope + weight * residual
        return PoissonTerms(value, slope * gains, np.where(self.poisson, terms.weight, weight) * gains**2, violation)

    def constant(self, counts: Array) -> float:
        """What makes half the deviance the negative log-likelihood. Half a chi-square is left as it is."""
        return saturated(counts[self.poisson & ~self._padding])

    def errors_of_new_data(self, expected: Array, errors: BinErrors | None) -> BinErrors | None:
        """Least-squares bins keep the variances that were observed, or else take those of Poisson counts."""
        if errors is None and not self.gaussian.any():
            return None
        errors = errors or BinErrors(expected)
        return BinErrors(np.where(self.gaussian, errors.variances, np.nan), errors.gains)

    def random(self, expected: Array, errors: BinErrors | None, count: int, rng: np.random.Generator) -> Array:
        """`count` random rows. A channel without a yield keeps its number of events."""
        counts = random_counts(np.broadcast_to(expected, (count, expected.shape[1])), rng)
        counts[:, self._padding] = 1
        for plan in self._plans:
            if not plan.channel.extended:
                bins = self._ranges[plan.channel.name]
                size = expected[:, bins].sum(axis=1, keepdims=True)
                counts[:, bins] = (
                    rng.multinomial(round(size[0, 0]), expected[:, bins] / size, count) if size.all() else 0
                )
        if errors is not None:
            counts[:, self.gaussian] = rng.normal(
                expected[:, self.gaussian], np.sqrt(errors.variances[:, self.gaussian]), (count, self.gaussian.sum())
            )
        return counts

    def place(self, index: int) -> str:
        """Where a bin is, for a message."""
        name, bins = next((name, bins) for name, bins in self._ranges.items() if bins.start <= index < bins.stop)
        return f"channel {name!r}, {position('bin', index - bins.start, bins.stop - bins.start)}"
