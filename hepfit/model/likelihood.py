"""A compiled model bound to a batch of data sets: what fits and calculators work on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hepfit.core.data import Dataset, Events, Histogram
from hepfit.core.errors import DataError, ModelError, located
from hepfit.core.typing import Array
from hepfit.engine.curvature import Curvature
from hepfit.engine.indexing import rows_of
from hepfit.engine.objective import SOFT, Point, Task
from hepfit.model import generation, ratio_weights
from hepfit.model.binned import BinnedTerm
from hepfit.model.counts import BinErrors
from hepfit.model.events import EventBatch
from hepfit.model.poisson import NEGLIGIBLE_COUNT
from hepfit.model.second_minima import SCAN_POINTS, other_dips, other_valleys
from hepfit.model.structure import Structure


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The negative log-likelihood of each data set, less a constant that makes it small and precise.

    It is an `Objective` of the engine. `counts` and `auxiliary` have one row for each data set, and `events`
    has one batch for each unbinned channel. `excluded` counts the events that lay outside each channel's range.
    A weighted channel's term is multiplied by its entry in `gains`, the effective number of events for each unit
    of weight, so that its say against other channels and constraints does not depend on that unit.
    """

    structure: Structure
    counts: Array
    auxiliary: Array
    events: Sequence[EventBatch]
    errors: BinErrors | None = None
    excluded: Mapping[str, float] = field(default_factory=dict)
    gains: Mapping[str, float] = field(default_factory=dict)
    least_penalty: Array | None = None
    """For each data set. Asimov data must not prefer a simpler function to the one that made them."""

    @classmethod
    def of(cls, structure: Structure, data: Dataset, excluded: Mapping[str, float]) -> Likelihood:
        """The likelihood of one data set that has been matched to the model."""
        channels = (plan.channel for plan in structure.plans)
        gains = {c.name: _gain(c.name, data[c.name]) for c in channels if data[c.name].weighted and not c.least_squares}
        counts, errors = structure.binned.law.observed(data, gains) if structure.binned else (np.empty((1, 0)), None)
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
            structure, counts, structure.auxiliary.measured(data.auxiliary), batches, errors, excluded, gains
        )
        if structure.binned:
            likelihood._require_possible(structure.binned, structure.binned.always_empty, "no sample can expect any")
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
    def magnitudes(self) -> Array:
        """The parameters that a shape requires to be positive, or to keep their sign."""
        return self.structure.magnitudes

    @property
    def discrete(self) -> Array:
        """The parameters that are whole numbers and have no derivative."""
        return self.structure.choices.positions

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

    def bends(self, name: str) -> bool:
        """Whether a yield depends on the parameter other than linearly, which can give several valleys."""
        return name in self.structure.bending

    def task(self) -> Task:
        """The fit of each data set, with the declared start and bounds."""
        return Task.of(self.start, self.structure.lower, self.structure.upper, np.arange(len(self)))

    def value(self, x: Array, datasets: Array, stiffness: float = SOFT) -> Array:
        """The function at each row of `x`."""
        structure = self.structure
        value = np.zeros(len(x)) + structure.auxiliary.value(x, rows_of(self.auxiliary, datasets), stiffness)
        if structure.binned:
            value += structure.binned.value(x, rows_of(self.counts, datasets), self.errors, stiffness)
        for term, events in zip(structure.unbinned, self.events, strict=True):
            value += term.value(x, events, datasets, stiffness) * self.gains.get(term.channel.name, 1.0)
        return value + self._penalty(x, datasets)

    def evaluate(self, x: Array, datasets: Array, exact: Array, stiffness: float = SOFT) -> Point:
        """The function with its derivatives."""
        point = self._without_events(x, datasets, exact, stiffness)
        for term, events in zip(self.structure.unbinned, self.events, strict=True):
            if (gain := self.gains.get(term.channel.name)) is None:
                term.add(point, x, events, datasets, exact, stiffness)
                continue
            own = Point(
                np.zeros(len(x)), np.zeros(x.shape), Curvature(np.zeros(point.curvature.shared.shape)), point.violation
            )
            term.add(own, x, events, datasets, exact, stiffness)
            point.value += gain * own.value
            point.gradient += gain * own.gradient
            point.curvature.shared += gain * own.curvature.shared
            point.violation = own.violation
        if len(self.discrete):
            point.value += self._penalty(x, datasets)
        return point

    def alternatives(self, x: Array, datasets: Array, free: Array, workings: Any = None) -> tuple[Array, Array]:
        """Starts that may lead lower: beyond a one-sided systematic's fold, another option, another coupling."""
        structure, owners, starts = self.structure, datasets[:0], x[:0]
        if structure.second_minima is not None:
            counts, auxiliary = rows_of(self.counts, datasets), rows_of(self.auxiliary, datasets)
            owners, starts = structure.second_minima.starts(x, counts, self.errors, auxiliary, free, workings)
        more = [structure.choices.starts(x, free)] if len(self.discrete) else []
        more += [other_valleys(x, free, position, self.start[position]) for position in structure.couplings]
        for position in structure.rough:
            grid = np.linspace(structure.lower[position], structure.upper[position], SCAN_POINTS)
            more.append(other_dips(self.value, x, datasets, free, position, grid))
        if not more:
            return owners, starts
        return np.concatenate([owners, *(rows for rows, _ in more)]), np.concatenate(
            [starts, *(new for _, new in more)]
        )

    def padded(self, padding: float) -> Likelihood:
        """The likelihood with at least `padding` events in each bin that holds a trace of any."""
        return replace(
            self, counts=np.where(self.counts >= NEGLIGIBLE_COUNT, np.maximum(self.counts, padding), self.counts)
        )

    def dormant(self, x: Array) -> Array:
        """The parameters that have no error at `x` by design: choices, and those of options not chosen."""
        return self.structure.choices.dormant(x)

    def nll(self, x: Array, value: float) -> float:
        """The first data set's negative log-likelihood as pyhf and RooFit define it, from its `value` at `x`."""
        if self.gains:
            plain = replace(self, gains={}, errors=self.errors and BinErrors(self.errors.variances))
            with np.errstate(all="ignore"):
                value = plain.value(x[None], np.zeros(1, dtype=int), 0.0)[0]
        binned = self.structure.binned.law.constant(self.counts[0]) if self.structure.binned else 0.0
        return float(value) + binned + self.structure.auxiliary.constant(self.auxiliary[0])

    def score_variance(self, x: Array) -> Curvature | None:
        """The variance of the first data set's gradient if it is weighted; otherwise that is the Hessian."""
        if not self.gains:
            return None
        with np.errstate(all="ignore"):
            curvature = self._without_events(
                x[None], np.zeros(1, dtype=int), np.zeros(1, dtype=bool), 0.0, score=True
            ).curvature
            for term, events in zip(self.structure.unbinned, self.events, strict=True):
                term.add_score_variance(curvature.shared, x[None], events, self.gains.get(term.channel.name, 1.0))
        return curvature

    def joined(self, *others: Likelihood) -> Likelihood:
        """This one's data sets followed by those of `others`, which were made from it."""
        parts = (self, *others)
        return replace(
            parts[-1],
            counts=np.vstack([part.counts for part in parts]),
            auxiliary=np.vstack([part.auxiliary for part in parts]),
            events=[EventBatch.concatenate(batches) for batches in zip(*(part.events for part in parts), strict=True)],
            least_penalty=np.concatenate(
                [np.zeros(len(p)) if p.least_penalty is None else p.least_penalty for p in parts]
            ),
        )

    def adopt(self, sets: Likelihood) -> Likelihood:
        """The data sets of another model with the same channels, under this one."""
        return generation.adopt(self, sets)

    @cached_property
    def toy_block(self) -> int:
        """How many toys to make and fit at a time."""
        return generation.toy_block(self)

    def asimov(self, x: Array) -> Likelihood:
        """The data set in which every measurement has its expected value at `x`."""
        return generation.asimov(self, x)

    def sample(self, x: Array, count: int, rng: np.random.Generator) -> Likelihood:
        """`count` random data sets at `x`. A channel without a yield keeps the size of the first data set."""
        return generation.sample(self, x[None], count, rng)

    def sample_from_priors(self, x: Array, poi: int, count: int, rng: np.random.Generator) -> Likelihood:
        """Random data sets, with the constrained parameters other than `poi` drawn from their priors."""
        return generation.sample_from_priors(self, x, poi, count, rng)

    def outcomes(self, x: Array, prior_poi: int | None) -> tuple[Likelihood, Array]:
        """All likely data sets and their probabilities; averaged over the priors if `prior_poi` is given."""
        return generation.outcomes(self, x, prior_poi)

    def ratio_terms(self, pair: Array, truths: Array) -> tuple[Array, Array, Array, Array]:
        """The log-likelihood ratio of the two rows of `pair`, as a sum over bins and quadrature nodes."""
        return ratio_weights.ratio_terms(self, pair, truths)

    def prior_points(self, x: Array, poi: int, rng: np.random.Generator) -> tuple[Array, Array, bool]:
        """Copies of `x` and their shares, which average over the priors; and whether they are random."""
        return ratio_weights.prior_points(self, x, poi, rng)

    def distinct(self) -> tuple[Likelihood, Array]:
        """One of each kind of data set, and how many there are of it."""
        return generation.distinct(self)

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
                events = plan.share * (part.weight if bins is None else part.weight * part.shape.marginal(plan.box))
                scale = np.full(plan.bins or 1, 1 if plan.channel.extended else observed)
                found[part.label] = scale * events.evaluate(values)
        return result

    def dataset(self, index: int = 0) -> Dataset:
        """One data set, as users see it."""
        structure, channels, batches = self.structure, dict[str, Events | Histogram](), iter(self.events)
        for plan in structure.plans:
            if plan.bins and structure.binned:
                channels[plan.channel.name] = structure.binned.law.histogram(plan, self.counts[index], self.errors)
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
        if structure.binned:
            self._require_possible(
                structure.binned, generation.expected_counts(self, x[None])[0] <= 0, "none are expected"
            )
        for term, events in zip(structure.unbinned, self.events, strict=True):
            with located(f"channel {term.channel.name!r}"):
                term.check(values, events)
        for constraint in structure.auxiliary.constraints:
            mean = constraint.mean.evaluate(values)
            if not np.isfinite(mean) or (constraint.family == "poisson" and mean <= 0 < constraint.observed):
                found = constraint.target.evaluate(values)
                raise ModelError(f"the constraint {constraint.name!r} needs a positive value, not {found:g}")

    def _penalty(self, x: Array, datasets: Array) -> Array | float:
        penalty = self.structure.choices.penalty(x)
        return penalty if self.least_penalty is None else np.maximum(penalty, self.least_penalty[datasets])

    def _without_events(
        self, x: Array, datasets: Array, exact: Array, stiffness: float, *, score: bool = False
    ) -> Point:
        structure = self.structure
        if structure.binned:
            point = structure.binned.evaluate(
                x, rows_of(self.counts, datasets), self.errors, exact, stiffness, score=score
            )
        else:
            point = Point(np.zeros(len(x)), np.zeros(x.shape), Curvature(np.zeros((*x.shape, x.shape[1]))))
        structure.auxiliary.add(point, x, rows_of(self.auxiliary, datasets), exact, stiffness)
        return point

    def _require_possible(self, binned: BinnedTerm, empty: Array, reason: str) -> None:
        if (impossible := empty & binned.law.poisson & (self.counts[0] >= NEGLIGIBLE_COUNT)).any():
            index = int(np.argmax(impossible))
            raise DataError(f"{binned.law.place(index)}: {self.counts[0, index]:g} events are observed where {reason}")


def _gain(channel: str, data: Any) -> float:
    total, variance = data.total, data.variances.sum()
    if not (total > 0 and variance > 0):
        raise DataError(
            f"channel {channel!r}: the weights sum to {total:g} with the variance {variance:g}; both must be positive"
        )
    return float(total / variance)
