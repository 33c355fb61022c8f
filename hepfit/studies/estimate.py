"""A model's parameters with their covariance, after a fit or before it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepfit.core.data import Dataset
from hepfit.core.errors import FitError, ModelError, quoted
from hepfit.core.result import fit_flags
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.engine.expansion import ScalarExpansion
from hepfit.model.fit import FitResult
from hepfit.model.inputs import match_data
from hepfit.model.likelihood import Likelihood
from hepfit.model.model import Model
from hepfit.studies.components import require_converged
from hepfit.studies.propagation import best_point, scope_of

_SINGULAR = 1e-12


@dataclass(frozen=True, eq=False)
class Estimate:
    """The values of all parameters, and what is known of those in `free`.

    Without a `fit`, these are the declared values, and `free` holds the parameters that constraints bear on.
    """

    model: Model
    data: Dataset
    likelihood: Likelihood
    values: Mapping[str, float]
    free: tuple[str, ...]
    fit: FitResult | None = None

    @classmethod
    def after(cls, fit: FitResult) -> Estimate:
        """What a fit found."""
        return cls(fit.model, fit.data, fit.likelihood, fit.values, fit.free, fit)

    @classmethod
    def before(cls, model: Model, data: Any) -> Estimate:
        """What is known without the data, which give only bins, totals and auxiliary measurements."""
        matched, _ = match_data(list(model.channels.values()), data)
        likelihood = model.likelihood(data)
        values = {name: parameter.value for name, parameter in model.parameters.items()}
        for plan in likelihood.structure.plans:
            for part in plan.components:
                part.shape.check(values)
        free = tuple(name for name, parameter in model.parameters.items() if not parameter.fixed)
        everything = cls(model, matched, likelihood, values, free)
        measured = scope_of(everything, [constraint.mean for constraint in model.constraints.values()]).positions
        return cls(model, matched, likelihood, values, tuple(measured))

    @property
    def at_bound(self) -> tuple[str, ...]:
        """The parameters that the fit left at a bound, where errors hold them."""
        return self.fit.at_bound if self.fit else ()

    @property
    def flags(self) -> tuple[str, ...]:
        """What a reader of propagated errors must know."""
        if self.fit:
            held = (f"errors are those with {quoted(self.at_bound)} held at the bound",) if self.at_bound else ()
            return (*self.fit.flags, *held)
        measured = set(self.free)
        names = [name for name, p in self.model.parameters.items() if not p.fixed and name not in measured]
        held = (f"without a constraint, and held at the declared value: {quoted(names)}",) if names else ()
        return (*held, *fit_flags((), (), False, self.likelihood.excluded))

    def errors(self, slopes: Array) -> Array:
        """The error of each quantity whose derivatives by `free` are a row of `slopes`; NaN if it is undetermined."""
        covariance, _ = self._spread
        moved = np.flatnonzero(slopes.any(axis=0))
        own = slopes[:, moved]
        with np.errstate(invalid="ignore"):
            errors = np.sqrt(np.maximum(np.vecdot(own @ covariance[np.ix_(moved, moved)], own), 0))
        return np.where(self._along_flat(slopes).any(axis=1), np.nan, errors)

    def why_no_error(self, slopes: Array) -> str | None:
        """What leaves any of the quantities with these `slopes` without an error."""
        covariance, flat = self._spread
        if (directions := self._along_flat(slopes).any(axis=0)).any():
            names = [self.free[index] for index in np.flatnonzero(flat[:, directions].any(axis=1))]
            return f"the {'data' if self.fit else 'constraints'} do not determine {quoted(names)}"
        return "the fit's Hessian is not positive definite" if np.isnan(covariance.diagonal()).any() else None

    def band(self, slopes: Array) -> Array:
        """The same as `errors`, where none may be missing."""
        if cause := self.why_no_error(slopes):
            raise FitError(f"the prediction has no error, because {cause}; pass band=False")
        return self.errors(slopes)

    def _along_flat(self, slopes: Array) -> Array:
        slopes, flat = np.nan_to_num(slopes), self._spread[1]
        return np.asarray(abs(slopes @ flat) > 1e-6 * (abs(slopes) @ abs(flat)))

    @cached_property
    def _spread(self) -> tuple[Array, Array]:
        """The covariance, and as columns the directions that it leaves out because nothing determines them."""
        if self.fit is None:
            return self._from_constraints()
        require_converged(self.fit, "an error band")
        return self.fit.covariance, np.equal.outer(np.array(self.free, str), np.array(self.fit.undetermined, str)) * 1.0

    def _from_constraints(self) -> tuple[Array, Array]:
        """The inverse of J^T W J, for the slopes J of what the constraints measure and their precisions W."""
        place, precision = {name: index for index, name in enumerate(self.free)}, np.zeros(len(self.free))
        means, weights = [], []
        for name, constraint in self.model.constraints.items():
            weight = constraint.scale**-2
            if constraint.family == "poisson":
                # A count of zero still allows about one event.
                weight = constraint.scale**2 / (self.data.auxiliary.get(name, constraint.observed) or 1)
            if not isinstance(mean := constraint.mean, Parameter):
                means.append(mean)
                weights.append(weight)
            elif mean.name in place:
                precision[place[mean.name]] += weight
        covariance = np.diag(np.divide(1, precision, out=np.zeros(len(place)), where=precision > 0))
        scope = scope_of(self, means)
        if not scope.positions:
            return covariance, np.zeros((len(place), 0))

        # Only parameters that are measured through an expression need a matrix.
        linked, expansion = [place[name] for name in scope.positions], ScalarExpansion(means, scope)
        with np.errstate(all="ignore"):
            slopes = expansion.jacobian(expansion.table(best_point(self, scope), 1))[0]
        if not (finite := np.isfinite(slopes).all(axis=1)).all():
            names = [name for name, fine in zip(scope.positions, finite, strict=True) if not fine]
            raise ModelError(f"a constraint on {quoted(names)} has no finite slope at the declared values")
        information = (slopes * weights) @ slopes.T + np.diag(precision[linked])
        units = np.where(information.diagonal() > 0, information.diagonal(), 1) ** -0.5
        sizes, axes = np.linalg.eigh(information * np.outer(units, units))
        known, axes = sizes > _SINGULAR, np.where(abs(axes) > _SINGULAR, axes, 0) * units[:, None]
        covariance[np.ix_(linked, linked)] = (axes[:, known] / sizes[known]) @ axes[:, known].T
        flat = np.zeros((len(place), np.count_nonzero(~known)))
        flat[linked] = axes[:, ~known]
        return covariance, flat
