"""The base of PDFs that are one formula in one observable."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np

from hepfit.core.errors import ModelError
from hepfit.core.expression import Expression, Operand, apply, as_expression, variables_in
from hepfit.core.frozen import FrozenMap
from hepfit.core.typing import Array
from hepfit.core.variables import Observable, Parameter
from hepfit.engine.landmarks import seamless
from hepfit.engine.primitives import Positive
from hepfit.engine.quadrature import integrate
from hepfit.pdfs.interface import PDF, Box, Columns, Values, observables_in

# Just inside the ends, so that a per-event error may have a range that starts at zero.
_PROBES = np.linspace(1e-9, 1 - 1e-9, 17)


class Shape(PDF):
    """A PDF given by an unnormalised `formula`.

    That is all a subclass must write: derivatives are derived from it, and `area` and `quantile` fall back
    on quadrature and rejection sampling. An argument that involves another observable makes the PDF
    conditional on it.
    """

    positive: ClassVar[tuple[str, ...]] = ()
    """The arguments that must be above zero."""
    nonzero: ClassVar[tuple[str, ...]] = ()
    """Those whose sign picks a variant of the shape; a fit keeps it."""

    quantile_takes_arrays: ClassVar[bool] = False
    """Whether `quantile` accepts arguments that differ from event to event."""

    non_negative = True
    arguments: Mapping[str, Expression]

    def __init__(self, x: Observable, name: str | None, /, **arguments: Operand) -> None:
        label = name or type(self).__name__
        checked = {key: as_expression(value, f"{label}: {key}") for key, value in arguments.items()}
        self._freeze([x], name, arguments=FrozenMap(checked))
        for key, argument in checked.items():
            if any(variable.name == x.name for variable in variables_in([argument])):
                raise ModelError(f"{label}: {key} cannot depend on the PDF's own observable {x.name!r}")
        self._check_arguments({})

    @abstractmethod
    def formula(self, x: Expression) -> Operand:
        """The density at `x`, up to a factor."""

    def area(self, low: Expression, high: Expression) -> Operand:
        """The integral of `formula` from `low` to `high`."""
        return integrate(self._unnormalised, self.observable, low, high)

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Array | None:
        """The inverse of the distribution function on the observable's range, if it has a closed form."""
        return None

    @cached_property
    def _unnormalised(self) -> Expression:
        return as_expression(self.formula(self.observable), f"the result of {self.name}")

    @cached_property
    def _norm(self) -> Expression:
        x = self.observable
        norm = as_expression(self.area(as_expression(x.low), as_expression(x.high)))
        for size in (
            *(self.arguments[key] for key in self.positive),
            *(abs(self.arguments[key]) for key in self.nonzero),
        ):
            norm = norm * apply(Positive(), size)
        return norm

    def marginal(self, box: Box) -> Expression:
        if self.observable.name not in box:
            result = self._unnormalised / self._norm
        else:
            result = self.area(*map(as_expression, box[self.observable.name])) / self._norm
        if all(map(of_parameters, self.arguments.values())):
            return result
        return seamless(result, self._unnormalised, self.observables, list(self.arguments.values()))

    def check(self, values: Values) -> None:
        self._check_arguments(values)
        self._check_conditional_arguments(values)
        if of_parameters(self._norm) and not 0 < (norm := self._norm.evaluate(values)) < np.inf:
            x, at = (
                self.observable,
                ", ".join(f"{k} = {v.evaluate(values):g}" for k, v in self.arguments.items()),
            )
            fault = "cannot be computed reliably" if np.isnan(norm) else f"is {norm:g}"
            raise ModelError(
                f"{self.name}: its integral over {x.name} in [{x.low:g}, {x.high:g}] {fault}{' at ' + at if at else ''}"
            )

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        if type(self).quantile is Shape.quantile or (self.conditions and not self.quantile_takes_arrays):
            return super().draw(size, values, rng)
        x = self.observable
        drawn = self.quantile(rng.random(size), {key: value.evaluate(values) for key, value in self.arguments.items()})
        return super().draw(size, values, rng) if drawn is None else {x.name: np.clip(drawn, x.low, x.high)}

    def _check_conditional_arguments(self, values: Values) -> None:
        for key in self.positive:
            if given := observables_in(self.arguments[key]):
                axes = np.meshgrid(*(o.low + (o.high - o.low) * _PROBES for o in given))
                grid = {o.name: axis.ravel() for o, axis in zip(given, axes, strict=True)}
                found = self.arguments[key].evaluate({**values, **grid})
                if not (found > 0).all():
                    worst = np.argmin(found)
                    at = ", ".join(f"{name} = {column[worst]:.4g}" for name, column in grid.items())
                    raise ModelError(f"{self.name}: {key} must be positive, not {found[worst]:g} as at {at}")

    def _check_arguments(self, values: Values) -> None:
        for key in self.positive:
            if of_parameters(self.arguments[key]) and not (value := self.arguments[key].evaluate(values)) > 0:
                raise ModelError(f"{self.name}: {key} must be positive, not {value:g}")
        for key in self.nonzero:
            if of_parameters(self.arguments[key]) and self.arguments[key].evaluate(values) == 0:
                raise ModelError(f"{self.name}: {key} must not be zero")


def of_parameters(expression: Expression) -> bool:
    """Whether `expression` is the same for every event."""
    return all(isinstance(variable, Parameter) for variable in variables_in([expression]))
