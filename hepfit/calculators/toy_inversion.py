"""Tests by toys, and their inversion into limits and intervals."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

from hepfit.calculators.inversion import limit_flags
from hepfit.calculators.rules import Rule
from hepfit.calculators.sampled import SampledDistribution, Tail
from hepfit.calculators.sampler import Sampler
from hepfit.calculators.statistics import Statistic
from hepfit.calculators.toy_results import (
    ToyCLsTest,
    ToyInterval,
    ToyUpperLimit,
    expected_tail,
    failure_flags,
    tested_tail,
)
from hepfit.core.checks import positive_number
from hepfit.core.errors import ModelError
from hepfit.core.result import Interval, interval_flags
from hepfit.core.typing import Array
from hepfit.engine.noisy_roots import NoisyRoots, find_noisy_crossings
from hepfit.engine.roots import find_crossings

# Band edges rest on rarer toys, so their precision is allowed to be worse by this factor for each sigma.
_LEEWAY = 1.7
_IMPRECISE = "the requested precision was not reached; use more toys"


def toy_test(
    sampler: Sampler, statistic: Statistic, value: float, background: Array, flags: tuple[str, ...], repeat: int = 0
) -> ToyCLsTest:
    """The test of one signal strength."""
    truth = sampler.question.truth(value, background) if value else background
    q = sampler.observed(statistic, value, truth)
    # At zero the two hypotheses are one.
    distributions = sampler.run(
        [sampler.ensemble(statistic, value, x, q, repeat) for x in (truth, background)[: 1 + bool(value)]]
    )
    return ToyCLsTest.of(
        sampler.question.poi, distributions[0], distributions[-1], f"{statistic.name}, {sampler.label}", flags
    )


def toy_limit(
    sampler: Sampler,
    statistic: Statistic,
    rule: Rule,
    cl: float,
    guess: Array,
    background: Array,
    precision: float,
    flags: tuple[str, ...],
) -> ToyUpperLimit:
    """The limits for each of `rule.sigmas` and then the observed one, starting from their asymptotic `guess`."""
    tests: list[ToyCLsTest] = []
    if sampler.count is not None:
        # With fewer, less than three toys are expected in the tail that sets the lowest edge of the band.
        sampler = copy.copy(sampler)
        sampler.count = max(sampler.count or 0, math.ceil(3 / ((1 - cl) * ndtr(rule.sigmas.min()))))

    def excess(value: float) -> tuple[Array, Array]:
        tests.append(test := toy_test(sampler, statistic, value, background, flags, len(tests)))
        if rule.relative and test.background.tail(test.q).bound:
            raise ModelError("the data lie so far below the background that no toy without signal reaches them")
        tails = [expected_tail(test.signal, test.background, n, relative=rule.relative) for n in rule.sigmas]
        return _in_sigmas([*tails, tested_tail(test.signal, test.background, test.q, relative=rule.relative)], cl)

    finite = np.isfinite(guess)
    limits, errors, precise = guess.copy(), np.zeros(len(guess)), True
    if finite.any():
        sigma = np.maximum(guess[finite], guess[finite].max() / 4) / np.maximum(-ndtri((1 - cl) / 2), 1)
        leeway = _LEEWAY ** abs(np.append(rule.sigmas, 0))[finite]

        def of_finite(value: float) -> tuple[Array, Array]:
            return tuple(part[finite] for part in excess(value))  # type: ignore[return-value]

        found = _crossings(
            sampler,
            of_finite,
            np.maximum(guess[finite], sigma / 4),
            1 / sigma,
            leeway * positive_number(precision, "precision"),
            0.0,
            0.0,
        )
        limits[finite], errors[finite], precise = found.roots, found.errors, found.precise
    chosen = rule.constrained(limits)
    *edges, (observed, observed_error) = zip(limits[chosen].tolist(), errors[chosen].tolist(), strict=True)
    # Edges that coincide, as they do for few events, may be out of order within their errors.
    expected, expected_errors = zip(*sorted(edges), strict=True)
    failed = sum(test.failed for test in tests)
    return ToyUpperLimit(
        sampler.question.poi,
        observed,
        expected,
        cl,
        f"{rule.label}, {statistic.name}, {sampler.label}",
        flags + limit_flags(limits, rule) + failure_flags(failed) + (_IMPRECISE,) * (not precise),
        observed_error=observed_error,
        expected_errors=expected_errors,
        failed=failed,
        tests=tuple(sorted(tests, key=lambda test: test.value)),
    )


def toy_interval(
    sampler: Sampler, statistic: Statistic, guess: Interval, best: Array, precision: float, flags: tuple[str, ...]
) -> ToyInterval:
    """The profile construction: the values whose p-value, from toys at their conditional fit, is above 1 - cl."""
    distributions: list[SampledDistribution] = []
    lower, centre = statistic.lower_bound, guess.best_fit

    def excess(value: float) -> tuple[Array, Array]:
        truth = sampler.question.truth(value, best)
        q = sampler.observed(statistic, value, truth)
        distributions.extend(sampler.run([sampler.ensemble(statistic, value, truth, q, len(distributions))]))
        return _in_sigmas([distributions[-1].tail(q)], guess.cl)

    ends, errors, precise = np.array([guess.lower, guess.upper]), np.zeros(2), True
    sigmas = -ndtri((1 - guess.cl) / 2)
    width = abs(ends[np.isfinite(ends)] - centre).max(initial=0)
    for side, direction in enumerate((-1, 1)):
        if np.isinf(ends[side]):
            continue
        if direction < 0 and statistic.bounded and (centre == lower or excess(lower)[0][0] < 0):
            ends[side] = lower
            continue
        reach = max(abs(ends[side] - centre), width / 4)
        start = np.array([max(centre + direction * reach, (lower + centre) / 2 if ends[side] == lower else lower)])
        found = _crossings(
            sampler,
            excess,
            start,
            np.array([direction * sigmas / reach]),
            np.array([positive_number(precision, "precision")]),
            centre,
            lower,
        )
        ends[side], errors[side], precise = found.roots[0], found.errors[0], precise and found.precise
    failed, (low, high) = sum(distribution.failed for distribution in distributions), ends.tolist()
    return ToyInterval(
        guess.parameter,
        centre,
        low,
        high,
        guess.cl,
        f"{statistic.name}, {sampler.label}",
        flags + interval_flags((low, high), (lower, np.inf)) + failure_flags(failed) + (_IMPRECISE,) * (not precise),
        lower_error=float(errors[0]),
        upper_error=float(errors[1]),
        failed=failed,
        distributions=tuple(sorted(distributions, key=lambda distribution: distribution.tested)),
    )


def _in_sigmas(tails: list[Tail], cl: float) -> tuple[Array, Array]:
    """How far each probability is beyond 1 - cl, and its error, on the scale of `inversion.excess_over`."""
    # A bound stands for about three toys where there were none; half a toy is a fairer estimate.
    p, error = np.array(
        [(tail.p / 6, tail.p / 3) if tail.bound and tail.p < 1 else (tail.p, tail.error) for tail in tails]
    ).T
    z = -ndtri(np.maximum(p, 1e-100) / 2)
    return z + ndtri((1 - cl) / 2), error * math.sqrt(math.pi / 2) * np.exp(z * z / 2)


def _crossings(
    sampler: Sampler,
    excess: Callable[[float], tuple[Array, Array]],
    guess: Array,
    slope: Array,
    precision: Array,
    inside: float,
    lower: float,
) -> NoisyRoots:
    """The roots of `excess`, which is negative at `inside`: by fitting lines to toys, or by bisection if exact."""
    if sampler.count is not None:
        return find_noisy_crossings(excess, guess, slope, precision, lower)
    exact, direction = functools.cache(excess), np.sign(slope)

    def outwards(distances: Array, which: Array) -> tuple[Array, Array]:
        here, there = (
            np.array(
                [
                    exact(max(float(inside + direction[i] * d * nudge), lower))[0][i]
                    for d, i in zip(distances, which, strict=True)
                ]
            )
            for nudge in (1, 1 - 1e-6)
        )
        return here, (here - there) / (1e-6 * distances)

    distances = find_crossings(outwards, abs(guess - inside), np.where(direction < 0, inside - lower, np.inf), 1e-4)
    return NoisyRoots(inside + direction * distances, np.zeros(len(guess)), precise=True)
