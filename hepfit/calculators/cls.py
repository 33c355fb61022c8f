"""CLs tests and upper limits."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Unpack, cast

import numpy as np

from hepfit.calculators.fits import ObservedFits, Question, statistic_values
from hepfit.calculators.inversion import (
    expected_tails,
    limit_flags,
    observed_tails,
    upper_limits,
)
from hepfit.calculators.protocol import StatisticalModel
from hepfit.calculators.ratio import DISTRIBUTIONS, RatioTester
from hepfit.calculators.results import BAND_SIGMAS, CLsScan, CLsTest, Significance, UpperLimit
from hepfit.calculators.rules import rule_named
from hepfit.calculators.sampler import Sampler, ToyOptions, Toys
from hepfit.calculators.statistics import FOR_UPPER_LIMITS, STATISTICS, statistic_named
from hepfit.calculators.toy_inversion import toy_limit, toy_test
from hepfit.calculators.toy_results import ToyCLsScan, ToyCLsTest, ToySignificance
from hepfit.core.checks import confidence_level, finite_number, points, positive_number
from hepfit.core.errors import DataError, ModelError, quoted
from hepfit.core.frozen import read_only
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.engine.minimize import Minimizer
from hepfit.engine.profile import Profile

_SCAN_POINTS = 41
_TOY_SCAN_POINTS = 13
_SCAN_MARGIN = 1.15
_CLEAR_SIGNAL = 3.0
# A limit this far below the lowest band edge takes a deficit of about four sigma.
_SUSPICIOUSLY_STRONG = 0.6


class CLsCalculator:
    """Tests signal strengths and sets upper limits, by the asymptotic formulae or by toys.

    The Asimov data, auxiliary measurements included, come from the fit to the observed data without signal.

    Parameters
    ----------
    model, data
        As for `Model.fit`.
    poi
        The parameter of interest, in place of the model's. Its declared bounds play no part.
    statistic
        "qtilde_mu" bounds the estimate at zero; "q_mu" lets it go negative. "ratio" and
        "fixed_ratio" are L(s+b) / L(b) with the nuisance parameters profiled, or at their declared values.
    distribution
        That of a ratio without toys. "ratio" has "gaussian", the default, with sigma from each hypothesis's
        Asimov data, and "fisher", with sigma from the Fisher matrix. "fixed_ratio" has "fft", the default, and
        "gaussian"; both take `nuisance="prior"`.
    toys, **options
        The number of toys for each hypothesis and point, or "exact" to sum over all outcomes. See `ToyOptions`.
    minimizer
        "minuit" does every fit by MIGRAD, as a check.

    >>> import hepfit as hf
    >>> mu, b = hf.Parameter("mu", 1.0), hf.Parameter("b", 9.0, bounds=(0, None))
    >>> model = hf.Model({"on": 6 * mu + b, "off": b}, poi="mu")
    >>> round(CLsCalculator(model, {"on": 9, "off": 9}).upper_limit().observed, 3)
    1.454
    """

    def __init__(
        self,
        model: StatisticalModel,
        data: Any,
        *,
        poi: str | Parameter | None = None,
        statistic: str = "qtilde_mu",
        distribution: str | None = None,
        toys: Toys | None = None,
        minimizer: Minimizer = "newton",
        **options: Unpack[ToyOptions],
    ) -> None:
        if data is None:
            raise DataError("no data were given; AsimovCalculator needs none")
        self._statistic = statistic_named(statistic, (*FOR_UPPER_LIMITS, *DISTRIBUTIONS))
        # The asymptotic formulae of this one say where to spend the toys.
        self._guide = STATISTICS.get(statistic, STATISTICS["qtilde_mu"])
        self._question = Question(model, data, poi, minimizer)
        self._ratio, self._method = None, f"asymptotic {statistic}"
        if statistic in DISTRIBUTIONS and toys is None:
            self._ratio = RatioTester(self._question, self._statistic, distribution, options)
            self._method = self._ratio.method
            options.pop("nuisance", None)
        elif distribution is not None:
            raise ModelError(f"`distribution` goes with the statistics {quoted(DISTRIBUTIONS)}, and not with toys")
        self._sampler = Sampler.of(self._question, toys, options)

    def test(self, value: float) -> CLsTest:
        """CLs, CLs+b and CLb for the signal strength `value`, and the CLs expected without signal."""
        value = finite_number(value, "the tested value")
        if value < 0:
            raise ModelError(f"CLs tests a signal strength of zero or more, not {value:g}")
        if self._sampler is not None:
            return toy_test(self._sampler, self._statistic, value, self._question.background(self._fits), self._flags)
        if self._ratio is not None:
            return self._ratio.test(value, self._question.background(self._fits), self._flags)
        scan, q, q_asimov = self._scan(np.array([value]))
        cls, clsb, clb = float(scan.cls[0]), float(scan.clsb[0]), float(scan.clb[0])
        sigma = value / float(q_asimov[0]) ** 0.5 if q_asimov[0] else np.nan
        expected = tuple(scan.expected[:, 0].tolist())
        return CLsTest(
            scan.poi,
            value,
            cls,
            clsb,
            clb,
            expected,
            float(q[0]),
            float(q_asimov[0]),
            sigma,
            scan.method,
            scan.flags,
        )

    def significance(self, value: float) -> Significance:
        """Discovery with a ratio, for the signal strength `value`: p = P(q <= observed) without signal.

        Ties count. The result's `q0` is the observed ratio.
        """
        if self._statistic.name not in DISTRIBUTIONS:
            raise ModelError(f"this needs one of the statistics {quoted(DISTRIBUTIONS)}; for q0 use ProfileCalculator")
        question, sampler, value = self._question, self._sampler, positive_number(value, "the signal strength")
        background, best_fit = question.background(self._fits), float(self._fits.free.x[0, question.position])
        if sampler is None:
            return cast("RatioTester", self._ratio).significance(value, background, best_fit, self._flags)
        q = sampler.observed(self._statistic, value, question.truth(value, background))
        (null,) = sampler.run([sampler.ensemble(self._statistic, value, background, q)])
        method = f"{self._statistic.name}, {sampler.label}, signal {value:g}"
        return ToySignificance.of(question.poi, null, best_fit, method, self._flags, upper=False)

    def scan(self, values: Any = None) -> CLsScan:
        """`test` at each of `values`, which by default run from zero to beyond the 95% limit and its band."""
        if values is None:
            limits = upper_limits(self._guide, rule_named("cls"), self._profile(), 0.05)
            if not np.isfinite(limits).any():
                raise ModelError("no signal is excluded, so there is no natural range; give the values to scan")
            count = _SCAN_POINTS if self._sampler is None else _TOY_SCAN_POINTS
            values = np.linspace(0, _SCAN_MARGIN * limits[np.isfinite(limits)].max(), count)
        values = points(values, "tested value")
        if self._sampler is None and self._ratio is None and values.min() >= 0:
            return self._scan(values)[0]
        tests = [self.test(value) for value in values]
        cls, clsb, clb, band = (
            read_only(np.array([getattr(t, key) for t in tests]).T) for key in ("cls", "clsb", "clb", "expected")
        )
        flags = tuple(dict.fromkeys(flag for test in tests for flag in test.flags))
        fields = self._question.poi, values, cls, clsb, clb, band, tests[0].method, flags
        by_toys = tuple(test for test in tests if isinstance(test, ToyCLsTest))
        return ToyCLsScan(*fields, tests=by_toys) if by_toys else CLsScan(*fields)

    def upper_limit(
        self, cl: float = 0.95, *, rule: str = "cls", min_power: float | None = None, precision: float = 0.03
    ) -> UpperLimit:
        """The observed limit and the expected band; no range is needed.

        Parameters
        ----------
        rule
            "cls"; "clsb", the plain p-value; "pcl", that but no lower than the limit which background alone
            beats with the probability `min_power`, by default 16%; or "both", for which the observed and the
            median expected result must both exclude.
        precision
            Toys are spent at points of the calculator's choosing until the observed and the median limit
            have this relative error. Each sigma further out, a band edge may be 1.7 times less precise.
        """
        chosen, profile = rule_named(rule, min_power), self._profile()
        limits = upper_limits(self._guide, chosen, profile, 1 - confidence_level(cl))
        flags = self._flags + profile.flags(limits)
        if self._sampler is not None:
            background = self._question.background(self._fits)
            return toy_limit(self._sampler, self._statistic, chosen, cl, limits, background, precision, flags)
        if self._ratio is not None:
            limits, own = self._ratio.limits(chosen, 1 - cl, limits, self._question.background(self._fits))
            flags += own
        *expected, observed = limits[chosen.constrained(limits)].tolist()
        flags += limit_flags(limits, chosen)
        if observed < _SUSPICIOUSLY_STRONG * expected[0] < np.inf:
            flags += ("the data lie far below the background; check the background model",)
        return UpperLimit(self._question.poi, observed, tuple(expected), cl, f"{chosen.label}, {self._method}", flags)

    @cached_property
    def _fits(self) -> ObservedFits:
        return self._question.observed(self._statistic.lower_bound, null=True)

    @cached_property
    def _measured_shape(self) -> tuple[str, ...]:
        """Free parameters of the signal alone. They mean something only if there is a clear signal to measure."""
        names, fits = self._question.signal_only(self._fits), self._fits
        if names and (fits.q0 < _CLEAR_SIGNAL**2 or fits.free.x[0, self._question.position] <= 0):
            raise ModelError(
                f"a limit needs a definite signal, but {quoted(names)} is free and the data show no signal that "
                "determines it; fix it with `model.fix`, at each value of interest, or give it a constraint"
            )
        return names

    @property
    def _flags(self) -> tuple[str, ...]:
        names = self._measured_shape
        return self._fits.flags + (f"expected values are for the fitted {quoted(names)}",) * bool(names)

    def _profile(self) -> Profile:
        question, lower = self._question, self._statistic.lower_bound
        return question.profile(lower, self._fits, question.background(self._fits), self._measured_shape)

    def _scan(self, values: Array) -> tuple[CLsScan, Array, Array]:
        profile, datasets = self._profile(), np.repeat([0, 1], len(values))
        both, _ = profile.consistently(lambda: statistic_values(self._statistic, profile, np.tile(values, 2), datasets))
        # At zero the two hypotheses are one, and what is left of the statistics is rounding.
        q, q_asimov = np.where(values > 0, both.reshape(2, -1), 0)
        if (undefined := np.isinf(q + q_asimov)).any():
            raise ModelError(
                f"the model cannot describe the data at all with {self._question.poi} = {values[undefined][0]:g}"
            )
        log_clsb, log_clb = observed_tails(self._statistic, q, q_asimov)
        expected = np.subtract(*expected_tails(BAND_SIGMAS[:, None], q_asimov))
        cls, clsb, clb, band = (read_only(np.exp(log)) for log in (log_clsb - log_clb, log_clsb, log_clb, expected))
        return (
            CLsScan(self._question.poi, values, cls, clsb, clb, band, self._method, self._flags),
            q,
            q_asimov,
        )
