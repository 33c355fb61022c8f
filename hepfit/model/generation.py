"""New data for a likelihood: Asimov data, toys, and all possible outcomes."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hepfit.core.errors import ModelError, located
from hepfit.core.typing import Array
from hepfit.model.counts import BinErrors
from hepfit.model.events import EventBatch
from hepfit.model.outcomes import distinct_rows, poisson_outcomes
from hepfit.model.priors import Priors

if TYPE_CHECKING:
    from hepfit.model.likelihood import Likelihood

# A fit against a wall ends within rounding of it, on either side.
_ROUNDING = 1e-5
_MOST_REDRAWS = 100
_MOST_COUNTS_THAT_REPEAT = 4
_BLOCK_OF_REPEATS = 2**18
_EVENTS_IN_BLOCK = 2**19


def toy_block(likelihood: Likelihood) -> int:
    """How many toys to make and fit at a time. It depends on the model and data alone, as the toys then do."""
    structure = likelihood.structure
    if (
        _whole_numbers(likelihood)
        and (~structure.layout.padding).sum() + structure.auxiliary.informative.sum() <= _MOST_COUNTS_THAT_REPEAT
    ):
        return _BLOCK_OF_REPEATS
    events = 0.0
    for term, observed in zip(structure.unbinned, likelihood.events, strict=True):
        events += observed.totals[0] or abs(term.expected_events(structure.named(structure.start), 0))
    return int(np.clip(min(max(8 * structure.batch_size, 64), _EVENTS_IN_BLOCK / max(events, 1)), 1, 2**14))


def asimov(likelihood: Likelihood, x: Array) -> Likelihood:
    """The data set in which every measurement has its expected value at `x`."""
    structure, events = likelihood.structure, []
    for term, observed in zip(structure.unbinned, likelihood.events, strict=True):
        with located(f"channel {term.channel.name!r}"):
            events.append(term.asimov(structure.named(x), observed.totals[0]))
    counts = expected_counts(likelihood, x[None])
    return replace(
        likelihood,
        counts=counts,
        auxiliary=structure.auxiliary.expected(x[None]),
        events=events,
        errors=structure.binned.law.errors_of_new_data(counts, likelihood.errors) if structure.binned else None,
        excluded={},
        least_penalty=np.zeros(1) + structure.choices.penalty(x[None]),
    )


def sample(likelihood: Likelihood, x: Array, count: int, rng: np.random.Generator) -> Likelihood:
    """`count` random data sets, at the one row of `x` or each at its own."""
    structure, counts, errors, events = likelihood.structure, np.empty((count, 0)), None, []
    if structure.binned:
        expected = expected_counts(likelihood, x)
        errors = structure.binned.law.errors_of_new_data(expected[:1], likelihood.errors)
        counts = structure.binned.law.random(expected, errors, count, rng)
    for term, observed in zip(structure.unbinned, likelihood.events, strict=True):
        with located(f"channel {term.channel.name!r}"):
            parts = [term.sample(structure.named(row), observed.totals[0], count // len(x), rng) for row in x]
        events.append(parts[0] if len(parts) == 1 else EventBatch.concatenate(parts))
    return _unweighted(likelihood, counts, structure.auxiliary.sample(x, count, rng), events, errors)


def sample_from_priors(likelihood: Likelihood, x: Array, poi: int, count: int, rng: np.random.Generator) -> Likelihood:
    """Random data sets with the constrained parameters drawn from their priors; their measurements stay put."""
    priors = Priors(likelihood.structure, likelihood.auxiliary[0], poi)
    drawn = priors.draw(x, count, rng)
    for _ in range(_MOST_REDRAWS):
        if not (impossible := impossible_counts(likelihood, predicted_counts(likelihood, drawn)).any(axis=1)).any():
            break
        drawn[impossible] = priors.draw(x, int(impossible.sum()), rng)
    return replace(sample(likelihood, drawn, count, rng), auxiliary=likelihood.auxiliary[:1].repeat(count, axis=0))


def outcomes(likelihood: Likelihood, x: Array, prior_poi: int | None) -> tuple[Likelihood, Array]:
    """All likely data sets at `x`, and their probabilities; averaged over the priors if `prior_poi` is given."""
    structure, auxiliary = likelihood.structure, likelihood.structure.auxiliary
    if not _whole_numbers(likelihood, auxiliary=prior_poi is None) or not all(
        p.channel.extended for p in structure.plans
    ):
        raise ModelError(
            "an exact sum needs data that are all Poisson counts, auxiliary measurements included; use toys"
        )
    bins, varied = ~structure.layout.padding, auxiliary.informative & (prior_poi is None)
    points, weights = (
        (x[None], np.ones(1)) if prior_poi is None else Priors(structure, likelihood.auxiliary[0], prior_poi).nodes(x)
    )
    possible = ~impossible_counts(likelihood, predicted_counts(likelihood, points)).any(axis=1)
    if possible.any():
        points, weights = points[possible], weights[possible] / weights[possible].sum()
    means = np.hstack([expected_counts(likelihood, points)[:, bins], auxiliary.expected(points)[:, varied]])
    listed, probability = poisson_outcomes(means, weights)
    counts, measured = np.ones((len(listed), len(bins))), likelihood.auxiliary[:1].repeat(len(listed), axis=0)
    counts[:, bins], measured[:, varied] = np.hsplit(listed, [bins.sum()])
    return _unweighted(likelihood, counts, measured, [], None), probability


def adopt(likelihood: Likelihood, sets: Likelihood) -> Likelihood:
    """`sets` under another model. Measurements that only that model has keep their observed values."""
    own, other = likelihood.structure, sets.structure
    if {plan.channel.name: plan.bins for plan in own.plans} != {plan.channel.name: plan.bins for plan in other.plans}:
        raise ModelError("the models must all have the same channels and bins")
    counts, measured = (np.repeat(array[:1], len(sets), axis=0) for array in (likelihood.counts, likelihood.auxiliary))
    for name, bins in own.layout.bin_ranges.items():
        counts[:, bins] = sets.counts[:, other.layout.bin_ranges[name]]
    theirs = {(c.name, c.family, c.scale): column for column, c in enumerate(other.auxiliary.constraints)}
    for column, constraint in enumerate(own.auxiliary.constraints):
        if (source := theirs.get((constraint.name, constraint.family, constraint.scale))) is not None:
            measured[:, column] = sets.auxiliary[:, source]
    by_name = {term.channel.name: events for term, events in zip(other.unbinned, sets.events, strict=True)}
    batches = (by_name[term.channel.name] for term in own.unbinned)
    events = [EventBatch(batch.columns, batch.weights, batch.sizes, batch.variances) for batch in batches]
    return replace(likelihood, counts=counts, auxiliary=measured, events=events, least_penalty=sets.least_penalty)


def distinct(toys: Likelihood) -> tuple[Likelihood, Array]:
    """One of each kind of data set, and how many there are of it."""
    varied = (toys.auxiliary != toys.auxiliary[0]).any(axis=0)
    if not _whole_numbers(toys, auxiliary=bool(varied.any())):
        return toys, np.ones(len(toys), dtype=int)
    rows, copies = distinct_rows(np.vstack([toys.counts.T, toys.auxiliary.T[varied]]).T)
    return replace(toys, counts=toys.counts[rows], auxiliary=toys.auxiliary[rows]), copies


def expected_counts(likelihood: Likelihood, x: Array) -> Array:
    """The counts that data are drawn around, or an error that says why there are none."""
    structure, expected = likelihood.structure, predicted_counts(likelihood, x)
    if structure.binned is None:
        return expected
    law = structure.binned.law
    if (bad := impossible_counts(likelihood, expected)).any():
        row, index = np.argwhere(bad)[0]
        for plan in structure.plans:
            with located(f"channel {plan.channel.name!r}"):
                for component in plan.components:
                    component.shape.check(structure.named(x[row]))
        raise ModelError(
            f"{law.place(index)}: the expected count is {expected[row, index]:g}, which is negative or undefined"
        )
    return np.where(law.gaussian, expected, np.maximum(expected, 0) * ~law.blinded)


def predicted_counts(likelihood: Likelihood, x: Array) -> Array:
    binned, size = likelihood.structure.binned, 16 * likelihood.batch_size
    if binned is None:
        return np.empty((len(x), 0))
    with np.errstate(all="ignore"):
        return np.concatenate(
            [binned.predict(x[i : i + size], likelihood.counts[:1]).expected for i in range(0, len(x), size)]
        )


def impossible_counts(likelihood: Likelihood, expected: Array) -> Array:
    binned = likelihood.structure.binned
    return ~np.isfinite(expected) | (expected < -_ROUNDING) & (binned is None or ~binned.law.gaussian)


def _whole_numbers(likelihood: Likelihood, *, auxiliary: bool = True) -> bool:
    structure = likelihood.structure
    normal = (
        c.family == "normal" and used
        for c, used in zip(structure.auxiliary.constraints, structure.auxiliary.informative, strict=True)
    )
    counted = structure.binned is not None and not structure.unbinned and not structure.binned.law.gaussian.any()
    return counted and not (auxiliary and any(normal))


def _unweighted(
    likelihood: Likelihood, counts: Array, auxiliary: Array, events: list[EventBatch], errors: BinErrors | None
) -> Likelihood:
    return type(likelihood)(likelihood.structure, counts, auxiliary, events, errors and BinErrors(errors.variances))
