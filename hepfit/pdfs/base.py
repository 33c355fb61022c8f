"""The PDF interface, and the two ways to combine any PDFs: a yield and a sum."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NoReturn, TypeAlias

import numpy as np

from hepfit.core.checks import whole_number
from hepfit.core.data import Events
from hepfit.core.errors import ModelError, located, quoted, unknown
from hepfit.core.expression import Constant, Expression, Operand, as_expression, total, variables_in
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

    `n * pdf` gives it the yield n, in place of any that it had, and `a + b` adds two that have yields.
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
        columns = {o.name: np.asarray(x[o.name] if hasattr(x, "keys") else x, dtype=float) for o in self.observables}
        outside = np.any(
            np.broadcast_arrays(*((columns[o.name] < o.low) | (columns[o.name] > o.high) for o in self.observables)),
            axis=0,
        )
        inside = {o.name: np.clip(columns[o.name], o.low, o.high) for o in self.observables}
        return np.where(outside, 0.0, self.density.evaluate({**values, **inside}))[()]

    def integral(self, low: Any, high: Any, params: Values | None = None) -> Any:
        """The probability between `low` and `high`, which may be arrays, for a PDF of one observable."""
        x = self.observable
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
        return Events(self.draw(whole_number(size, "size"), self._values(params), np.random.default_rng(rng)))

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        """`sample` without checks, as columns. Subclasses override it where they know a quicker way."""
        with located(self.name):
            return sample_by_rejection(self.density, self.observables, size, values, rng)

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
        return Extended(self, events) if isinstance(events, Expression | Real) else NotImplemented

    __mul__ = __rmul__

    def __add__(self, other: PDF) -> PDF:
        if not isinstance(other, PDF):
            return NotImplemented
        return Sum([part for pdf in (self, other) for part in (pdf.parts if _is_plain_sum(pdf) else [pdf])])  # type: ignore[attr-defined]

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


class Extended(PDF):
    """A shape with a yield: what `events * shape` makes."""

    shape: PDF
    events: Expression

    def __init__(self, shape: PDF, events: Operand) -> None:
        events = parameter_expression(events, f"the yield of {shape.name}")
        self._freeze(
            shape.observables,
            shape.name,
            shape=shape.shape if isinstance(shape, Extended) else shape,
            events=events,
        )

    def marginal(self, box: Box) -> Expression:
        return self.shape.marginal(box) if box else self.shape.density

    @cached_property
    def components(self) -> tuple[tuple[Expression, PDF], ...]:
        if len(self.shape.components) == 1:
            return ((self.events, self.shape.components[0][1]),)
        scale = self.events if self.shape.events is None else self.events / self.shape.events
        return tuple((scale * weight, shape) for weight, shape in self.shape.components)

    @property
    def binning(self) -> Mapping[str, Array] | None:
        return self.shape.binning

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        return self.shape.draw(size, values, rng)


class Sum(PDF):
    """A sum of PDFs that have yields, or a mixture with `fractions`.

    Parameters
    ----------
    pdfs
        PDFs of the same observables.
    fractions
        One for each PDF but the last, which takes the rest. The result has no yield.
    recursive
        Each fraction is a share of what the earlier ones left: f1, (1 - f1) f2, and so on. Any values
        between 0 and 1 then give a valid mixture.

    >>> import hepfit as hf
    >>> x = hf.Observable("x", 0, 2)
    >>> mixture = Sum([hf.Polynomial(x, coefficients=[1.0]), hf.Uniform(x)], fractions=[0.5])
    >>> float(mixture.pdf(0.0))
    0.375
    """

    parts: tuple[PDF, ...]
    fractions: tuple[Expression, ...] | None
    recursive: bool
    weights: tuple[Expression, ...]

    def __init__(
        self,
        pdfs: Sequence[PDF],
        *,
        fractions: Sequence[Operand] | None = None,
        recursive: bool = False,
        name: str | None = None,
    ) -> None:
        parts = tuple(pdfs)
        if not parts or not all(isinstance(part, PDF) for part in parts):
            raise ModelError("a Sum needs a list of PDFs")
        observables = by_name(o for part in parts for o in part.observables)
        for part in parts:
            if len(part.observables) != len(observables):
                raise ModelError(f"{part.name}, as part of a sum, must have all the observables {quoted(observables)}")
            if fractions is None and part.events is None:
                raise ModelError(
                    f"{part.name} has no yield; write n * pdf for each term of a sum, or Sum(pdfs, fractions=[...])"
                )
        if fractions is None:
            given, weights = None, [part.events for part in parts if part.events is not None]
        else:
            given = tuple(parameter_expression(fraction, "a fraction") for fraction in fractions)
            if len(given) != len(parts) - 1:
                raise ModelError(f"a sum of {len(parts)} PDFs needs {len(parts) - 1} fractions, not {len(given)}")
            weights, rest = [], as_expression(1.0)
            for fraction in given:
                weights.append(rest * fraction if recursive else fraction)
                rest = rest * (1 - fraction) if recursive else rest - fraction
            weights.append(rest)
        events = total(weights) if fractions is None else None
        self._freeze(
            parts[0].observables,
            name,
            parts=parts,
            fractions=given,
            recursive=recursive,
            weights=tuple(weights),
            events=events,
        )

    def intensity(self, box: Box) -> Expression:
        if self.fractions is None:
            return total(part.intensity(box) for part in self.parts)
        shapes = (part.marginal(box) if box else part.density for part in self.parts)
        return total(weight * shape for weight, shape in zip(self.weights, shapes, strict=True))

    def marginal(self, box: Box) -> Expression:
        return self.intensity(box) if self.events is None else self.intensity(box) / self.events

    @cached_property
    def components(self) -> tuple[tuple[Expression, PDF], ...]:
        parts = self.parts if self.fractions is None else map(Extended, self.parts, self.weights)
        return tuple(component for part in parts for component in part.components)

    @property
    def binning(self) -> Mapping[str, Array] | None:
        return next(filter(None, (part.binning for part in self.parts)), None)

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        weights = np.array([weight.evaluate(values) for weight in self.weights])
        if weights.min() < 0 or not weights.any():
            return super().draw(size, values, rng)
        sizes = rng.multinomial(size, weights / weights.sum())
        drawn = [part.draw(n, values, rng) for part, n in zip(self.parts, sizes, strict=True) if n or not size]
        order = rng.permutation(size)
        return {name: np.concatenate([columns[name] for columns in drawn])[order] for name in drawn[0]}


def _is_plain_sum(pdf: PDF) -> bool:
    return isinstance(pdf, Sum) and pdf.fractions is None and pdf.name == "Sum"
