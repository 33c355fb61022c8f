"""Changes of variable, which must rise throughout an observable's range."""

from __future__ import annotations

from typing import Any

import numpy as np

from hepfit.core.errors import ModelError
from hepfit.core.expression import Call, Expression, Operand, Primitive, apply, as_expression, total, walk
from hepfit.core.typing import Array
from hepfit.core.variables import Observable, parameters_in
from hepfit.engine.rules import partial
from hepfit.pdfs.interface import Values, observables_in

# Just inside the ends, where a map such as a root may have an infinite slope.
_PROBES = np.linspace(1e-9, 1 - 1e-9, 1025)


class RisingMap(Primitive):
    """A function of `x` with its `slope`. As an operation on its parameters: one where it rises, NaN elsewhere."""

    __name__ = "rising_only"

    def __init__(self, function: Any, x: Observable) -> None:
        self.function, self.x = as_expression(function(x) if callable(function) else function, "the mapping"), x
        if [o.name for o in observables_in(self.function)] != [x.name]:
            raise ModelError(f"the mapping must be a function of {x.name!r}, and of no other observable")
        self.slope, self.parameters = _slope(self.function), parameters_in([self.function])
        self._points = x.low + (x.high - x.low) * _PROBES

    def __call__(self, *values: Any) -> Any:
        named = {name: np.expand_dims(value, -1) for name, value in zip(self.parameters, values, strict=True)}
        return np.where(self._rises(named).all(axis=-1), 1.0, np.nan)[()]

    def partial(self, index: int, call: Call) -> Operand:
        return 0.0

    @property
    def guard(self) -> Operand:
        """A factor that makes a fit step back from where the map does not rise."""
        return apply(self, *self.parameters.values()) if self.parameters else 1.0

    def check(self, values: Values) -> None:
        """Raise an error if the map does not rise at `values`."""
        if not (rises := self._rises(values)).all():
            at = ", ".join(f"{name} = {p.evaluate(values):g}" for name, p in self.parameters.items())
            raise ModelError(
                f"the mapping is not monotone: it must rise with {self.x.name}, and does not near "
                f"{self.x.name} = {self._points[np.argmin(rises)]:.4g}{' for ' + at if at else ''}"
            )

    def _rises(self, values: Any) -> Array:
        given = {**values, self.x.name: self._points}
        heights = self.function.evaluate(given)
        # The heights show a jump or a pole, which the slope does not.
        with np.errstate(invalid="ignore"):
            return np.asarray((self.slope.evaluate(given) >= 0) & (np.diff(heights, prepend=-np.inf) > 0))


def _slope(function: Expression) -> Expression:
    slopes: dict[int, Operand] = {}
    for node in walk([function]):
        if isinstance(node, Observable):
            slopes[id(node)] = 1.0
        elif terms := [partial(node, k) * slopes[id(o)] for k, o in enumerate(node.operands) if id(o) in slopes]:
            slopes[id(node)] = total(terms)
    return as_expression(slopes[id(function)])
