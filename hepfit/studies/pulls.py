"""How far a fit moves each constrained parameter, and how much it narrows it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepfit.core.errors import FitError, ModelError
from hepfit.core.frozen import read_only
from hepfit.core.result import Result
from hepfit.core.table import Table
from hepfit.core.typing import Array
from hepfit.model.fit import FitResult
from hepfit.studies.prefit import Prefit


@dataclass(frozen=True, repr=False, eq=False)
class Pulls(Result):
    """For each of `names`, in units of its pre-fit error: its distance from its measurement, and its error.

    The constraint of a parameter at a bound is NaN.
    """

    names: tuple[str, ...]
    pulls: Array
    constraints: Array
    flags: tuple[str, ...] = ()

    def table(self) -> Table:
        rows = [(n, *pull_cells(p, c)) for n, p, c in zip(self.names, self.pulls, self.constraints, strict=True)]
        return Table("Pulls and constraints", ("parameter", "pull", "constraint"), rows, self.flags)


def pulls(fit: FitResult) -> Pulls:
    """The pull and constraint of every free parameter that has an auxiliary measurement of its own.

    pull = (fitted - measured) / pre-fit error, and constraint = post-fit error / pre-fit error. A log-normal
    constraint is judged in the logarithm; a Poisson one of n counts has the relative error 1 / sqrt(n).

    >>> import hepfit as hf
    >>> b = hf.Parameter("b", 100.0)
    >>> fit = hf.Model(b, constraints=[hf.GaussianConstraint(b, 100, 10)]).fit(100)
    >>> pulls(fit).constraints.round(3)
    array([0.707])
    """
    require_converged(fit)
    _, _, pull, constraint = estimates(fit, fit.free, Prefit.of(fit, fit.free))
    measured = np.flatnonzero(~np.isnan(pull))
    names = tuple(fit.free[index] for index in measured)
    return Pulls(names, read_only(pull[measured]), read_only(constraint[measured]), fit.flags)


def estimates(fit: FitResult, names: Sequence[str], before: Prefit) -> tuple[Array, Array, Array, Array]:
    """The values, errors, pulls and constraints of the parameters `names`."""
    values, errors = (np.array([by_name[name] for name in names]) for by_name in (fit.values, fit.errors))
    return values, errors, before.pulls(values), errors / before.errors(values)


def require_converged(fit: FitResult) -> None:
    """Refuse anything but a fit that has found a minimum."""
    if not isinstance(fit, FitResult):
        raise ModelError(f"the result of `model.fit(data)` is needed, not a {type(fit).__name__}")
    if not fit.converged:
        raise FitError("the fit did not converge, so its nuisance parameters cannot be judged")


def pull_cells(pull: float, constraint: float) -> tuple[str, str]:
    """A pull and a constraint as text."""
    return "-" if np.isnan(pull) else f"{pull:+z.2f}", "-" if np.isnan(constraint) else f"{constraint:.2f}"
