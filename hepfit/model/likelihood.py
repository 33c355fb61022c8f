"""A compiled model bound to a batch of data sets: what fits and calculators work on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hepfit.core.checks import position
from hepfit.core.data import Dataset, Events, Histogram
from hepfit.core.errors import DataError, ModelError, located
from hepfit.core.typing import Array
from hepfit.engine.curvature import Curvature
from hepfit.engine.indexing import rows_of
from hepfit.engine.objective import SOFT, Point, Task
from hepfit.model.events import EventBatch
from hepfit.model.poisson import NEGLIGIBLE_COUNT, random_counts, saturated
from hepfit.model.structure import Structure


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The negative log-likelihood of each data set, less a constant that makes it small and precise.

    It is an `Objective` of the engine. `counts` and `auxiliary` have one row for each data set, and `events`
    has one batch for each unbinned channel. `variances` belongs to weighted histograms, and is NaN elsewhere.
    `excluded` counts the events that lay outside each channel's range. For weighted data the function is also
    multiplied by `gain`, the effective number of events for each unit of weight, because the minimiser's
    tolerances assume that one half is one sigma.
    """

    structure: Structure
    counts: Array
    auxiliary: Array
    events: Sequence[EventBatch]
    variances: Array | None = None
    excluded: Mapping[str, float] = field(default_factory=dict)
    gain: float = 1.0

    @classmethod
    def of(cls, structure: Structure, data: Dataset, excluded: Mapping[str, float]) -> Likelihood:
        """The likelihood of one data set that has been matched to the model."""
        layout = structure.layout
        counts, variances = np.ones((1, layout.bins)), None
        for name, bins in layout.bin_ranges.items():
            counts[0, bins] = data[name].counts.ravel()
            if data[name].weighted:
                variances = np.full(counts.shape, np.nan) if variances is None else variances
                variances[0, bins] = data[name].variances.ravel()
        batches = []
        for term in structure.unbinned:
            events = data[term.channel.name]
            if events.weights is not None and not events.weights.all():
                events = events.select(events.weights != 0)
            columns = [events[observable.name][None] for observable in term.channel.observables]
            weights = None if events.weights is None else events.weights[None]
            batches.append(
                EventBatch(
                    columns,
                    weights,
                    np.array([len(events)]),
                    events.variances[None] if events.weighted else None,
                )
            )
        likelihood = cls(
            structure,
            counts,
            structure.auxiliary.measured(data.auxiliary),
            batches,
            variances,
            excluded,
            _gain(data),
        )
        if structure.binned and (impossible := structure.binned.always_empty & (counts[0] >= NEGLIGIBLE_COUNT)).any():
            index = int(np.argmax(impossible))
            raise DataError(
                f"{likelihood._place(index)}: {counts[0, index]:g} events are observed where no sample can expect any"
            )
        return likelihood

    @classmethod
    def blank(cls, structure: Structure, sizes: Mapping[str, float]) -> Likelihood:
        """A stand-in to generate data from: it knows only the number of events in channels without a yield."""
        counts = np.zeros((1, structure.layout.bins))
        for name, bins in structure.layout.bin_ranges.items():
            counts[0, bins.start] = sizes.get(name, 0)
        events = [
            EventBatch([], np.full((1, 1), sizes.get(term.channel.name, 0.0)), np.zeros(1, int))
            for term in structure.unbinned
        ]
        return cls(structure, counts, structure.auxiliary.measured({}), events)

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def start(self) -> Array:
        """The declared values of the parameters, as a vector."""
        return self.structure.start

    @property
    def positions(self) -> Mapping[str, int]:
        """Where each parameter sits in a vector."""
        return self.structure.layout.positions

    @property
    def kinks(self) -> Array:
        """The parameters whose interpolation has a corner at zero."""
        return self.structure.kinks

    @property
    def batch_size(self) -> int:
        """How many rows are best evaluated together."""
        return self.structure.batch_size

    @property
    def unconstrained(self) -> Array:
        """Which parameters have no constraint of their own."""
        return ~self.structure.auxiliary.constrained

    def names(self, chosen: Array) -> tuple[str, ...]:
        """The parameters that a mask over the vector picks, in the model's order."""
        names = self.structure.names
        return tuple(names[index] for index in np.flatnonzero(chosen[self.structure.order]).tolist())

    def task(self) -> Task:
        """The fit of each data set, with the declared start and bounds."""
        return Task.of(self.start, self.structure.lower, self.structure.upper, np.arange(len(self)))

    def value(self, x: Array, datasets: Array, stiffness: float = SOFT) -> Array:
        """The function at each row of `x`."""
        structure = self.structure
        value = np.zeros(len(x)) + structure.auxiliary.value(x, rows_of(self.auxiliary, datasets), stiffness)
        if structure.binned:
            value += structure.binned.value(x, rows_of(self.counts, datasets), stiffness)
        for term, events in zip(structure.unbinned, self.events, strict=True):
            value += term.value(x, events, datasets, stiffness)
        return value * self.gain

    def evaluate(self, x: Array, datasets: Array, exact: Array, stiffness: float = SOFT) -> Point:
        """The function with its derivatives."""
        point = self._without_events(x, datasets, exact, stiffness, None)
        for term, events in zip(self.structure.unbinned, self.events, strict=True):
            term.add(point, x, events, datasets, exact, stiffness)
        if self.gain == 1:
            return point
        return Point(
            point.value * self.gain,
            point.gradient * self.gain,
            point.curvature.scaled(self.gain),
            point.violation,
        )

    def alternatives(self, x: Array, datasets: Array, free: Array) -> tuple[Array, Array]:
        """Starting points beyond the fold of a one-sided systematic, where a lower minimum may lie."""
        if self.structure.second_minima is None:
            return datasets[:0], x[:0]
        return self.structure.second_minima.starts(
            x, rows_of(self.counts, datasets), rows_of(self.auxiliary, datasets), free
        )

    def nll(self, value: float) -> float:
        """A value of the first data set's function, as the negative log-likelihood of pyhf and RooFit."""
        binned = saturated(self.counts[0, ~self.structure.layout.padding]) if self.structure.binned else 0.0
        return float(value) / self.gain + binned + self.structure.auxiliary.constant(self.auxiliary[0])

    def score_variance(self, x: Array) -> Curvature | None:
        """The variance of the first data set's gradient if it is weighted; otherwise that is the Hessian."""
        if self.variances is None and all(events.variances is None for events in self.events):
            return None
        with np.errstate(all="ignore"):
            curvature = self._without_events(
                x[None], np.zeros(1, dtype=int), np.zeros(1, dtype=bool), 0.0, self.variances
            ).curvature
            for term, events in zip(self.structure.unbinned, self.events, strict=True):
                term.add_score_variance(curvature.shared, x[None], events)
        return curvature.scaled(self.gain**2)

    def joined(self, other: Likelihood) -> Likelihood:
        """This one's data sets followed by those of `other`."""
        events = [EventBatch.concatenate(pair) for pair in zip(self.events, other.events, strict=True)]
        return Likelihood(
            self.structure,
            np.vstack([self.counts, other.counts]),
            np.vstack([self.auxiliary, other.auxiliary]),
            events,
            gain=self.gain,
        )

    def asimov(self, x: Array) -> Likelihood:
        """The data set in which every measurement has its expected value at `x`."""
        values, events = self.structure.named(x), []
        for term, observed in zip(self.structure.unbinned, self.events, strict=True):
            with located(f"channel {term.channel.name!r}"):
                events.append(term.asimov(values, observed.totals[0]))
        return Likelihood(
            self.structure,
            self._expected_counts(x[None]),
            self.structure.auxiliary.expected(x[None]),
            events,
            gain=self.gain,
        )

    def sample(self, x: Array, count: int, rng: np.random.Generator) -> Likelihood:
        """`count` random data sets at `x`. A channel without a yield keeps the size of the first data set."""
        structure, expected = self.structure, self._expected_counts(x[None])
        counts = np.where(structure.layout.padding, 1.0, random_counts(expected.repeat(count, axis=0), rng))
        for plan in structure.plans:
            if plan.bins and not plan.channel.extended:
                bins = structure.layout.bin_ranges[plan.channel.name]
                size = expected[0, bins].sum()
                counts[:, bins] = rng.multinomial(round(size), expected[0, bins] / size, count) if size else 0
        events = []
        for term, observed in zip(structure.unbinned, self.events, strict=True):
            with located(f"channel {term.channel.name!r}"):
                events.append(term.sample(structure.named(x), observed.totals[0], count, rng))
        return Likelihood(structure, counts, structure.auxiliary.sample(x[None], count, rng), events)

    def yields(self, x: Array) -> dict[str, dict[str, Array]]:
        """The expected events in each bin, by channel and label. An unbinned channel counts as one bin."""
        structure, values, batches = self.structure, self.structure.named(x), iter(self.events)
        if structure.binned:
            with np.errstate(all="ignore"):
                cells = structure.binned.templates.yields(x[None], 0).cells[0, 0].reshape(-1, structure.layout.bins)
        result = {}
        for plan in structure.plans:
            bins = structure.layout.bin_ranges.get(plan.channel.name)
            observed = next(batches).totals[0] if bins is None else self.counts[0, bins].sum()
            result[plan.channel.name] = found = {row.label: cells[z, bins] for z, row in enumerate(plan.rows)}
            for part in plan.components:
                events = part.weight if bins is None else part.weight * part.shape.marginal(plan.box)
                found[part.label] = np.full(plan.bins or 1, 1 if plan.channel.extended else observed) * events.evaluate(
                    values
                )
        return result

    def dataset(self, index: int = 0) -> Dataset:
        """One data set, as users see it."""
        structure, channels, batches = self.structure, dict[str, Events | Histogram](), iter(self.events)
        for plan in structure.plans:
            if plan.bins:
                counts = self.counts[index, structure.layout.bin_ranges[plan.channel.name]]
                channels[plan.channel.name] = Histogram(
                    counts.reshape([len(axis) - 1 for axis in plan.edges] or -1), *plan.edges
                )
            else:
                columns, weights = next(batches).dataset(index)
                names = [observable.name for observable in plan.channel.observables]
                channels[plan.channel.name] = Events(
                    dict(zip(names, columns, strict=True)), weights=weights, variances=weights
                )
        return Dataset(channels, auxiliary=structure.auxiliary.reported(self.auxiliary[index]))

    def check(self, x: Array) -> None:
        """Raise an error that says why the first data set's likelihood is undefined at `x`, if it is."""
        structure, values = self.structure, self.structure.named(x)
        expected = self._expected_counts(x[None])[0]
        if (impossible := (expected <= 0) & (self.counts[0] >= NEGLIGIBLE_COUNT)).any():
            index = int(np.argmax(impossible))
            raise ModelError(
                f"{self._place(index)}: {self.counts[0, index]:g} events are observed where none are expected"
            )
        for term, events in zip(structure.unbinned, self.events, strict=True):
            with located(f"channel {term.channel.name!r}"):
                term.check(values, events)
        for constraint in structure.auxiliary.constraints:
            mean = constraint.mean.evaluate(values)
            if not np.isfinite(mean) or (constraint.family == "poisson" and mean <= 0 < constraint.observed):
                found = constraint.target.evaluate(values)
                raise ModelError(f"the constraint {constraint.name!r} needs a positive value, not {found:g}")

    def _without_events(
        self, x: Array, datasets: Array, exact: Array, stiffness: float, variances: Array | None
    ) -> Point:
        structure = self.structure
        if structure.binned:
            point = structure.binned.evaluate(x, rows_of(self.counts, datasets), exact, stiffness, variances)
        else:
            point = Point(np.zeros(len(x)), np.zeros(x.shape), Curvature(np.zeros((*x.shape, x.shape[1]))))
        structure.auxiliary.add(point, x, rows_of(self.auxiliary, datasets), exact, stiffness)
        return point

    def _expected_counts(self, x: Array) -> Array:
        if self.structure.binned is None:
            return np.empty((len(x), 0))
        with np.errstate(all="ignore"):
            expected = self.structure.binned.predict(x, self.counts[:1]).expected
        # A fit against a wall ends within rounding of it, on either side.
        if (bad := ~(expected > -1e-5) | np.isinf(expected)).any():
            row, index = np.argwhere(bad)[0]
            for plan in self.structure.plans:
                with located(f"channel {plan.channel.name!r}"):
                    for component in plan.components:
                        component.shape.check(self.structure.named(x[row]))
            raise ModelError(
                f"{self._place(index)}: the expected count is {expected[row, index]:g}, which is negative or undefined"
            )
        return np.maximum(expected, 0)

    def _place(self, index: int) -> str:
        name, bins = next(
            (name, b) for name, b in self.structure.layout.bin_ranges.items() if b.start <= index < b.stop
        )
        return f"channel {name!r}, {position('bin', index - bins.start, bins.stop - bins.start)}"


def _gain(data: Dataset) -> float:
    weighted = [entry for entry in data.values() if entry.weighted]
    total, variance = sum(entry.total for entry in weighted), sum(entry.variances.sum() for entry in weighted)
    if weighted and not (total > 0 and variance > 0):
        raise DataError(f"the weights sum to {total:g} with the variance {variance:g}; both must be positive")
    return float(total / variance) if weighted else 1.0
