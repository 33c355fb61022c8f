"""Tests and limits with L(s+b) / L(b), from its Gaussian approximation or its distribution by FFT."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr, ndtri_exp

from hepfit.calculators.batch import statistic_of_each
from hepfit.calculators.checkpoint import seed_of_run
from hepfit.calculators.fits import Question
from hepfit.calculators.inversion import excess_over
from hepfit.calculators.protocol import Likelihood
from hepfit.calculators.ratio_distributions import FFTRatio, GaussianRatio, Lattice, Mixture, RatioDistribution
from hepfit.calculators.results import BAND_SIGMAS, CLsTest, Significance
from hepfit.calculators.rules import RULES, Rule
from hepfit.calculators.sampler import ToyOptions, nuisance_flags, split_nuisances
from hepfit.calculators.statistics import FIXED_RATIO, RATIO, Statistic
from hepfit.core.errors import FitError, ModelError, unknown
from hepfit.core.typing import Array
from hepfit.engine.roots import find_crossings

DISTRIBUTIONS = {RATIO.name: ("gaussian", "fisher"), FIXED_RATIO.name: ("fft", "gaussian")}
"""Those of each statistic, with the default first."""
_LABELS = {"gaussian": "Gaussian approximation", "fisher": "Gaussian approximation with Fisher's sigma", "fft": "FFT"}
_COARSE, _MANY_TIES = 0.01, 0.05
# Slopes span many lattice steps, and limits are sought to five digits, since the tails jump.
_SECANT, _DIGITS, _VANISHING_LIMIT = 3e-3, 5, 1e-3


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class RatioTest(CLsTest):
    """`signal` and `background` are the statistic's distributions. `q_asimov` and `sigma` play no part: NaN."""

    signal: RatioDistribution = field(repr=False)
    background: RatioDistribution = field(repr=False)


@dataclass(frozen=True)
class _Hypotheses:
    q: float
    signal: RatioDistribution
    background: RatioDistribution
    flags: tuple[str, ...] = ()

    def log_p(self, rule: Rule, sigmas: float | None = None) -> float:
        """For the observed data, or for background that fluctuates up by `sigmas`."""
        q = self.q if sigmas is None else self.background.upper_quantile(float(ndtr(sigmas)))
        return min(float(rule.log_p(self.signal.log_tail(q), self.background.log_tail(q))), 0.0)


class RatioTester:
    """Answers one question with a ratio. Each hypothesis has the parameters that toys would be made from."""

    def __init__(self, question: Question, statistic: Statistic, distribution: str | None, options: ToyOptions) -> None:
        allowed, likelihood = DISTRIBUTIONS[statistic.name], question.likelihood
        self._question, self._statistic = question, statistic
        self._distribution = allowed[0] if distribution is None else distribution
        if self._distribution not in allowed:
            raise ModelError(unknown(f"distribution of {statistic.name}", self._distribution, allowed))
        treatments = ("conditional", "prior")[: 1 + (statistic == FIXED_RATIO)]
        if (nuisance := options.get("nuisance", "conditional")) not in treatments:
            raise ModelError(unknown("treatment of nuisance parameters without toys", nuisance, treatments))
        if likelihood.score_variance(likelihood.start) is not None:
            raise ModelError("the distribution of the ratio is unknown for weighted data; use qtilde_mu")
        self._from_priors, self._entropy = nuisance == "prior", seed_of_run(options.get("rng", 0), None)
        fixed = statistic == FIXED_RATIO
        averaged, held = split_nuisances(question, from_priors=self._from_priors) if fixed else ((), ())
        self.method = f"{statistic.name}, {_LABELS[self._distribution]}"
        self.method += " over priors" * bool(averaged) + ", nuisance parameters fixed" * bool(held)
        self.flags = (
            *nuisance_flags(
                "fixed, as declared in the ratio and as fitted in each hypothesis, with no uncertainty", held
            ),
            *nuisance_flags("fixed as declared in the ratio, and averaged over their priors", averaged),
        )

    def test(self, value: float, background: Array, flags: tuple[str, ...]) -> RatioTest:
        """The test of one signal strength."""
        found, rule = self._hypotheses(value, background), RULES["cls"]
        clsb, clb = found.signal.tail(found.q), found.background.tail(found.q)
        return RatioTest(
            self._question.poi,
            value,
            math.exp(found.log_p(rule)),
            clsb.p,
            clb.p,
            tuple(math.exp(found.log_p(rule, sigmas)) for sigmas in BAND_SIGMAS),
            found.q,
            np.nan,
            np.nan,
            self.method,
            flags + self.flags + found.flags + _scatter("CLs+b", clsb.p, clsb.error),
            signal=found.signal,
            background=found.background,
        )

    def significance(self, value: float, background: Array, best_fit: float, flags: tuple[str, ...]) -> Significance:
        """From P(q <= observed) without signal."""
        found = self._hypotheses(value, background, discovery=True)
        tail, log_p = found.background.tail(found.q, upper=False), found.background.log_tail(found.q, upper=False)
        z, method = max(float(-ndtri_exp(log_p)), 0.0), f"{self.method}, signal {value:g}"
        flags += self.flags + found.flags + _scatter("p", tail.p, tail.error)
        return Significance(self._question.poi, z, tail.p, log_p / math.log(10), found.q, best_fit, method, flags)

    def limits(self, rule: Rule, alpha: float, guess: Array, background: Array) -> tuple[Array, tuple[str, ...]]:
        """The limits for each of `rule.sigmas` and then the observed one, starting from their asymptotic `guess`."""
        levels, flags = [*rule.sigmas, None], dict[str, None]()

        @functools.cache
        def log_p(value: float, index: int) -> float:
            found = self._hypotheses(value, background)
            flags.update(dict.fromkeys(found.flags))
            return found.log_p(rule, levels[index])

        def excess(values: Array, which: Array) -> tuple[Array, Array]:
            def at(pairs: Array) -> Array:
                rounded = [[float(f"{value:.{_DIGITS}e}") for value in row] for row in pairs[0]]
                return np.array([[log_p(*point) for point in zip(row, which, strict=True)] for row in rounded])

            return excess_over(alpha, at, values[None], np.ones(1), _SECANT * values)

        finite = np.isfinite(guess)
        start = np.where(finite, np.maximum(guess, guess[finite].max(initial=0) / 10), 1)
        found = find_crossings(excess, start, np.where(finite, np.inf, 0), _VANISHING_LIMIT * (not rule.relative))
        return np.where(finite, found, np.inf), self.flags + tuple(flags)

    def _hypotheses(self, value: float, background: Array, *, discovery: bool = False) -> _Hypotheses:
        if not value:
            same = GaussianRatio(0.0, 0.0, 0.0, 0.0)
            return _Hypotheses(0.0, same, same)
        truths = self._question.truth(value, background), background
        if self._statistic == FIXED_RATIO:
            return self._fixed(value, truths, discovery)
        q = self._profiled(value, self._question.likelihood, truths[0])
        return _Hypotheses(q, self._gaussian(value, truths[0]), self._gaussian(value, background))

    def _profiled(self, value: float, data: Likelihood, start: Array) -> float:
        (q,) = statistic_of_each(self._question, RATIO, value, data, start)
        if np.isnan(q):
            raise FitError(f"a fit for the ratio at {self._question.poi} = {value:g} did not converge")
        return float(q)

    def _gaussian(self, value: float, truth: Array) -> GaussianRatio:
        """Wald's law: the variance is four times the size of the mean, which is +-(value / sigma)^2."""
        question = self._question
        true_value = float(truth[question.position])
        if self._distribution == "fisher":
            mean = value * (value - 2 * true_value) / question.profile(-np.inf, None, truth).sigma[0] ** 2
        else:
            mean = self._profiled(value, question.likelihood.asimov(truth), truth)
        return _approximation(value, true_value, float(mean), 4 * abs(float(mean)))

    def _fixed(self, value: float, truths: tuple[Array, Array], discovery: bool) -> _Hypotheses:
        likelihood, position = self._question.likelihood, self._question.position
        pair = np.tile(likelihood.start, (2, 1))
        pair[:, position] = value, 0
        # Every hypothesis has the same draws, which keeps the tails smooth in the signal strength.
        signal, null = (
            likelihood.prior_points(x, position, np.random.default_rng(self._entropy))
            if self._from_priors
            else (x[None], np.ones(1), False)
            for x in truths
        )
        weights, rates, observed, counts = likelihood.ratio_terms(pair, np.vstack([signal[0], null[0]]))
        mixtures = [Mixture(rates[2 : 2 + len(signal[0])], *signal[1:]), Mixture(rates[-len(null[0]) :], *null[1:])]
        offset = float((rates[0] - rates[1]).sum())
        with np.errstate(invalid="ignore"):
            q = 2 * (offset - float(counts @ observed))
        if math.isnan(q):
            raise ModelError("the data are impossible both with and without signal at the declared parameters")
        flags = ("the priors are averaged over random draws, not by quadrature",) * signal[2]
        summaries = [(value, mu, *m.moments(weights, offset)) for mu, m in zip((value, 0.0), mixtures, strict=True)]
        if self._distribution == "gaussian":
            return _Hypotheses(q, _approximation(*summaries[0]), _approximation(*summaries[1]), flags)
        if (counts != np.rint(counts)).any():
            raise ModelError("the FFT needs whole numbers of observed events; use distribution='gaussian'")
        for finest in (False, True):
            lattice = Lattice(weights, offset, mixtures, observed, counts, q, finest=finest)
            with_signal, without = (FFTRatio(*head, lattice, m) for head, m in zip(summaries, mixtures, strict=True))
            doubt = (without if discovery else with_signal).doubtful_ties(q, upper=not discovery)
            if doubt <= _MANY_TIES:
                break
        else:
            flags += ("outcomes that only the FFT's rounding ties with the data may make the p-value too large",)
        flags += ("the counts are too large for a fine lattice; use distribution='gaussian'",) * (
            lattice.rounding > _COARSE
        )
        return _Hypotheses(q, with_signal, without, flags)


def _approximation(tested: float, true_value: float, mean: float, variance: float) -> GaussianRatio:
    if not math.isfinite(mean + variance):
        raise ModelError("the ratio is not Gaussian where one hypothesis expects no events; use the FFT or toys")
    return GaussianRatio(tested, true_value, mean, variance)


def _scatter(name: str, p: float, error: float) -> tuple[str, ...]:
    return (f"the draws leave {name} uncertain by {100 * error / p:.2g}%",) if error else ()
