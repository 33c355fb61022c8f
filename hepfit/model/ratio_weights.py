"""The likelihood ratio of two fixed hypotheses as a weighted sum of Poisson counts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from hepfit.core.errors import ModelError, located
from hepfit.core.typing import Array
from hepfit.model import generation
from hepfit.model.events import EventBatch
from hepfit.model.priors import Priors
from hepfit.model.unbinned import UnbinnedTerm

if TYPE_CHECKING:
    from hepfit.model.likelihood import Likelihood

_DRAWS = 512
_LEAST_NODES = 8192


def ratio_terms(likelihood: Likelihood, pair: Array, truths: Array) -> tuple[Array, Array, Array, Array]:
    """See `calculators.protocol.Likelihood.ratio_terms`."""
    structure, x = likelihood.structure, np.vstack([pair, truths])
    if any(plan.channel.least_squares or not plan.channel.extended for plan in structure.plans):
        raise ModelError("this distribution needs Poisson counts, so a yield in every channel; use toys")
    if (np.diff(structure.auxiliary.expected(pair), axis=0) != 0).any():
        raise ModelError("this distribution cannot include a constraint on the parameter of interest; use toys")
    parts = []
    if structure.binned:
        used = ~structure.layout.padding & structure.binned.law.poisson
        expected = generation.expected_counts(likelihood, x)[:, used]
        weights = _log_ratio(expected)
        parts.append((weights, expected, weights, likelihood.counts[0, used]))
    for term, events in zip(structure.unbinned, likelihood.events, strict=True):
        with located(f"channel {term.channel.name!r}"):
            parts.append(_of_events(term, events, [structure.named(row) for row in x]))
    weights, expected, observed, counts = (np.concatenate(column, axis=-1) for column in zip(*parts, strict=True))
    return weights, expected, observed[counts > 0], counts[counts > 0]


def prior_points(likelihood: Likelihood, x: Array, poi: int, rng: np.random.Generator) -> tuple[Array, Array, bool]:
    """See `calculators.protocol.Likelihood.prior_points`."""
    priors = Priors(likelihood.structure, likelihood.auxiliary[0], poi)
    try:
        (points, shares), drawn = priors.nodes(x), False
    except ModelError:  # Too many priors for quadrature.
        points, shares, drawn = priors.draw(x, _DRAWS, rng), np.ones(_DRAWS), True
    possible = ~generation.impossible_counts(likelihood, generation.predicted_counts(likelihood, points)).any(axis=1)
    if not possible.any():
        raise ModelError("the priors give a negative expected count almost everywhere")
    return points[possible], shares[possible] / shares[possible].sum(), drawn


def _of_events(
    term: UnbinnedTerm, events: EventBatch, rows: list[Mapping[str, float]]
) -> tuple[Array, Array, Array, Array]:
    channel, intensity = term.channel, term.pdf.intensity({})
    if channel.region is not None:
        intensity = intensity * channel.region.indicator(channel.observables)
    names = [observable.name for observable in channel.observables]

    def at(columns: list[Array], chosen: list[Mapping[str, float]]) -> Array:
        points = dict(zip(names, columns, strict=True))
        return np.array([np.broadcast_to(intensity.evaluate({**row, **points}), columns[0].shape) for row in chosen])

    totals = np.array([term.expected_events(row, 0) for row in rows])
    richer = rows[int(np.argmax(totals[:2]))]
    nodes, masses = (asimov := term.asimov(richer, 0)).dataset(0)[0], np.asarray(asimov.weights)[0]
    if len(names) == 1:
        # Tails of few events are steps in the weight, which need far more nodes than a smooth integral does.
        (observable,) = channel.observables
        edges = np.union1d(nodes[0], np.linspace(observable.low, observable.high, _LEAST_NODES // 2 + 1))
        middle, half = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
        nodes, volumes = [np.concatenate([middle - half / 3**0.5, middle + half / 3**0.5])], np.tile(half, 2)
    else:
        volumes = masses / np.maximum(at(nodes, [richer])[0], 1e-300)
    expected = at(nodes, rows) * volumes
    if not (expected >= -1e-9 * totals.max()).all():
        raise ModelError("the density is negative or undefined for some of the parameters to average over")
    scale = (totals / np.maximum(expected.sum(axis=1), 1e-300))[:, None]
    expected = np.maximum(expected, 0) * scale
    observed, counts = events.dataset(0)
    own = _log_ratio(at(observed, rows[:2]) * scale[:2])
    return _log_ratio(expected), expected, own, np.ones(len(own)) if counts is None else counts


def _log_ratio(expected: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(expected[0] == expected[1], 0.0, np.log(expected[0]) - np.log(expected[1]))
