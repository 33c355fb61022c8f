"""The PDF interface. Its methods import the compositions that they make, which are PDFs themselves."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NoReturn, TypeAlias

import numpy as np

from hepfit.core.checks import require_unique, whole_number
from hepfit.core.data import Events
from hepfit.core.errors import ModelError, located, quoted, unknown
from hepfit.core.expression import Constant, Expression, Operand, as_expression, variables_in
from hepfit.core.frozen import FrozenMap
from hepfit.core.typing import Array, Seed
from hepfit.core.variables import Observable, Parameter, by_name, parameters_in
from hepfit.pdfs.sampling import sample_by_rejection

# Limits by observable name. A limit is a number or a `Constant` with one value for each bin.
Box: TypeAlias = Mapping[str, tuple[Operand, Operand]]
Values: TypeAlias = Mapping[str, float]
Columns: TypeAlias = dict[str, Array]


class PDF(ABC):
    """A probability density of one or more observables, normalised on their range.

    `n * pdf` gives it the yield n, in place of any that it had, `a + b` adds two that have yields, and `a * b`
    is their `Product`.
    """

    # Makes `np.float64(3) * pdf` come here instead of becoming an array.
    __array_ufunc__ = None

    observables: tuple[Observable, ...]
    name: str
    events: Expression | None = None
    """The expected number of events, or `None` for a bare shape."""
    non_negative = False
    """Whether the shape can never be negative, which spares a fit from watching it."""

    def _freeze(self, observables: Sequence[Observable], name: str | None, **attributes: Any) -> None:
        for observable in observables:
            if not isinstance(observable, Observable):
                raise ModelError(f"{type(self).__name__} needs an Observable first, not {observable!r}")
        vars(self).update(observables=tuple(observables), name=name or type(self).__name__, **attributes)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} cannot be changed; build a new one")

    @abstractmethod
    def marginal(self, box: Box) -> Expression:
        """The normalised density, integrated over the observables in `box`: a function of the others."""

    @cached_property
    def witnesses(self) -> tuple[Expression, ...] | None:
        """Expressions of the parameters that, while none is negative, prove that the shape is not; if known."""
        return () if self.non_negative else None

    @cached_property
    def density(self) -> Expression:
        """The normalised density, as an expression."""
        return self.marginal({})

    def intensity(self, box: Box) -> Expression:
        """`marginal` times the yield, if there is one."""
        shape = self.marginal(box) if box else self.density
        return shape if self.events is None else self.events * shape

    @cached_property
    def components(self) -> tuple[tuple[Expression, PDF], ...]:
        """The shapes that this is a sum of, each after its yield (its fraction, without a yield)."""
        return ((as_expression(1.0) if self.events is None else self.events, self),)

    @cached_property
    def parameters(self) -> Mapping[str, Parameter]:
        """The parameters, by name."""
        with located(self.name):
            return FrozenMap(parameters_in([self.intensity({})]))

    @cached_property
    def conditions(self) -> tuple[Observable, ...]:
        """Other observables that it depends on. It is normalised for each of their values, and not over them."""
        own = {observable.name for observable in self.observables}
        return tuple(o for o in observables_in(self.density) if o.name not in own)

    @property
    def named(self) -> bool:
        """Whether `name` is other than that of its class."""
        return all(self.name != kind.__name__ for kind in type(self).__mro__)

    @property
    def binning(self) -> Mapping[str, Array] | None:
        """The edges that generated data are binned in by default, if any."""
        edges = {o.name: np.array(o.bins) for o in self.observables if o.bins}
        return edges if len(edges) == len(self.observables) else None

    def check(self, values: Values) -> None:
        """Raise an error that names the cause if the density is not defined at `values`."""
        for _, shape in self.components:
            if shape is not self:
                shape.check(values)

    def pdf(self, x: Any, params: Values | None = None) -> Any:
        """The density at `x`, which maps names to values if there are several observables; zero off the range."""
        values = self._values(params)
        names = [o.name for o in (*self.observables, *self.conditions)]
        given = x.columns if isinstance(x, Events) else x if hasattr(x, "keys") else {names[0]: x}
        if any(name not in given for name in names):
            raise ModelError(f"{self.name} needs values of {quoted(names)}, by name")
        columns = {name: np.asarray(given[name], dtype=float) for name in names}
        outside = np.any(
            np.broadcast_arrays(*((columns[o.name] < o.low) | (columns[o.name] > o.high) for o in self.observables)),
            axis=0,
        )
        inside = {o.name: np.clip(columns[o.name], o.low, o.high) for o in self.observables}
        density = np.where(outside, 0.0, self.density.evaluate({**values, **columns, **inside}))
        # A fit that ends where the density reaches zero may leave it a rounding error below.
        if (negative := density * math.prod(o.high - o.low for o in self.observables) < -1e-6).any():
            at = (
                f"{name} = {np.broadcast_to(column, density.shape)[negative][0]:g}" for name, column in columns.items()
            )
            raise ModelError(f"{self.name}: the density is negative at {', '.join(at)}")
        return density[()]

    def integral(self, low: Any, high: Any, params: Values | None = None) -> Any:
        """The probability between `low` and `high`, which may be arrays, for a PDF of one observable."""
        x = self.observable
        self.require_unconditional()
        lows, highs = (np.clip(limit, x.low, x.high).astype(float) for limit in np.broadcast_arrays(low, high))
        if (lows > highs).any():
            raise ModelError(f"{self.name}: the lower limit of an integral is above the upper one")
        probability = self.marginal({x.name: (Constant(lows.ravel()), Constant(highs.ravel()))})
        return np.broadcast_to(probability.evaluate(self._values(params)), lows.size).reshape(lows.shape)[()]

    def cdf(self, x: Any, params: Values | None = None) -> Any:
        """The probability below `x`."""
        return self.integral(self.observable.low, x, params)

    def sample(self, size: int, params: Values | None = None, *, rng: Seed = None) -> Events:
        """`size` random events."""
        self.require_unconditional()
        return Events(self.draw(whole_number(size, "size"), self._values(params), np.random.default_rng(rng)))

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        """`sample` without checks, as columns. Subclasses override it where they know a quicker way.

        `values` holds, beside parameters, a column for each of the `conditions`.
        """
        with located(self.name):
            return sample_by_rejection(self.density, self.observables, size, values, rng)

    def project(self, *observables: Observable | str) -> PDF:
        """The PDF of some of the observables, with the others integrated out. It keeps the yield."""
        from hepfit.pdfs.views import Projection

        return Projection(self, observables)

    def substitute(self, replacements: Mapping[str, Operand]) -> PDF:
        """The same PDF with parameters, given by name, replaced by numbers, other parameters or expressions."""
        from hepfit.pdfs.views import Substituted

        return Substituted(self, replacements)

    def require_unconditional(self) -> None:
        """Raise an error that says what to do if the PDF has `conditions`."""
        if self.conditions:
            names = quoted(o.name for o in self.conditions)
            raise ModelError(
                f"{self.name} is conditional on {names}; multiply it by the distribution of {names}, "
                "such as a Template of the data, as in `conditional * distribution`"
            )

    @property
    def observable(self) -> Observable:
        """The one observable."""
        if len(self.observables) != 1:
            raise ModelError(f"{self.name} has several observables, {quoted(o.name for o in self.observables)}")
        return self.observables[0]

    def _values(self, params: Any) -> Values:
        given = getattr(params, "named_values", None)
        for name in params if given is None and params is not None else ():
            if name not in self.parameters:
                raise ModelError(f"{self.name}: {unknown('parameter', name, self.parameters)}")
        values = {**(given or params or {})}
        self.check(values)
        return values

    def __rmul__(self, events: Operand) -> PDF:
        from hepfit.pdfs.sums import Extended

        return Extended(self, events) if isinstance(events, Expression | Real) else NotImplemented

    def __mul__(self, other: PDF | Operand) -> PDF:
        from hepfit.pdfs.product import Product

        return Product([self, other]) if isinstance(other, PDF) else self.__rmul__(other)

    def __add__(self, other: PDF) -> PDF:
        from hepfit.pdfs.sums import added

        return added(self, other) if isinstance(other, PDF) else NotImplemented

    def __radd__(self, other: int) -> PDF:
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        observables = ", ".join(observable.name for observable in self.observables)
        return f"<{self.name} of {observables}; parameters: {quoted(self.parameters) or 'none'}>"


def parameter_expression(value: Operand, what: str) -> Expression:
    """`value` as an expression that involves no observable."""
    expression = as_expression(value, what)
    for variable in variables_in([expression]):
        if isinstance(variable, Observable):
            raise ModelError(f"{what} cannot depend on the observable {variable.name!r}")
    return expression


def observables_in(expression: Expression) -> tuple[Observable, ...]:
    """The observables that `expression` involves."""
    return tuple(by_name(v for v in variables_in([expression]) if isinstance(v, Observable)).values())  # type: ignore[arg-type]


def whole_range(observables: Iterable[Observable]) -> Box:
    """The box that spans `observables`."""
    return {o.name: (o.low, o.high) for o in observables}


def listed_observables(observables: Any, what: str) -> tuple[Observable, ...]:
    """One or more distinct observables, as a tuple."""
    listed = tuple(observables) if isinstance(observables, list | tuple) else (observables,)
    if not listed or not all(isinstance(o, Observable) for o in listed):
        raise ModelError(f"{what} needs an Observable or a list of them, not {observables!r}")
    require_unique((o.name for o in listed), "observable")
    return listed
