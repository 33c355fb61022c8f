"""What the auxiliary measurements alone say about each parameter."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.model.constraints import Constraint, LogNormalConstraint
from hepfit.model.fit import FitResult


@dataclass(frozen=True)
class Prefit:
    """The pre-fit `centres` and `widths` of some parameters; NaN for one that is not itself measured.

    Where a parameter is `logarithmic`, both refer to its logarithm. `counted` marks Poisson constraints.
    """

    centres: Array
    widths: Array
    logarithmic: Array
    counted: Array

    @classmethod
    def of(cls, fit: FitResult, names: Sequence[str]) -> Prefit:
        """The pre-fit knowledge of the parameters `names`, from the measurements in the fitted data."""
        measurements = _measurements(fit)
        rows = [_combined(measurements.get(name, []), fit.data.auxiliary) for name in names]
        centres, widths, logarithmic, counted = np.array(rows).reshape(-1, 4).T
        return cls(centres, widths, logarithmic == 1, counted == 1)

    def pulls(self, values: Array) -> Array:
        """How many widths `values` lie from the centres."""
        return (np.log(values, out=values.copy(), where=self.logarithmic) - self.centres) / self.widths

    def errors(self, values: Array) -> Array:
        """The widths in the parameters' own units, at `values`."""
        return self.widths * np.where(self.logarithmic, values, 1)

    def shifted(self, values: Array, errors: Array) -> Array:
        """`values` moved up and down by `errors`, as two columns; by a factor where they are logarithmic."""
        values, moves, logarithmic = values[:, None], np.outer(errors, [1, -1]), self.logarithmic[:, None]
        exponents = np.divide(moves, values, out=np.zeros(moves.shape), where=logarithmic)
        return np.where(logarithmic, values * np.exp(exponents), values + moves)


def prefit_correlation(fit: FitResult, names: Sequence[str]) -> Array:
    """The correlation matrix of the auxiliary measurements of the parameters `names`."""
    measurements = _measurements(fit)
    sources = [_sources(measurements[name][0]) if name in measurements else {name: 1.0} for name in names]
    columns = {source: column for column, source in enumerate(dict.fromkeys(s for own in sources for s in own))}
    loadings = np.zeros((len(names), len(columns)))
    for row, own in zip(loadings, sources, strict=True):
        row[[columns[source] for source in own]] = np.array(list(own.values())) / math.hypot(*own.values())
    return loadings @ loadings.T


def _measurements(fit: FitResult) -> dict[str, list[Constraint]]:
    found: dict[str, list[Constraint]] = {}
    for constraint in fit.model.constraints.values():
        if isinstance(constraint.target, Parameter):
            found.setdefault(constraint.target.name, []).append(constraint)
    return found


# Each part refers to all before it, so without a cache the recursion would take exponential time.
@lru_cache(maxsize=4096)
def _sources(constraint: Constraint) -> dict[str, float]:
    """A measurement's error, split by the independent parts of a correlated constraint."""
    sources = {constraint.name: constraint.scale}
    for multiple, other in constraint.explained:
        for name, size in _sources(other).items():
            sources[name] = sources.get(name, 0.0) + multiple * size
    return sources


def _combined(constraints: Sequence[Constraint], observed: Mapping[str, float]) -> tuple[float, float, bool, bool]:
    """The centre, width and kind of all measurements of one parameter, which must be of one kind to have them."""
    kinds = {(isinstance(c, LogNormalConstraint), c.family == "poisson") for c in constraints}
    if len(kinds) != 1:
        return math.nan, math.nan, False, False
    logarithmic, counted = kinds.pop()
    values = [c.measured(observed.get(c.name, c.observed)) for c in constraints]
    if counted:
        # A count of zero still allows about one event.
        count, tau = sum(values), sum(c.scale for c in constraints)
        return count / tau, math.sqrt(count or 1) / tau, False, True
    weights = [math.hypot(*_sources(c).values()) ** -2 for c in constraints]
    centre = sum(weight * value for weight, value in zip(weights, values, strict=True)) / sum(weights)
    return centre, sum(weights) ** -0.5, logarithmic, False
