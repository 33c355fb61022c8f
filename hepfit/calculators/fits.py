"""The fits that every frequentist calculator starts from."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.calculators.protocol import Likelihood, StatisticalModel
from hepfit.calculators.statistics import Statistic
from hepfit.core.errors import DataError, FitError, ModelError, unknown
from hepfit.core.result import fit_flags
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.engine.covariance import Covariance, error_inflation
from hepfit.engine.minimize import Minimizer, minimize
from hepfit.engine.objective import Minimum, Task
from hepfit.engine.profile import CLEARLY_LOWER, Profile


@dataclass(frozen=True)
class ObservedFits:
    """The free fit of the observed data, and the fit with the parameter of interest at zero if it was asked for.

    `inflation` is what weights do to the variance of the parameter of interest.
    """

    task: Task
    free: Minimum
    null: Minimum | None
    inflation: float
    flags: tuple[str, ...]

    @property
    def q0(self) -> float:
        """Twice the log-likelihood ratio of the free fit to the one at zero."""
        return 2 * max(float((self.null or self.free).value[0] - self.free.value[0]), 0) / self.inflation


class Question:
    """A model, data and a parameter of interest. That parameter is free here, and has no upper bound."""

    def __init__(
        self,
        model: StatisticalModel,
        data: Any,
        poi: str | Parameter | None,
        minimizer: Minimizer,
        *,
        varying: Sequence[str] = (),
        scanned: Sequence[str] = (),
    ) -> None:
        name = poi.name if isinstance(poi, Parameter) else poi or model.poi
        if name is None:
            raise ModelError("the model has no parameter of interest; give `poi` to the Model or to the calculator")
        if name not in model.parameters:
            raise ModelError(f"the parameter of interest is absent: {unknown('parameter', name, model.parameters)}")
        self.model, self.data, self.poi, self.minimizer = model, data, name, minimizer
        self.parameter = model.parameters[name]
        self.likelihood = model.likelihood(data, varying=(name, *varying), scanned=scanned)
        self.position = self.likelihood.positions[name]

    def task(self, lower: float, likelihood: Likelihood | None = None) -> Task:
        """The free fit of each data set, with the parameter of interest bounded only by `lower`."""
        task = (self.likelihood if likelihood is None else likelihood).task()
        task.lower[:, self.position], task.upper[:, self.position] = lower, np.inf
        task.start[:, self.position] = max(self.parameter.value, lower)
        return task

    def conditional(self, value: float, likelihood: Likelihood | None = None, start: Array | None = None) -> Minimum:
        """The fit with the parameter of interest at `value`. It is infinite if that makes the data impossible."""
        task = self.task(-np.inf, likelihood)
        task = (task if start is None else task.starting(start)).fixing(self.position, value)
        return self._checked(
            minimize(self.likelihood if likelihood is None else likelihood, task, minimizer=self.minimizer),
            value,
        )

    def observed(self, lower: float, *, null: bool) -> ObservedFits:
        """The fits of the observed data."""
        likelihood, task = self.likelihood, self.task(lower)
        free = minimize(likelihood, task, minimizer=self.minimizer)
        if not np.isfinite(free.value[0]):
            likelihood.check(task.start[0])
        at_zero = None
        if null and free.converged[0] and free.x[0, self.position] == 0:
            at_zero = free
        elif null:
            at_zero = self.conditional(0.0, start=free.x if free.converged[0] else None)
            if at_zero.converged[0] and not (free.converged[0] and free.value[0] < at_zero.value[0] + CLEARLY_LOWER):
                free.improve(
                    np.zeros(1, dtype=int),
                    minimize(likelihood, task.starting(at_zero.x), minimizer=self.minimizer),
                )
        if not free.converged[0]:
            raise FitError(f"the fit with {self.poi!r} free did not converge; `model.fit(data)` shows where it ends")
        covariance = Covariance(likelihood, task, free, likelihood.unconstrained)
        at_bound, undetermined = (
            likelihood.names(covariance.at_bound),
            likelihood.names(covariance.undetermined),
        )
        if null:
            # Every deficit ends at zero, and the statistics that compare with zero allow for that.
            at_bound = tuple(name for name in at_bound if name != self.poi)
        flags = fit_flags(at_bound, undetermined, bool(free.at_wall[0]), likelihood.excluded)
        inflation = error_inflation(
            likelihood, task.starting(free.x), self.position, likelihood.score_variance(free.x[0])
        )
        return ObservedFits(task, free, at_zero, inflation, flags)

    def truth(self, value: float, start: Array | None = None) -> Array:
        """The parameters to generate data from: the fit to the data at `value`, or else the declared values."""
        if self.data is not None and value == 0:
            return self.background(self.observed(0.0, null=True))
        if self.data is None:
            x = self.likelihood.start.copy()
            x[self.position] = value
            return x
        found = self.conditional(value, start=None if start is None else start[None])
        if not found.converged[0]:
            raise ModelError(f"the model cannot describe the data at all with {self.poi} = {value:g}")
        return found.x[0]

    def background(self, fits: ObservedFits) -> Array:
        """The parameters without signal that describe the observed data best."""
        null = fits.null if fits.null is not None else self.conditional(0.0, start=fits.free.x)
        if not null.converged[0]:
            # An event where only signal is expected rules out zero itself, but the limit towards it exists.
            null = self.conditional(1e-9 * fits.free.x[0, self.position], start=fits.free.x)
        if not null.converged[0]:
            raise FitError(f"the data are impossible for {self.poi!r} near zero, so there is no background to expect")
        x = null.x[0].copy()
        x[self.position] = 0
        return x

    def profile(
        self, lower: float, fits: ObservedFits | None, truth: Array | None, known: Sequence[str] = ()
    ) -> Profile:
        """The profile of the observed data if there are `fits`, followed by that of the Asimov data at `truth`.

        The Asimov fits hold the parameters `known` at the truth.
        """
        likelihood, points, values = self.likelihood, [], []
        if fits is not None:
            points, values = [fits.free.x[0]], [fits.free.value[0]]
        if truth is not None:
            asimov = likelihood.asimov(truth)
            likelihood = asimov if fits is None else likelihood.joined(asimov)
            with np.errstate(all="ignore"):
                points, values = (
                    [*points, truth],
                    [*values, asimov.value(truth[None], np.zeros(1, dtype=int))[0]],
                )
        inflation = 1.0 if fits is None else fits.inflation
        task = self.task(lower, likelihood)
        for position in (likelihood.positions[name] for name in known):
            task.lower[-1, position] = task.upper[-1, position] = points[-1][position]
        profile = Profile(
            likelihood,
            task,
            np.array(points),
            np.array(values),
            self.position,
            self.poi,
            self.minimizer,
            inflation,
        )
        profile.several_valleys = likelihood.bends(self.poi)
        return profile

    def signal_only(self, fits: ObservedFits) -> tuple[str, ...]:
        """The free parameters, such as a mass, on which nothing depends when there is no signal."""
        likelihood, task, null = self.likelihood, fits.task, fits.null
        candidates = likelihood.unconstrained & (task.lower[0] < task.upper[0])
        candidates[self.position] = False
        if null is None or not null.converged[0] or not (candidates & (null.gradient[0] == 0)).any():
            return ()
        with np.errstate(all="ignore"):
            information = likelihood.evaluate(null.x, task.datasets, np.zeros(1, dtype=bool)).curvature.diagonal()[0]
        return likelihood.names(candidates & (information == 0) & ~likelihood.dormant(null.x[0]))

    def _checked(self, found: Minimum, value: float) -> Minimum:
        if not found.converged[0]:
            if np.isfinite(found.value[0]):
                raise FitError(f"the fit with {self.poi!r} fixed at {value:g} did not converge")
            # Impossible data make the likelihood zero; any other reason is a fault of the model.
            with contextlib.suppress(DataError):
                self.likelihood.check(found.x[0])
            found.value[0] = np.inf
        return found


def statistic_values(statistic: Statistic, profile: Profile, values: Array, datasets: Array) -> tuple[Array, Array]:
    """The statistic that tests each of `values` on its data set, and its slope."""
    if statistic.bounded and (values < 0).any():
        raise ModelError(f"{statistic.name} cannot test the negative value {values.min():g}")
    rise, slope = profile.rise(values, datasets)
    counts = statistic.counts(profile.estimates[datasets], values)
    return np.where(counts, rise, 0), np.where(counts, slope, 0)
