"""Significances, scans and intervals from the profile likelihood."""

from typing import Any, Unpack

import numpy as np
from scipy.special import ndtri

from hepfit.calculators.fits import Question, statistic_values
from hepfit.calculators.inversion import unified_interval
from hepfit.calculators.protocol import StatisticalModel
from hepfit.calculators.results import ProfileScan, Significance
from hepfit.calculators.sampler import Sampler, ToyOptions, Toys
from hepfit.calculators.statistics import FOR_INTERVALS, Q0, STATISTICS, Statistic, statistic_named
from hepfit.calculators.toy_inversion import toy_interval
from hepfit.calculators.toy_results import ToySignificance
from hepfit.core.checks import confidence_level, points
from hepfit.core.errors import DataError, ModelError, quoted
from hepfit.core.frozen import read_only
from hepfit.core.result import ONE_SIGMA, Interval, interval_flags
from hepfit.core.variables import Parameter
from hepfit.engine.minimize import Minimizer

_SCAN_POINTS = 41
_SCAN_SIGMAS = 3.0


class ProfileCalculator:
    """Asks about one parameter, with all others profiled, by the asymptotic formulae or by toys.

    Parameters
    ----------
    model, data
        As for `Model.fit`.
    poi
        The parameter of interest, in place of the model's. Its upper bound is lifted.
    toys, **options
        The number of toys at each point, or "exact" to sum over all outcomes. See `ToyOptions`.
    minimizer
        "minuit" does every fit by MIGRAD, as a check.

    >>> import hepfit as hf
    >>> model = hf.Model(hf.Parameter("s", 5.0) + 10, poi="s")
    >>> round(ProfileCalculator(model, 25).significance().z, 3)
    3.977
    """

    def __init__(
        self,
        model: StatisticalModel,
        data: Any,
        *,
        poi: str | Parameter | None = None,
        toys: Toys | None = None,
        minimizer: Minimizer = "newton",
        **options: Unpack[ToyOptions],
    ) -> None:
        if data is None:
            raise DataError("no data were given; AsimovCalculator needs none")
        self._question = Question(model, data, poi, minimizer)
        self._sampler = Sampler.of(self._question, toys, options)

    def significance(self) -> Significance:
        """The discovery significance, which is zero for a deficit. Without toys it is sqrt(q0)."""
        question = self._question
        fits = question.observed(Q0.lower_bound, null=True)
        q0, flags = fits.q0, fits.flags
        if np.isinf(q0):
            flags += ("the data are impossible without signal",)
        elif q0 > 0 and (signal_only := question.signal_only(fits)):
            flags += (f"a local significance, of the excess nearest to the start of {quoted(signal_only)}",)
        best_fit, sampler = float(fits.free.x[0, question.position]), self._sampler
        if sampler is None:
            return Significance.asymptotic(question.poi, q0, best_fit, "asymptotic q0", flags)
        (distribution,) = sampler.run([sampler.ensemble(Q0, 0.0, question.background(fits), q0)])
        return ToySignificance.of(question.poi, distribution, best_fit, f"q0, {sampler.label}", flags)

    def scan(self, values: Any = None, *, statistic: str | None = None) -> ProfileScan:
        """A statistic at each of `values`, which by default span three sigma either side of the best fit.

        `statistic` is "t_mu", "ttilde_mu", "q_mu" or "qtilde_mu". By default it is twice the rise of the
        NLL above the best fit that respects the parameter's declared lower bound.
        """
        chosen, lower = self._statistic(statistic, [name for name in STATISTICS if name != Q0.name])
        fits = self._question.observed(lower, null=False)
        profile = self._question.profile(lower, fits, None)
        if values is None:
            ends = np.array(profile.likelihood_interval(_SCAN_SIGMAS))
            fallback = profile.estimates[0] + _SCAN_SIGMAS * profile.sigma[0] * np.array([-1, 1])
            first, last = np.where(np.isfinite(ends), ends, fallback)
            values = np.linspace(first, last, _SCAN_POINTS)
        values = points(values, "scanned value")
        if statistic is None and (values < lower).any():
            raise ModelError(
                f"{values.min():g} is below the bound {lower:g} of {self._question.poi!r}; statistic='t_mu' lifts it"
            )
        q, _ = profile.consistently(lambda: statistic_values(chosen, profile, values, np.zeros(len(values), dtype=int)))
        return ProfileScan(
            self._question.poi,
            values,
            read_only(q),
            float(profile.estimates[0]),
            statistic or "profile likelihood",
            fits.flags,
        )

    def interval(self, cl: float = ONE_SIGMA, *, statistic: str | None = None, precision: float = 0.02) -> Interval:
        """A two-sided interval.

        By default it is the likelihood-ratio (MINOS) interval above the parameter's declared lower bound.
        "t_mu" lifts that bound. "ttilde_mu" gives the unified interval of a parameter that cannot be
        negative, which also covers correctly close to zero. With toys that is the default for a parameter
        bounded at zero, and "t_mu" for any other; each end is found to `precision`, relative to the width.
        """
        question, alpha = self._question, 1 - confidence_level(cl)
        if self._sampler is not None and statistic is None:
            statistic = "ttilde_mu" if question.parameter.bounds[0] == 0 else "t_mu"
        chosen, lower = self._statistic(statistic, FOR_INTERVALS)
        fits = question.observed(lower, null=chosen.bounded)
        profile = question.profile(lower, fits, question.background(fits) if chosen.bounded else None)
        ends = (
            unified_interval(chosen, profile, alpha)
            if chosen.bounded
            else profile.likelihood_interval(-ndtri(alpha / 2))
        )
        method = f"asymptotic {statistic}" if statistic else "profile likelihood"
        interval = Interval(
            question.poi,
            float(profile.estimates[0]),
            *ends,
            cl,
            method,
            fits.flags + profile.flags(ends) + interval_flags(ends, (lower, np.inf)),
        )
        if self._sampler is None:
            return interval
        return toy_interval(self._sampler, chosen, interval, fits.free.x[0], precision, fits.flags)

    def _statistic(self, name: str | None, allowed: Any) -> tuple[Statistic, float]:
        if name is None:
            return STATISTICS["t_mu"], self._question.parameter.bounds[0]
        statistic = statistic_named(name, allowed)
        return statistic, statistic.lower_bound
