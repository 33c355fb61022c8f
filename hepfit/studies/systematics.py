"""The size of each systematic uncertainty, three ways, and the breakdown of the total."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from hepfit.core.checks import require_unique, valid_name
from hepfit.core.errors import FitError, ModelError, located, quoted, unknown
from hepfit.core.expression import variables_in
from hepfit.core.frozen import FrozenMap
from hepfit.core.result import Result
from hepfit.core.table import Table, number, with_error
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.engine.covariance import Covariance
from hepfit.engine.minimize import minimize
from hepfit.model.fit import FitResult
from hepfit.studies.prefit import Prefit, prefit_correlation
from hepfit.studies.pulls import estimates, require_converged
from hepfit.studies.refits import nuisances, require_error, shift_each

Members = str | Parameter | Iterable[str | Parameter]

_ROUNDING = 1e-9
_HEADER = ("quadrature", "shift", "covariance")


@dataclass(frozen=True, repr=False, eq=False)
class Systematic(Result):
    """The uncertainty that some `parameters` cause in the parameter of interest; NaN where a way does not apply.

    Attributes
    ----------
    quadrature
        sqrt(total^2 - error^2), where the error is that with these parameters fixed at their fitted values.
    shift
        The change of the estimate on refitting with a parameter held one pre-fit error away, as the mean size of
        up and down. The changes for several parameters are added in quadrature.
    covariance
        The spread of the estimate that the auxiliary measurements of these parameters cause. For one, it is
        |cov(poi, parameter)| / pre-fit error. Only these parts add up in quadrature.
    """

    parameters: tuple[str, ...]
    quadrature: float
    shift: float
    covariance: float

    def table(self) -> Table:
        return Table(f"Uncertainty from {quoted(self.parameters) or 'no parameter'}", _HEADER, [_cells(self)])


@dataclass(frozen=True, repr=False, eq=False)
class Systematics(Result):
    """The breakdown of the error of `poi`. `result[name]` is the `Systematic` of one group.

    Attributes
    ----------
    total, statistical
        The error of the fit, and the error with all systematics fixed. Those are the parameters in `groups` and
        all other constrained ones.
    groups, remaining, combined
        Each group; the constrained parameters that are in none; and all systematics together.
    """

    poi: str
    best_fit: float
    total: float
    statistical: float
    groups: Mapping[str, Systematic]
    remaining: Systematic
    combined: Systematic
    flags: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Systematic:
        return self.groups[name]

    def table(self) -> Table:
        parts = [*self.groups.items(), *[("(remaining)", self.remaining)] * bool(self.remaining.parameters)]
        rows = [(name, *_cells(part)) for name, part in (*parts, ("(all systematics)", self.combined))]
        from_data = _root_of_difference(self.total**2, self.combined.covariance**2)
        rows.append(("(statistical)", number(self.statistical, 3), "-", number(from_data, 3)))
        rows.append(("(total)", number(self.total, 3), "-", number(self.total, 3)))
        title = f"Uncertainties of {self.poi} = {' +- '.join(with_error(self.best_fit, self.total))}"
        return Table(title, ("source", *_HEADER), rows, self.flags)


def systematics(
    fit: FitResult,
    groups: Mapping[str, Members] | Members | None = None,
    *,
    poi: str | Parameter | None = None,
    n_jobs: int = 1,
    client: Any = None,
) -> Systematics:
    """What each systematic, or group of them, adds to the error of the parameter of interest.

    `groups` maps a label to one member or a list of them; a plain list makes each member a group. A member is a
    parameter, its name, a per-bin modifier's name or a glob pattern. By default every constrained parameter and
    per-bin modifier is a group, and the largest comes first.

    >>> import hepfit as hf
    >>> mu, b = hf.Parameter("mu", 1.0), hf.Parameter("b", 9.0)
    >>> model = hf.Model(6 * mu + b, constraints=[hf.GaussianConstraint(b, 9, 3)], poi="mu")
    >>> result = systematics(model.fit(36))
    >>> round(result.statistical, 3), round(result["b"].quadrature, 3)
    (1.0, 0.5)
    """
    require_converged(fit)
    name = poi.name if isinstance(poi, Parameter) else poi or fit.model.poi
    if name is None:
        raise ModelError("the model has no parameter of interest; give `poi` to the Model or to `systematics`")
    if name not in fit.free:
        raise ModelError(unknown("free parameter", name, fit.free))
    require_error(fit, name)
    free = nuisances(fit, name)
    measured = {v.name for v in variables_in([constraint.target for constraint in fit.model.constraints.values()])}
    constrained = [member for member in free if member in measured]
    chosen = _each(fit, constrained) if groups is None else _resolve(fit, groups, free)
    grouped = {member for members in chosen.values() for member in members}
    names = [member for member in free if member in measured or member in grouped]
    sizes = _Sizes(fit, name, names, n_jobs, client)
    parts = [(label, sizes.of(members)) for label, members in chosen.items()]
    if groups is None:
        parts.sort(key=lambda part: -np.nan_to_num(part[1].quadrature))
    return Systematics(
        poi=name,
        best_fit=fit.values[name],
        total=fit.errors[name],
        statistical=math.sqrt(sizes.variance_without(names)),
        groups=FrozenMap(parts),
        remaining=sizes.of([member for member in constrained if member not in grouped]),
        combined=sizes.of(names),
        flags=fit.flags + sizes.flags,
    )


class _Sizes:
    """The three sizes of any group among the parameters `names`."""

    def __init__(self, fit: FitResult, poi: str, names: Sequence[str], n_jobs: int, client: Any) -> None:
        self._fit, self._rows = fit, {name: row for row, name in enumerate(names)}
        likelihood, before = fit.likelihood, Prefit.of(fit, names)
        values, *_ = estimates(fit, names, before)
        targets = before.shifted(values, before.errors(values))[:, None]
        shifts = shift_each(fit, poi, names, targets, n_jobs=n_jobs, client=client)
        if shifts.lower is not None:
            raise FitError(
                f"a refit with {poi!r} unbounded found a lower minimum than this fit, at {poi} = "
                f"{shifts.lower[likelihood.positions[poi]]:g}; start the fit there"
            )
        self._shifts, self.flags = abs(shifts.changes[:, 0]).mean(axis=1), shifts.flags
        self._correlation = prefit_correlation(fit, names)
        self._position = likelihood.positions[poi]
        self._positions = np.array([likelihood.positions[name] for name in names], dtype=int)
        self._minimum = minimize(likelihood, fit.task, warm=True)
        self._score_variance = likelihood.score_variance(self._minimum.x[0])
        self._variance = self.variance_without(())
        # How the estimate follows a measurement is the Hessian's business, whatever the events' weights.
        inverse = Covariance(likelihood, fit.task, self._minimum, likelihood.unconstrained).matrix
        self._responses = self._responses_to_measurements(inverse[self._position, self._positions], before, values)
        if unmeasured := [name for name, width in zip(names, before.widths, strict=True) if np.isnan(width)]:
            self.flags += (f"without a pre-fit error of their own, so with a quadrature only: {quoted(unmeasured)}",)

    def _responses_to_measurements(self, covariances: Array, before: Prefit, values: Array) -> Array:
        """The change of the estimate when each measurement alone moves by its error."""
        known = ~np.isnan(before.widths)
        # The curvature of a Poisson constraint is n / value^2, which keeps the parts summing to the total.
        divisor = before.errors(values) * np.where(before.counted, values, 1)
        scaled = covariances * np.where(before.counted, before.centres, 1)
        scaled = np.divide(scaled, divisor, out=np.zeros(len(values)), where=known & (divisor != 0))
        return np.where(known, np.linalg.solve(self._correlation, scaled), np.nan)

    def variance_without(self, members: Sequence[str]) -> float:
        """The variance of the parameter of interest with `members` fixed at their fitted values."""
        likelihood, positions = self._fit.likelihood, self._positions[[self._rows[name] for name in members]]
        task = self._fit.task.fixing(positions, self._minimum.x[0, positions])
        covariance = Covariance(likelihood, task, self._minimum, likelihood.unconstrained, self._score_variance)
        return float(covariance.variances[self._position])

    def of(self, members: Sequence[str]) -> Systematic:
        """The sizes of one group."""
        rows = np.array([self._rows[name] for name in members], dtype=int)
        correlation = self._correlation[np.ix_(rows, rows)]
        return Systematic(
            parameters=tuple(members),
            quadrature=_root_of_difference(self._variance, self.variance_without(members)),
            shift=float(np.linalg.norm(self._shifts[rows])),
            covariance=math.sqrt(self._responses[rows] @ correlation @ self._responses[rows]),
        )


def _root_of_difference(larger: float, smaller: float) -> float:
    return math.sqrt(max(larger - smaller, 0)) if smaller < larger * (1 + _ROUNDING) else math.nan


def _cells(part: Systematic) -> list[str]:
    return [number(size, 3) for size in (part.quadrature, part.shift, part.covariance)]


def _each(fit: FitResult, names: Sequence[str]) -> dict[str, list[str]]:
    """A group for each of `names`, except that the bins of a modifier stay together."""
    modifiers = {member: modifier for modifier, members in fit.model.groups.items() for member in members}
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(modifiers.get(name, name), []).append(name)
    return groups


def _resolve(fit: FitResult, groups: Mapping[str, Members] | Members, free: Sequence[str]) -> dict[str, list[str]]:
    """The free nuisance parameters in each group."""
    if not isinstance(groups, Mapping):
        require_unique(patterns := _patterns(groups), "group")
        groups = {pattern: pattern for pattern in patterns}
    known = {name: [name] for name in free} | _each(fit, free)
    resolved = {}
    for label, members in groups.items():
        found: list[str] = []
        with located(f"group {valid_name(label, 'group')!r}"):
            for pattern in _patterns(members):
                # An exact name wins, because the brackets in the name of a bin would read as a pattern.
                matches = [pattern] if pattern in known else [name for name in known if fnmatchcase(name, pattern)]
                if not matches:
                    raise ModelError(unknown("free nuisance parameter", pattern, known))
                found += [name for match in matches for name in known[match]]
            if not found:
                raise ModelError("it has no members")
        resolved[label] = list(dict.fromkeys(found))
    return resolved


def _patterns(members: Members) -> list[str]:
    listed = [members] if isinstance(members, str | Parameter) or not isinstance(members, Iterable) else members
    return [member.name if isinstance(member, Parameter) else valid_name(member, "group member") for member in listed]
