"""A PDF times a Bernstein polynomial."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from hepfit.core.checks import valid_name, whole_number
from hepfit.core.data import Histogram
from hepfit.core.errors import ModelError, located, quoted, unknown
from hepfit.core.expression import Expression, Operand, apply, as_expression, total
from hepfit.core.typing import Array
from hepfit.core.variables import Observable, Parameter, parameters_in
from hepfit.engine.primitives import Steps
from hepfit.pdfs.interface import PDF, Box, Columns, Values, parameter_expression
from hepfit.pdfs.measured import MeasuredParameter
from hepfit.pdfs.polynomials import bernstein_basis
from hepfit.pdfs.renormalised import Efficiency
from hepfit.pdfs.sums import Extended, Weighted
from hepfit.pdfs.template import Template


@dataclass(frozen=True, eq=False)
class Correction:
    """Bernstein coefficients, as a common `rate` times `relative` ones.

    Only a yield depends on the rate. It therefore drops out wherever another yield takes over, while the shape
    stays the same as in every other region that shares the correction.
    """

    rate: Expression
    relative: tuple[Expression, ...]
    name: str | None = None

    @classmethod
    def free(
        cls, pdf: PDF, prefix: str | None, weights: Sequence[float], start: Sequence[float], rate: float | None
    ) -> Correction:
        """Free coefficients, of which one is fixed by holding their mean, with these `weights`, at 1.

        Holding a coefficient itself at 1 would forbid it to be negative. Without a `rate`, that is 1.
        They are named after `prefix`, or else `pdf`; with neither name, no other PDF can share them by accident.
        """
        declare = Parameter if prefix is not None or pdf.named else partial(_Unshared, pdf)
        if prefix is None:
            prefix = f"{pdf.name}_beta" if pdf.named else "beta"
        stem, pivot = f"{valid_name(prefix, 'prefix')}{len(weights) - 1}", int(np.argmax(weights))
        free = {k: declare(f"{stem}_{k}", value) for k, value in enumerate(start) if k != pivot}
        rest = 1 - total(weights[k] / weights[pivot] * (parameter - 1) for k, parameter in free.items())
        return cls(
            as_expression(1.0) if rate is None else declare(f"{stem}_rate", rate),
            tuple(free.get(k, rest) for k in range(len(weights))),
            stem,
        )


class BernsteinEnlarged(PDF):
    """A PDF times the sum of beta_k C(m, k) t^k (1 - t)^(m - k), with the observable's range mapped to t in [0, 1].

    A template's bins are multiplied by the polynomial at their centres. The coefficients start at 1, which gives
    the original, and may have any sign. A bare template keeps its histogram's yield times the polynomial, so all
    m + 1 are free. A yield `n *`, inside or outside, stays the yield and fixes one, as does having no yield.

    Parameters
    ----------
    pdf
        Any PDF or template.
    order
        The degree m.
    prefix
        Begins the names of the parameters; equal prefixes and orders share one correction. By default it is
        "beta", after the name of `pdf` if that was given one. Different PDFs without a name or a prefix clash.
    coefficients
        In place of `order`: m + 1 numbers, parameters or expressions, which are used as they are.
    along
        The observable of the polynomial, if there are several.

    >>> import hepfit as hf
    >>> template = hf.Template(hf.Observable("x", 0, 2), [30, 10])
    >>> list(BernsteinEnlarged(template, order=1).parameters)
    ['beta1_rate', 'beta1_1']
    >>> round(BernsteinEnlarged(template, coefficients=[0.0, 4.0]).events.evaluate(), 9)
    60.0
    """

    original: PDF
    along: Observable
    correction: Correction

    def __init__(
        self,
        pdf: PDF,
        order: int | None = None,
        *,
        prefix: str | None = None,
        coefficients: Sequence[Operand] | Correction | None = None,
        along: Observable | str | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(pdf, PDF):
            raise ModelError(f"BernsteinEnlarged needs a PDF, such as Template(x, histogram), not {type(pdf).__name__}")
        pdf.require_unconditional()
        shape = pdf.shape if isinstance(pdf, Extended) else pdf
        with located(name or "BernsteinEnlarged"):
            correction = _correction(order, shape, prefix, coefficients)
            self._freeze(
                pdf.observables,
                name or (shape.name if shape.named else None),
                original=pdf,
                along=_axis(pdf, along),
                correction=correction,
            )
        scaled = pdf.events is not None and _counts_itself(pdf)
        vars(self).update(events=correction.rate * pdf.events * self._norm if scaled else pdf.events)  # type: ignore[operator]

    @property
    def order(self) -> int:
        """The degree of the polynomial."""
        return len(self.correction.relative) - 1

    @property
    def coefficients(self) -> tuple[Expression, ...]:
        """The m + 1 Bernstein coefficients, as expressions of the parameters."""
        return tuple(self.correction.rate * each for each in self.correction.relative)

    def applied_to(self, pdf: PDF, *, name: str | None = None) -> BernsteinEnlarged:
        """Another PDF with the same correction, as for a signal region after a control region."""
        along = self.along.name if len(self.observables) > 1 else None
        return BernsteinEnlarged(pdf, coefficients=self.correction, along=along, name=name)

    @cached_property
    def shares(self) -> tuple[Expression, ...]:
        """The mean of each Bernstein polynomial over the original."""
        return tuple(total(weight * part.events for weight, part in parts) for parts in self._parts)  # type: ignore[operator]

    def marginal(self, box: Box) -> Expression:
        if box:
            areas = (total(weight * part.intensity(box) for weight, part in parts) for parts in self._parts)
            return self._combined(list(areas)) / self._norm
        terms = (
            weight * shape.density * self._combined(self._basis(self._position(shape)))
            for weight, shape in self._mixture
        )
        return total(terms) / self._norm

    @cached_property
    def witnesses(self) -> tuple[Expression, ...] | None:
        proofs = [shape.witnesses for _, shape in self._mixture]
        if any(proof is None for proof in proofs):
            return None
        weights = (weight for weight, _ in self._mixture)
        return (*self.correction.relative, *weights, *(witness for proof in proofs for witness in proof or ()))

    @property
    def binning(self) -> Mapping[str, Array] | None:
        return self.original.binning

    def check(self, values: Values) -> None:
        self.original.check(values)
        if not 0 < (norm := self._norm.evaluate(values)) < np.inf:
            raise ModelError(f"{self.name}: the mean of its polynomial must be positive, not {norm:g}")

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        shape = self._mixture[0][1]
        if len(self._mixture) == 1 and isinstance(shape, Template):
            relative = [each.evaluate(values) for each in self.correction.relative]
            factors = np.tensordot(relative, self._basis(self._centres(shape)), axes=1)
            if (shape.histogram.counts * factors >= 0).all():
                return _reweighted(shape, factors).draw(size, values, rng)
        return super().draw(size, values, rng)

    @cached_property
    def _mixture(self) -> tuple[tuple[Expression, PDF], ...]:
        """The shapes of the original, each after its fraction."""
        return Weighted(self.original, 1.0).components

    @cached_property
    def _parts(self) -> list[list[tuple[Expression, PDF]]]:
        """For each Bernstein polynomial, the mixture times it. Integrals of fixed shapes are then constants."""
        columns = []
        for weight, shape in self._mixture:
            parts: list[PDF]
            if isinstance(shape, Template):
                parts = [_reweighted(shape, term) for term in self._basis(self._centres(shape))]
            else:
                parts = [Efficiency(Weighted(shape, 1.0), term) for term in self._basis(self.along)]
            columns.append([(weight, part) for part in parts])
        return [list(row) for row in zip(*columns, strict=True)]

    @cached_property
    def _norm(self) -> Expression:
        return self._combined(self.shares)

    def _combined(self, terms: Sequence[Expression]) -> Expression:
        return total(c * term for c, term in zip(self.correction.relative, terms, strict=True))

    def _basis(self, x: Expression | Array) -> list[Any]:
        return bernstein_basis(x, self.along.low, self.along.high, self.order)

    def _edges(self, template: Template) -> Array:
        return template.histogram.edges[[o.name for o in template.observables].index(self.along.name)]

    def _centres(self, template: Template) -> Array:
        """The centres of the bins, shaped to broadcast against the contents."""
        edges = self._edges(template)
        shape = [-1 if o.name == self.along.name else 1 for o in template.observables]
        return np.reshape((edges[1:] + edges[:-1]) / 2, shape)

    def _position(self, shape: PDF) -> Expression:
        """Where the polynomial is taken for an event."""
        if isinstance(shape, Template):
            return apply(Steps(self._edges(shape), self._centres(shape).ravel()), self.along)
        return self.along


class _Unshared(Parameter):
    """A coefficient of a PDF without a name. It clashes with another PDF's, where it would be shared unasked."""

    def __init__(self, owner: PDF, name: str, value: float) -> None:
        super().__init__(name, value)
        vars(self)["owner"] = id(owner)

    def replace(self, **changes: Any) -> Parameter:
        return Parameter(self.name, self.value).replace(**changes)

    def __repr__(self) -> str:
        return f"<{self.name!r} of an unnamed PDF; give each its own `prefix`, or share one by `applied_to`>"


def _correction(
    order: int | None, pdf: PDF, prefix: str | None, coefficients: Sequence[Operand] | Correction | None
) -> Correction:
    if (order is None) == (coefficients is None):
        raise ModelError("give either `order` or `coefficients`")
    if coefficients is None:
        ones = [1.0] * (whole_number(order, "order") + 1)
        return Correction.free(pdf, prefix, ones, ones, 1.0)
    if isinstance(coefficients, Correction):
        return coefficients
    if not isinstance(coefficients, list | tuple | np.ndarray) or not len(coefficients):
        raise ModelError(f"`coefficients` must be a list of at least one, not {coefficients!r}")
    return Correction(as_expression(1.0), tuple(parameter_expression(c, "a coefficient") for c in coefficients))


def _axis(pdf: PDF, along: Observable | str | None) -> Observable:
    own = {o.name: o for o in pdf.observables}
    if along is None and len(own) > 1:
        raise ModelError(f"{pdf.name} has several observables; pass one of {quoted(own)} as `along`")
    name = next(iter(own)) if along is None else along.name if isinstance(along, Observable) else along
    if name not in own:
        raise ModelError(unknown("observable", name, own))
    return own[name]


def _counts_itself(pdf: PDF) -> bool:
    """Whether the yield follows from the shape, as a histogram's does, rather than from a number of the user's."""
    involved = parameters_in([pdf.events])  # type: ignore[list-item]
    counted = {name for name, parameter in involved.items() if not isinstance(parameter, MeasuredParameter)}
    of_shape = parameters_in([pdf.density]).keys() if len(pdf.components) == 1 else set[str]()
    return not isinstance(pdf, Extended) and counted <= of_shape


def _reweighted(template: Template, factors: Array) -> Template:
    """The probability of each bin times its factor."""
    histogram, axes = template.histogram, template.observables
    contents = Histogram(histogram.counts * factors / histogram.total, *histogram.edges)
    return Template(axes if len(axes) > 1 else axes[0], contents)  # type: ignore[arg-type]
