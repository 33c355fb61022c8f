"""What an experiment can expect, from Asimov data."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hepfit.calculators.fits import Question
from hepfit.calculators.inversion import limit_flags, upper_limits
from hepfit.calculators.protocol import StatisticalModel
from hepfit.calculators.results import Combination, Significance, UpperLimit
from hepfit.calculators.rules import rule_named
from hepfit.calculators.statistics import FOR_UPPER_LIMITS, statistic_named
from hepfit.core.checks import confidence_level, finite_number
from hepfit.core.errors import FitError, ModelError, quoted
from hepfit.core.frozen import FrozenMap
from hepfit.core.variables import Parameter
from hepfit.engine.covariance import Covariance
from hepfit.engine.minimize import Minimizer, minimize
from hepfit.engine.profile import Profile


class AsimovCalculator:
    """Median results, from the data set in which every measurement has its expected value.

    Parameters
    ----------
    model
        The declared values of its parameters are taken for the truth.
    data
        If given, the nuisance parameters take the values that fit these data under each hypothesis.
    poi
        The parameter of interest, in place of the model's.
    minimizer
        "minuit" does every fit by MIGRAD, as a check.

    >>> import hepfit as hf
    >>> model = hf.Model(hf.Parameter("s", 10.0) + 1, poi="s")
    >>> round(AsimovCalculator(model).significance().z, 2)
    5.72
    """

    def __init__(
        self,
        model: StatisticalModel,
        data: Any = None,
        *,
        poi: str | Parameter | None = None,
        minimizer: Minimizer = "newton",
    ) -> None:
        self._question = Question(model, data, poi, minimizer)

    def significance(self, mu: float | None = None) -> Significance:
        """The median discovery significance if the true signal is `mu`, by default the declared value."""
        mu = self._true_value(mu)
        if mu <= 0:
            raise ModelError(
                f"an expected significance needs a positive signal, and {self._question.poi} = {mu:g}; pass `mu`"
            )
        profile = self._profile(mu, 0.0)
        (q0,), _ = profile.rise(np.zeros(1), np.zeros(1, dtype=int))
        flags = ("the expected data are impossible without signal",) * bool(np.isinf(q0))
        return Significance.asymptotic(self._question.poi, float(q0), mu, "median, from Asimov q0", flags)

    def upper_limit(
        self, cl: float = 0.95, *, rule: str = "cls", min_power: float | None = None, statistic: str = "qtilde_mu"
    ) -> UpperLimit:
        """The expected limit and its band if there is no signal. `rule` is as for `CLsCalculator`."""
        chosen, tested = rule_named(rule, min_power), statistic_named(statistic, FOR_UPPER_LIMITS)
        limits = upper_limits(tested, chosen, self._profile(0.0, tested.lower_bound), 1 - confidence_level(cl))
        return UpperLimit(
            self._question.poi,
            None,
            tuple(limits[chosen.constrained(limits)].tolist()),
            cl,
            f"{chosen.label}, Asimov {statistic}",
            limit_flags(limits, chosen),
        )

    def sigma(self, mu: float | None = None, *, tested: float | None = None) -> float:
        """The standard deviation of the estimate if the true signal is `mu`, by default the declared value.

        It comes from the Hessian or, given a `tested` value, from (tested - mu)^2 / t_mu on the Asimov data.
        """
        question, mu = self._question, self._true_value(mu)
        profile = self._profile(mu, -np.inf)
        if tested is not None and finite_number(tested, "tested") != mu:
            (rise,), _ = profile.rise(np.array([float(tested)]), np.zeros(1, dtype=int))
            return abs(tested - mu) / math.sqrt(rise) if rise else math.inf
        task = profile.task.starting(profile.best_x)
        found = minimize(profile.objective, task, warm=True, minimizer=question.minimizer)
        covariance = Covariance(profile.objective, task, found, question.likelihood.unconstrained)
        if covariance.undetermined[question.position]:
            return math.inf
        if found.at_wall[0] or not (found.converged[0] and covariance.ok):
            raise FitError(f"the likelihood is no parabola at {question.poi} = {mu:g}; give a `tested` value")
        return math.sqrt(covariance.variances[question.position] * profile.inflation)

    def combination(self, groups: Mapping[str, Sequence[str]] | None = None, *, mu: float | None = None) -> Combination:
        """The expected significance of groups of channels alone and together.

        `groups` names lists of channels, such as a signal region with its control region. By default each
        channel that depends on the parameter of interest is a group, together with all channels that do not.
        """
        question = self._question
        if groups is None:
            signal = [
                name for name in question.model.channels if question.poi in question.model.select(name).parameters
            ]
            groups = {
                name: [name, *(other for other in question.model.channels if other not in signal)] for name in signal
            }
        separate = {}
        for label, channels in groups.items():
            part = question.model.select(*channels)
            if question.poi not in part.parameters:
                raise ModelError(f"the channels {quoted(channels)} do not depend on {question.poi!r}")
            separate[label] = (
                AsimovCalculator(part, question.data, poi=question.poi, minimizer=question.minimizer).significance(mu).z
            )
        combined = self.significance(mu)
        return Combination(
            question.poi, FrozenMap(separate), math.hypot(*separate.values()), combined.z, combined.method
        )

    def _true_value(self, mu: float | None) -> float:
        return self._question.parameter.value if mu is None else finite_number(mu, "mu")

    def _profile(self, mu: float, lower: float) -> Profile:
        question = self._question
        profile = question.profile(lower, None, question.truth(mu))
        if question.data is not None:
            profile.inflation = question.observed(min(mu, 0.0), null=False).inflation
        return profile
