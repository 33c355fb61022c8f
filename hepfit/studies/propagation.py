"""The errors of a fit, carried to any expression of its parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hepfit.core.checks import finite_array, require_unique
from hepfit.core.errors import ModelError, quoted, unknown
from hepfit.core.expression import Expression, Variable, as_expression, total, variables_in
from hepfit.core.frozen import FrozenMap, read_only
from hepfit.core.result import Result
from hepfit.core.table import Table, with_error
from hepfit.core.typing import Array
from hepfit.core.variables import Observable, Parameter
from hepfit.engine.expansion import ScalarExpansion, Scope
from hepfit.model.fit import FitResult
from hepfit.pdfs.interface import Box
from hepfit.studies.components import chosen_channel, require_converged, species

if TYPE_CHECKING:
    from hepfit.studies.estimate import Estimate

# The share of the variance that the second-order term may add unremarked; it is 10% of the error.
_NONLINEAR = 0.21


@dataclass(frozen=True, repr=False, eq=False)
class Propagated(Result):
    """Quantities derived from a fit.

    Attributes
    ----------
    values, errors
        By label. The error is NaN if the quantity involves a parameter that is at a bound or undetermined.
    covariance
        In the order of `values`.
    flags
        In words, all that a reader of the numbers must know.
    """

    values: Mapping[str, float]
    errors: Mapping[str, float]
    covariance: Array
    flags: tuple[str, ...]

    @property
    def value(self) -> float:
        """The value of the only quantity."""
        return self._only(self.values)

    @property
    def error(self) -> float:
        """The error of the only quantity."""
        return self._only(self.errors)

    @property
    def correlation(self) -> Array:
        """The correlation matrix; NaN for quantities without an error."""
        errors = np.array(list(self.errors.values()))
        with np.errstate(invalid="ignore"):
            return read_only(self.covariance / np.outer(errors, errors))

    def table(self) -> Table:
        rows = [(label, *with_error(value, self.errors[label])) for label, value in self.values.items()]
        return Table("Errors propagated from the fit", ("quantity", "value", "error"), rows, self.flags)

    def _only(self, numbers: Mapping[str, float]) -> float:
        if len(numbers) != 1:
            raise ModelError(f"there are several quantities; take {quoted(numbers)} from `values` and `errors`")
        return next(iter(numbers.values()))


def propagate(fit: FitResult, expressions: Any) -> Propagated:
    """Values at the best fit with the covariance J C J^T, from exact derivatives J.

    `expressions` is an expression or a parameter's name, a list of those, or a dictionary of them by label.
    An expression that is clearly not linear within the errors is flagged.

    >>> import hepfit as hf
    >>> a, b = hf.Parameter("a", 50.0), hf.Parameter("b", 50.0)
    >>> total = propagate(hf.Model({"a": a, "b": b}).fit({"a": 36, "b": 64}), a + b)
    >>> round(total.value, 3), round(total.error, 3)
    (100.0, 10.0)
    """
    require_converged(fit, "propagate")
    labelled = _labelled(fit, expressions)
    roots = list(labelled.values())
    scope = scope_of(fit, roots)
    expansion = ScalarExpansion(roots, scope)
    own = [fit.free.index(name) for name in scope.positions]
    inner = fit.covariance[np.ix_(own, own)]
    with np.errstate(all="ignore"):
        table = expansion.table(best_point(fit, scope), 2)
        values, slopes = expansion.values(table)[0], expansion.jacobian(table)[0]
        # Zeros keep one quantity's infinite slope from spoiling the others.
        smooth, slopes = np.isfinite(slopes).all(axis=0), np.where(np.isfinite(slopes), slopes, 0)
        covariance = slopes.T @ inner @ slopes

    flags = []
    for index, (label, root) in enumerate(labelled.items()):
        if not np.isfinite(values[index]):
            raise ModelError(f"{label!r} is {values[index]:g} at the best fit")
        errorless = [name for name in scope.varying([root]) if np.isnan(fit.errors[name])]
        if errorless or not smooth[index]:
            covariance[index] = covariance[:, index] = np.nan
            cause = f"the fit gives none for {quoted(errorless)}" if errorless else "its slope is not finite"
            flags.append(f"{label!r} has no error, because {cause}")
            continue
        hessian = np.zeros((1, *inner.shape))
        with np.errstate(all="ignore"):
            expansion.add_second(hessian, table, np.eye(1, len(roots), index))
            bent = hessian[0] @ inner
            if np.vdot(bent, bent.T) / 2 > _NONLINEAR * covariance[index, index] + (1e-12 * values[index]) ** 2:
                flags.append(f"{label!r} is far from linear within the errors, so its error is only a rough guide")
    errors = np.sqrt(np.maximum(covariance.diagonal(), 0))
    return Propagated(
        FrozenMap(dict(zip(labelled, values.tolist(), strict=True))),
        FrozenMap(dict(zip(labelled, errors.tolist(), strict=True))),
        read_only(covariance),
        (*flags, *fit.flags),
    )


def yields_in(fit: FitResult, window: Any = None, *, channel: str | None = None) -> Propagated:
    """The events that each term of a channel, and their "total", expects in a window.

    `window` is a pair (low, high), or a dictionary of pairs by observable; by default the whole range. It may
    lie in a blinded region. The errors are those of the expectations, without the Poisson scatter of a count.
    """
    require_converged(fit, "yields_in")
    chosen = chosen_channel(fit, channel)
    terms, box = species(chosen), _box(chosen.observables, window)
    events = {term.label: term.events * term.shape.marginal(box) for term in terms}
    require_unique([*events, "total"], "component")
    return propagate(fit, events | {"total": total(events.values())})


def scope_of(fit: FitResult | Estimate, expressions: Sequence[Expression]) -> Scope:
    """The free parameters in `expressions`, numbered in the fit's order, with all others as constants."""
    variables = {v.name: v for v in variables_in(expressions) if not isinstance(v, Observable)}
    positions = {name: index for index, name in enumerate(name for name in fit.free if name in variables)}
    constants = {}
    for name in variables.keys() - positions.keys():
        variable = variables[name]
        if name in fit.values:
            constants[name] = fit.values[name]
        elif isinstance(variable, Parameter) and variable.fixed:
            constants[name] = variable.value
        else:
            raise ModelError(f"the fit has {unknown('parameter', name, fit.values)}")
    return Scope(positions, constants)


def best_point(fit: FitResult | Estimate, scope: Scope) -> Array:
    """The best fit as a batch of one vector in `scope`."""
    return np.array([[fit.values[name] for name in scope.positions]])


def _labelled(fit: FitResult, expressions: Any) -> dict[str, Expression]:
    if isinstance(expressions, Mapping):
        given = {str(label): entry for label, entry in expressions.items()}
    else:
        given = {}
        for number, entry in enumerate(expressions if isinstance(expressions, list | tuple) else [expressions]):
            label = entry if isinstance(entry, str) else entry.name if isinstance(entry, Variable) else repr(entry)
            given[f"expression {number + 1}" if len(label) > 60 or label in given else label] = entry
    if not given:
        raise ModelError("propagate needs at least one expression")
    labelled = {}
    for label, entry in given.items():
        if isinstance(entry, str) and entry not in fit.values:
            raise ModelError(unknown("parameter", entry, fit.values))
        labelled[label] = fit.model.parameters[entry] if isinstance(entry, str) else as_expression(entry, repr(label))
        for variable in variables_in([labelled[label]]):
            if isinstance(variable, Observable):
                raise ModelError(f"{label!r} depends on the observable {variable.name!r}, so it is not one number")
    return labelled


def _box(observables: Sequence[Observable], window: Any) -> Box:
    whole = {o.name: (o.low, o.high) for o in observables}
    if window is not None and not isinstance(window, Mapping):
        if len(whole) > 1:
            raise ModelError(f"the window must be a dictionary of (low, high) for some of {quoted(whole)}")
        window = dict.fromkeys(whole, window)
    box = dict(whole)
    for name, given in (window or {}).items():
        if name not in whole:
            raise ModelError(unknown("observable", name, whole))
        ends, (low, high) = finite_array(given, "window limit", item="end", error=ModelError), whole[name]
        if ends.shape != (2,) or not low <= ends[0] < ends[1] <= high:
            raise ModelError(f"the window of {name!r} must be (low, high) within [{low:g}, {high:g}], not {given!r}")
        box[name] = (float(ends[0]), float(ends[1]))
    return box
