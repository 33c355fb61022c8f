"""Asymptotic tests of a signal strength, and their inversion into limits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from hepfit.calculators.asymptotic import log_tail
from hepfit.calculators.fits import statistic_values
from hepfit.calculators.rules import Rule
from hepfit.calculators.statistics import Statistic
from hepfit.core.typing import Array
from hepfit.engine.profile import Profile

_NUDGE = 1e-6
# A limit below this fraction of its first estimate, itself about two sigma, is zero within rounding.
_VANISHING_LIMIT = 1e-4


def observed_tails(statistic: Statistic, q: Any, q_asimov: Any) -> tuple[Any, Any]:
    """log CLs+b and log CLb. The Asimov data under background give the tested value in units of sigma."""
    reach = np.sqrt(q_asimov)
    return log_tail(statistic, q, reach, 0.0), log_tail(statistic, q, reach, reach)


def expected_tails(sigmas: Any, q_asimov: Any) -> tuple[Any, Any]:
    """log CLs+b and log CLb for background that fluctuates up by `sigmas`."""
    return log_ndtr(sigmas - np.sqrt(q_asimov)), log_ndtr(sigmas)


def excess_over(
    alpha: float, log_p: Callable[[Array], Array], q: Array, slope: Array, step: Array
) -> tuple[Array, Array]:
    """How far `log_p(q)` is beyond `alpha`, and the slope of that, on a scale of sigmas that is nearly linear."""
    with np.errstate(all="ignore"):
        here, there = -ndtri_exp(log_p(np.stack([q, np.maximum(q + slope * step, 0)], axis=1)) - np.log(2))
        return np.where(np.isinf(q).any(axis=0), np.inf, here + ndtri(alpha / 2)), (there - here) / step


def upper_limits(statistic: Statistic, rule: Rule, profile: Profile, alpha: float) -> Array:
    """The expected limits for `rule.sigmas`, then the observed one if `profile` has observed data too."""
    asimov, bands = len(profile.task) - 1, rule.sigmas
    sigmas = np.append(bands, np.zeros(asimov))
    # The depth at which a Gaussian measurement is excluded, with the observed one taken for a band edge.
    if asimov:
        sigmas[-1] = profile.estimates[0] / profile.sigma[0]
    targets = sigmas - ndtri_exp(np.log(alpha) - rule.log_p(0.0, log_ndtr(sigmas)))
    limit = np.where((targets > 0) | (np.arange(len(sigmas)) == len(bands)), np.inf, 0)
    guess = np.maximum(targets, 0.1) * np.append(np.full(len(bands), profile.sigma[asimov]), profile.sigma[:asimov])

    def excess(values: Array, which: Array) -> tuple[Array, Array]:
        count, with_observed = len(values), int(which[-1] == len(bands))
        datasets = np.append(np.full(count, asimov), np.zeros(with_observed, dtype=int))
        q, slope = statistic_values(statistic, profile, np.append(values, values[count - with_observed :]), datasets)

        def log_p(nudged: Array) -> Array:
            result = rule.log_p(*expected_tails(sigmas[which], nudged[0]))
            if with_observed:
                result[:, -1] = rule.log_p(*observed_tails(statistic, nudged[1, :, -1], nudged[0, :, -1]))
            return result  # type: ignore[no-any-return]

        pairs = np.stack([np.arange(count), np.append(np.arange(count - 1), len(q) - 1)])
        return excess_over(alpha, log_p, q[pairs], slope[pairs], _NUDGE * values)

    return profile.consistently(lambda: profile.crossings(excess, guess, limit, _VANISHING_LIMIT * (not rule.relative)))


def unified_interval(statistic: Statistic, profile: Profile, alpha: float) -> tuple[float, float]:
    """The values that a two-sided bounded statistic does not reject; `profile` has observed, then Asimov data."""

    def excess(values: Array) -> tuple[Array, Array]:
        q, slope = statistic_values(statistic, profile, np.tile(values, 2), np.repeat([0, 1], len(values)))
        step = np.full(len(values), _NUDGE * profile.sigma[0])
        return excess_over(
            alpha,
            lambda q: log_tail(statistic, q[0], np.sqrt(q[1]), 0.0),
            q.reshape(2, -1),
            slope.reshape(2, -1),
            step,
        )

    return profile.interval(excess, -ndtri(alpha / 2))


def limit_flags(unconstrained: Array, rule: Rule) -> tuple[str, ...]:
    """What to say about limits that are not ordinary numbers."""
    limits, observed = unconstrained[rule.constrained(unconstrained)], unconstrained[len(rule.sigmas) :]
    flags = {
        "the power constraint sets the observed limit": (observed < limits[-1]).any(),
        "an infinite limit means that no signal, however large, is excluded": np.isinf(limits).any(),
        "a limit of 0 means that every positive signal is excluded: the interval is empty": (limits == 0).any(),
    }
    return tuple(text for text, applies in flags.items() if applies)
