"""Nuisance parameters, ranked by how far each moves the parameter of interest."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any, cast

import numpy as np

from hepfit.calculators.fits import Question
from hepfit.core.checks import whole_number
from hepfit.core.errors import FitError, ModelError
from hepfit.core.frozen import read_only
from hepfit.core.result import Result
from hepfit.core.table import Table, number, with_error
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.engine.minimize import Minimizer
from hepfit.model.fit import run_fit
from hepfit.model.inputs import match_data
from hepfit.model.likelihood import Likelihood
from hepfit.model.model import Model
from hepfit.studies.prefit import Prefit
from hepfit.studies.pulls import estimates, pull_cells, require_converged
from hepfit.studies.refits import nuisances, require_error, shift_each

_MOST_RESTARTS = 5


@dataclass(frozen=True, repr=False, eq=False)
class Ranking(Result):
    """Nuisance parameters in the order of their larger post-fit impact. An entry is NaN where there is none.

    Attributes
    ----------
    poi, best_fit, error
        The parameter of interest, fitted without bounds.
    names, values, errors
        The nuisance parameters in that fit.
    pulls, constraints
        As `pulls` defines them.
    prefit_up, prefit_down, postfit_up, postfit_down
        The change of the parameter of interest when the nuisance parameter is held one pre-fit or post-fit error
        above or below its fitted value, and all others are refitted.
    flags
        In words: refits that failed, shifts cut short by a bound, and the flags of the fit.
    """

    poi: str
    best_fit: float
    error: float
    names: tuple[str, ...]
    values: Array
    errors: Array
    pulls: Array
    constraints: Array
    prefit_up: Array
    prefit_down: Array
    postfit_up: Array
    postfit_down: Array
    flags: tuple[str, ...] = ()

    def top(self, count: int) -> Ranking:
        """The first `count` parameters alone."""
        count = whole_number(count, "the number of parameters", 1)
        columns = (field.name for field in fields(self) if isinstance(getattr(self, field.name), np.ndarray))
        return replace(self, names=self.names[:count], **{name: getattr(self, name)[:count] for name in columns})

    def table(self) -> Table:
        impacts = np.column_stack([self.postfit_up, self.postfit_down, self.prefit_up, self.prefit_down])
        rows = [
            (name, *pull_cells(pull, constraint), *(number(impact, 3) for impact in own))
            for name, pull, constraint, own in zip(self.names, self.pulls, self.constraints, impacts, strict=True)
        ]
        header = ("parameter", "pull", "constraint", "post-fit up", "post-fit down", "pre-fit up", "pre-fit down")
        title = f"Impacts on {self.poi} = {' +- '.join(with_error(self.best_fit, self.error))}"
        return Table(title, header, rows, self.flags)


def ranking(
    model: Model,
    data: Any,
    *,
    poi: str | Parameter | None = None,
    n_jobs: int = 1,
    client: Any = None,
    minimizer: Minimizer = "newton",
) -> Ranking:
    """The pull, constraint and impacts of every free nuisance parameter, from up to four refits for each.

    The parameter of interest is free of its bounds. The refits are shared among `n_jobs` processes (-1: one for
    each core), or the workers of a Dask `client`.

    >>> import hepfit as hf
    >>> mu, b = hf.Parameter("mu", 1.0), hf.Parameter("b", 9.0)
    >>> model = hf.Model(6 * mu + b, constraints=[hf.GaussianConstraint(b, 9, 3)], poi="mu")
    >>> ranking(model, 21).postfit_up.round(3)
    array([-0.5])
    """
    if not isinstance(model, Model):
        raise ModelError(f"a ranking needs a Model and its data, not a {type(model).__name__}")
    question = Question(model, data, poi, minimizer)
    likelihood, name, task = cast(Likelihood, question.likelihood), question.poi, question.task(-np.inf)
    dataset, _ = match_data(list(model.channels.values()), data)
    for _ in range(_MOST_RESTARTS):
        fit = run_fit(model, dataset, likelihood, task, minimizer)
        require_converged(fit)
        require_error(fit, name)
        names = nuisances(fit, name)
        before = Prefit.of(fit, names)
        values, errors, pulls, constraints = estimates(fit, names, before)
        targets = np.stack([before.shifted(values, size) for size in (errors, before.errors(values))], axis=1)
        shifts = shift_each(fit, name, names, targets, n_jobs=n_jobs, client=client)
        if shifts.lower is None:
            break
        task = task.starting(shifts.lower[None])
    else:
        raise FitError("the refits of the ranking keep finding lower minima than the best fit")
    postfit, prefit = shifts.changes.transpose(1, 2, 0)
    order = np.lexsort([-np.fmax(*abs(impacts)) for impacts in (prefit, postfit)])
    columns = (read_only(column[order]) for column in (values, errors, pulls, constraints, *prefit, *postfit))
    ranked = tuple(names[index] for index in order)
    return Ranking(name, fit.values[name], fit.errors[name], ranked, *columns, flags=fit.flags + shifts.flags)  # type: ignore[misc, arg-type]
