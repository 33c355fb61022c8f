"""Pulls, bias and coverage of a fit, from toys."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepfit.calculators.toy_results import failure_flags
from hepfit.core.checks import whole_number
from hepfit.core.errors import FitError, ModelError, quoted
from hepfit.core.frozen import FrozenMap, read_only
from hepfit.core.result import Result
from hepfit.core.table import Table, number, with_error
from hepfit.core.typing import Array, Seed
from hepfit.engine.covariance import Covariance
from hepfit.engine.curvature import RIGID, Factor
from hepfit.engine.objective import Minimum, Task
from hepfit.model.fit import FitResult
from hepfit.model.likelihood import Likelihood
from hepfit.model.model import Model, Params
from hepfit.studies.components import require_converged
from hepfit.studies.toys import as_batch, known_to, over_toys, refit

# A variance this many times the one with all else fixed may hide a flat direction.
_ORDINARY_INFLATION = 1e3
_VALUES_AT_ONCE = 2**21


@dataclass(frozen=True, repr=False, eq=False)
class ParameterPulls(Result):
    """One parameter over the toys. A pull is (value - truth) / error.

    Attributes
    ----------
    bias
        The mean of value - truth over all converged fits, those at a bound included.
    mean, width, coverage
        Of the pulls; `coverage` is the share within +-1, ideally 68.3%. Toys without an error have no pull.
    at_bound, undetermined
        The numbers of converged toys that have no error, by reason.
    values, errors
        For each converged toy; the error is NaN where there is none.
    """

    name: str
    truth: float
    bias: float
    bias_error: float
    mean: float
    mean_error: float
    width: float
    width_error: float
    coverage: float
    coverage_error: float
    at_bound: int
    undetermined: int
    values: Array = field(repr=False)
    errors: Array = field(repr=False)

    @classmethod
    def of(cls, name: str, truth: float, values: Array, errors: Array, at_bound: int) -> ParameterPulls:
        """From the fits of the toys."""
        pulls = ((values - truth) / errors)[~np.isnan(errors)]
        summary: tuple[float, ...] = (math.nan,) * 6
        if len(pulls) > 1:
            # The error of the width comes from the fourth moment, since pulls need not be Gaussian.
            width, squares = float(pulls.std(ddof=1)), (pulls - pulls.mean()) ** 2
            width_error = _mean(squares)[1] / (2 * width) if width else 0.0
            summary = (*_mean(pulls), width, width_error, *_mean(abs(pulls) <= 1))
        counts = (at_bound, len(values) - len(pulls) - at_bound)
        return cls(name, truth, *_mean(values - truth), *summary, *counts, read_only(values), read_only(errors))  # type: ignore[arg-type, call-arg]

    @property
    def pulls(self) -> Array:
        """The pull of each converged toy, or NaN."""
        return (self.values - self.truth) / self.errors

    def table(self) -> Table:
        pairs = (
            (self.bias, self.bias_error),
            (self.mean, self.mean_error),
            (self.width, self.width_error),
            (self.coverage, self.coverage_error),
        )
        cells = (" +- ".join(with_error(value, error)) if error > 0 else number(value) for value, error in pairs)
        row = (self.name, number(self.truth), *cells, str(self.at_bound), str(self.undetermined))
        header = ("parameter", "truth", "bias", "pull mean", "pull width", "coverage", "at bound", "undetermined")
        return Table(f"Pulls of {self.name}", header, [row])


@dataclass(frozen=True, repr=False, eq=False)
class PullStudy(Result):
    """`parameters` by name, the parameter of interest first. `failed` of the `toys` fits are left out."""

    parameters: Mapping[str, ParameterPulls]
    toys: int
    failed: int
    flags: tuple[str, ...]

    def table(self) -> Table:
        tables = [parameter.table() for parameter in self.parameters.values()]
        title = f"Pulls and bias ({self.toys} toys, {self.failed} failed)"
        return Table(title, tables[0].header, [table.rows[0] for table in tables], self.flags)


def pull_study(
    model: Model,
    *,
    toys: int = 1000,
    params: Params = None,
    fit_model: Model | None = None,
    size: int | Mapping[str, int] | None = None,
    rng: Seed = None,
    n_jobs: int = 1,
    client: Any = None,
) -> PullStudy:
    """Generate toys from `model` at `params`, auxiliary measurements included, and fit each within its bounds.

    Parameters
    ----------
    fit_model
        The model to fit, if it is another. Parameters are matched by name.
    size
        The number of events in channels without a yield.
    n_jobs, client
        The number of processes on this machine, -1 for all cores; or a Dask client.

    >>> import hepfit as hf
    >>> study = pull_study(hf.Model(hf.Parameter("n", 400.0) + 0), toys=10_000, rng=1)
    >>> round(study.parameters["n"].width, 1)
    1.0
    """
    toys = whole_number(toys, "toys", 2)
    if not isinstance(model, Model) or not isinstance(fit_model, Model | None):
        raise ModelError("a pull study needs a Model to generate from, and to fit")
    truth = model.fix(params).release(*(name for name, p in model.parameters.items() if not p.fixed))
    fitted = truth if fit_model is None else fit_model
    # Auxiliary measurements fluctuate in toys only if their parameters are free.
    truth = truth.release(*(name for name, p in fitted.parameters.items() if name in truth.parameters and not p.fixed))
    asimov = truth.asimov(size=size)
    fit, source = fitted.fit(known_to(fitted, asimov)), truth.likelihood(asimov)
    require_converged(fit, "a pull study")
    names = sorted((name for name in fit.free if name in truth.parameters), key=lambda name: name != fitted.poi)
    if not names:
        raise ModelError("no free parameter of the fit has a true value in the model that makes the toys")
    positions = [fit.likelihood.positions[name] for name in names]

    def measure(batch: Likelihood) -> Array:
        if fit_model is not None:
            batch = as_batch(fit, (known_to(fitted, batch.dataset(row)) for row in range(len(batch))))
        found = refit(fit, batch)
        values = np.where(found.converged[:, None], found.x, np.nan)
        return np.stack([values, *_errors(fit, batch, found)], axis=1)[:, :, positions]

    results = over_toys(source, source.start, toys, rng, measure, n_jobs=n_jobs, client=client)
    results = results[~np.isnan(results[:, 0, 0])]
    failed = toys - len(results)
    if 2 * failed >= toys:
        raise FitError(f"the fits of {failed} of {toys} toys failed")
    parameters = {
        name: ParameterPulls.of(name, truth.parameters[name].value, values, errors, int(at_bound.sum()))
        for name, (values, errors, at_bound) in zip(names, results.T, strict=True)
    }
    partial = [name for name, p in parameters.items() if p.at_bound or p.undetermined]
    unmatched = [name for name in fit.free if name not in truth.parameters]
    flags = {
        f"toys without an error have no pull, which distorts the pulls and coverage of {quoted(partial)}": partial,
        f"fitted, but without a true value: {quoted(unmatched)}": unmatched,
    }
    notes = (*failure_flags(failed), *(text for text, applies in flags.items() if applies))
    return PullStudy(FrozenMap(parameters), toys, failed, notes)


def _errors(fit: FitResult, toys: Likelihood, found: Minimum) -> tuple[Array, Array]:
    """The errors that `Model.fit` would give each toy, and which parameters are at a bound."""
    lower, upper, size = fit.task.lower, fit.task.upper, found.x.shape[1]
    at_bound = (found.x <= lower) | (found.x >= upper)
    variances, ordinary = np.full(found.x.shape, np.nan), np.zeros(len(toys), dtype=bool)
    candidates = np.flatnonzero(found.converged & ~found.at_wall & (not len(toys.discrete)))
    step = max(min(toys.batch_size, _VALUES_AT_ONCE // size**2), 1)
    with np.errstate(all="ignore"):
        for rows in (candidates[first : first + step] for first in range(0, len(candidates), step)):
            hessian = toys.evaluate(found.x[rows], rows, np.ones(len(rows), dtype=bool), 0.0).curvature
            factor = Factor(hessian, np.where(at_bound[rows], RIGID, 0))
            diagonal = factor.solve(np.tile(np.eye(size), (len(rows), 1, 1))).diagonal(axis1=1, axis2=2)
            variances[rows] = np.where(at_bound[rows], np.nan, diagonal)
            ordinary[rows] = factor.ok & ~(variances[rows] * hessian.diagonal() > _ORDINARY_INFLATION).any(axis=1)
    for row in np.flatnonzero(found.converged & ~ordinary)[:, None]:
        parts = (found.x, found.value, found.gradient, found.converged, found.at_wall, found.evaluations)
        minimum = Minimum(*(part[row] for part in parts))  # type: ignore[arg-type]
        covariance = Covariance(toys, Task.of(minimum.x, lower, upper, row), minimum, toys.unconstrained)
        variances[row], at_bound[row] = np.where(covariance.included, covariance.variances, np.nan), covariance.at_bound
    return np.sqrt(variances), at_bound


def _mean(values: Array) -> tuple[float, float]:
    """The mean and its error."""
    return float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values)))
