"""The result of a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from hepfit.core.checks import confidence_level
from hepfit.core.data import Dataset
from hepfit.core.errors import FitError, ModelError, unknown
from hepfit.core.frozen import FrozenMap, read_only
from hepfit.core.result import ONE_SIGMA, Interval, Result, fit_flags, interval_flags, plain
from hepfit.core.table import Table, with_error
from hepfit.core.typing import Array
from hepfit.engine.covariance import Covariance, error_inflation
from hepfit.engine.minimize import Minimizer, minimize
from hepfit.engine.objective import Task
from hepfit.engine.profile import Profile
from hepfit.model.likelihood import Likelihood

if TYPE_CHECKING:
    from hepfit.model.model import Model


@dataclass(frozen=True, repr=False, eq=False)
class FitResult(Result):
    """Best-fit values with their errors.

    Attributes
    ----------
    values, errors
        By name, for every parameter. Errors come from the true Hessian, or for weighted data from the
        sandwich estimate. A fixed parameter has the error 0. One that is at a bound or undetermined has NaN,
        because no symmetric error describes it: use `interval`.
    nll
        The negative log-likelihood. Binned terms and constraints keep all constants, as in pyhf; an
        unbinned channel adds yield - sum(log(yield * density)), as in RooFit.
    valid
        Whether gradient and curvature show a minimum in which every free parameter is determined.
    flags
        In words, all that a reader of the numbers must know.
    at_bound, undetermined
        Names of parameters. The errors of the others are those with the ones at a bound held there.
    excluded
        The number of events outside the range, by channel.
    """

    values: Mapping[str, float]
    errors: Mapping[str, float]
    nll: float
    valid: bool
    converged: bool
    flags: tuple[str, ...]
    free: tuple[str, ...]
    at_bound: tuple[str, ...]
    undetermined: tuple[str, ...]
    excluded: Mapping[str, float]
    method: str
    evaluations: int
    model: Model = field(repr=False)
    data: Dataset = field(repr=False)
    likelihood: Likelihood = field(repr=False)
    task: Task = field(repr=False)
    _covariance: Covariance = field(repr=False)
    minimizer: Minimizer = field(repr=False)

    @property
    def named_values(self) -> Mapping[str, float]:
        """The same as `values`; it lets a result stand wherever parameter values are asked for."""
        return self.values

    @cached_property
    def covariance(self) -> Array:
        """The covariance matrix of the parameters in `free`; zero for those at a bound or undetermined."""
        positions = [self.likelihood.positions[name] for name in self.free]
        return read_only(self._covariance.matrix[np.ix_(positions, positions)])

    @cached_property
    def correlation(self) -> Array:
        """The correlation matrix of the parameters in `free`; NaN for those without an error."""
        errors = np.array([self.errors[name] for name in self.free])
        return read_only(self.covariance / np.outer(errors, errors))

    def interval(self, name: str, cl: float = ONE_SIGMA) -> Interval:
        """The profile-likelihood (MINOS) interval of one parameter, within its bounds."""
        if name not in self.free:
            raise ModelError(unknown("free parameter", name, self.free))
        if not self.converged:
            raise FitError("the fit did not converge, so it has no intervals")
        likelihood, position, task = self.likelihood, self.likelihood.positions[name], self.task
        with np.errstate(all="ignore"):
            value = likelihood.value(task.start, task.datasets)
        inflation = error_inflation(likelihood, task, position, likelihood.score_variance(task.start[0]))
        profile = Profile(likelihood, task, task.start, value, position, name, self.minimizer, inflation)
        ends = profile.likelihood_interval(-ndtri((1 - confidence_level(cl)) / 2))
        flags = interval_flags(ends, (task.lower[0, position], task.upper[0, position]))
        flags += profile.flags(ends)
        if profile.revisions:
            flags += (f"the profile has a lower minimum than this fit, at {name} = {profile.estimates[0]:g}",)
        return Interval(name, float(profile.estimates[0]), *ends, cl, "profile likelihood", flags)

    def table(self) -> Table:
        notes = {name: "fixed" if error == 0 else "" for name, error in self.errors.items()} | dict.fromkeys(
            self.free, ""
        )
        notes |= dict.fromkeys(self.at_bound, "at bound") | dict.fromkeys(self.undetermined, "undetermined")
        names = sorted(self.values, key=lambda name: name != self.model.poi)
        rows = [(name, *with_error(self.values[name], self.errors[name]), notes[name]) for name in names]
        verdict = "Valid" if self.valid else "INVALID"
        title = f"{verdict} fit: nll = {self.nll:.4f} ({self.method}, {self.evaluations} evaluations)"
        return Table(title, ("parameter", "value", "error", ""), rows, self.flags)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"covariance": plain(self.covariance)}


def run_fit(model: Model, data: Dataset, likelihood: Likelihood, task: Task, minimizer: Minimizer) -> FitResult:
    """Minimise one likelihood and describe the minimum."""
    found = minimize(likelihood, task, minimizer=minimizer)
    if not np.isfinite(found.value[0]):
        likelihood.check(task.start[0])
        raise FitError("the likelihood is undefined at the starting values, and wherever else it was tried")
    structure, converged = likelihood.structure, bool(found.converged[0])
    score_variance = likelihood.score_variance(found.x[0])
    covariance = Covariance(likelihood, task, found, likelihood.unconstrained, score_variance)
    errors = np.where(covariance.included | (task.lower[0] == task.upper[0]), np.sqrt(covariance.variances), np.nan)

    at_bound, undetermined = likelihood.names(covariance.at_bound), likelihood.names(covariance.undetermined)
    flags = {
        "the fit did not converge; try other starting values, or check that a maximum exists": not converged,
        "the Hessian is not positive definite, so there are no errors": not covariance.ok,
        "errors hold for the chosen function alone; `interval` includes the choice": (task.lower < task.upper)[
            0, likelihood.discrete
        ].any(),
    }
    remarks = fit_flags(at_bound, undetermined, bool(found.at_wall[0]), likelihood.excluded)
    return FitResult(
        values=FrozenMap(structure.named(found.x[0])),
        errors=FrozenMap(structure.named(errors)),
        nll=likelihood.nll(found.x[0], found.value[0]),
        valid=converged and covariance.ok and not undetermined,
        converged=converged,
        flags=tuple(text for text, applies in flags.items() if applies) + remarks,
        free=likelihood.names(covariance.free),
        at_bound=at_bound,
        undetermined=undetermined,
        excluded=FrozenMap(likelihood.excluded),
        method=minimizer + ("" if score_variance is None else ", sandwich errors"),
        evaluations=int(found.evaluations[0]),
        model=model,
        data=data,
        likelihood=likelihood,
        task=task.starting(found.x),
        _covariance=covariance,
        minimizer=minimizer,
    )
