"""A shape smeared by a resolution."""

from typing import Any

import numpy as np

from hepfit.core.errors import ModelError
from hepfit.core.expression import Expression, apply, as_expression, substitute, total, variables_in
from hepfit.core.variables import Observable
from hepfit.engine.convolution import Convolver
from hepfit.engine.log_table import LogTable
from hepfit.engine.primitives import Steps
from hepfit.engine.tabulation import Tabulation
from hepfit.pdfs.interface import PDF, Columns, Values
from hepfit.pdfs.morph import Morph
from hepfit.pdfs.shape import Shape
from hepfit.pdfs.template import Template

# "All offsets", in lengths of the range. Quadrature would lose a narrow peak on an axis as long as a closed form's.
_FAR_IN_CLOSED_FORM, _FAR_BY_QUADRATURE = 1e30, 1e4


class Convolution(Shape):
    """The integral of pdf(t) resolution(x - t) over all t, normalised on the range of x.

    There is no grid or buffer to choose. The result has the yield of `pdf`, if that has one.

    Parameters
    ----------
    pdf
        The true shape. Its formula is used beyond the range too; a `Template` continues with its end bins.
    resolution
        A function of the offset, measured minus true, whatever the range of its observable; a `Template`, or
        a `Morph` of them, is zero beyond its bins. The fractions of a `Sum` are shares of the area over all offsets.

    >>> import hepfit as hf
    >>> x = hf.Observable("x", 40, 140)
    >>> smeared = Convolution(hf.Gaussian(x, mean=90.0, sigma=3.0), hf.Gaussian(x, mean=0.0, sigma=4.0))
    >>> round(float(smeared.integral(85, 95)), 4)
    0.6827
    """

    shape: PDF
    resolution: PDF
    _kernel: Expression
    _tabulation: Tabulation

    def __init__(self, pdf: PDF, resolution: PDF, *, name: str | None = None) -> None:
        label = name or type(self).__name__
        for part in (pdf, resolution):
            if not isinstance(part, PDF):
                raise ModelError(f"{label} needs two PDFs, not {part!r}")
            for _, shape in part.components:
                if isinstance(shape, Convolution):
                    raise ModelError(f"{label}: {shape.name} is a convolution itself, known only within its range")
            others = {v.name for v in variables_in([part.density]) if isinstance(v, Observable)}
            if len(part.observables) > 1 or others - {part.observable.name}:
                raise ModelError(f"{label}: {part.name} must depend on one observable only")
        x = pdf.observable
        super().__init__(x, name)
        first = pdf.density if len(pdf.components) > 1 else _formula(pdf.components[0][1])
        kernel = _kernel(resolution, x)
        convolver = Convolver(first, x, kernel, resolution.observable)
        tabulation = Tabulation(convolver, convolver.operands, x.low, x.high)
        vars(self).update(shape=pdf, resolution=resolution, events=pdf.events, _kernel=kernel, _tabulation=tabulation)

    def formula(self, x: Expression) -> Any:
        return np.exp(self._tabulation.logarithm(x))

    def area(self, low: Expression, high: Expression) -> Expression:
        return self._tabulation.area(low, high)

    def check(self, values: Values) -> None:
        for _, shape in (*self.shape.components, *self.resolution.components):
            if isinstance(shape, Shape):
                shape._check_arguments(values)
        for _, part in self.resolution.components if len(self.resolution.components) > 1 else ():
            near, far = (_whole_area(part, self.observable, share).evaluate(values) for share in (0.1, 1))
            if not abs(far - near) < 1e-6 * far:
                raise ModelError(
                    f"{self.name}: the area of {part.name} over all offsets converges too slowly or not at all, so "
                    "its fraction is undefined"
                )
        self._require_falling_resolution(values)
        self._table(values)

    def _require_falling_resolution(self, values: Values) -> None:
        """A level tail would spread every event over the whole range."""
        x = self.observable
        offsets = (x.high - x.low) * _FAR_BY_QUADRATURE * np.array([-1, 1, -2, 2])
        tails = self._kernel.evaluate({**values, self.resolution.observable.name: offsets})
        near, far = np.broadcast_to(tails, 4).reshape(2, 2)
        if ((near == far) & (far > 0) & np.isfinite(far)).any():
            raise ModelError(
                f"{self.name}: the resolution {self.resolution.name} stays level beyond its range instead of falling "
                "to zero; for one that ends with its range, give a plain Template"
            )

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        return {self.observable.name: self._table(values).sample(size, rng)}

    def _table(self, values: Values) -> LogTable:
        table = self._tabulation.table(tuple(operand.evaluate(values) for operand in self._tabulation.operands))
        if isinstance(table, str):
            raise ModelError(f"{self.name}: {self.shape.name} convolved with {self.resolution.name} {table}")
        return table


def _formula(pdf: PDF) -> Expression:
    """The density without its norm on the range, which may underflow; NaN where an argument is not allowed."""
    if not isinstance(pdf, Shape):
        return pdf.density
    formula = pdf._unnormalised
    for key in pdf.positive:
        allowed = pdf.arguments[key] > 0
        formula = formula * (allowed / allowed)
    return formula


def _kernel(resolution: PDF, x: Observable) -> Expression:
    offset, terms = resolution.observable, []
    for weight, part in resolution.components:
        formula = substitute(_formula(part), {part.observable.name: offset})
        if _is_histogram(part):
            formula = formula * _within_range(offset)
        terms.append(formula if len(resolution.components) == 1 else weight / _whole_area(part, x) * formula)
    return total(terms)


def _within_range(x: Observable) -> Expression:
    """One or zero, as steps, whose edges the quadrature knows."""
    length = x.high - x.low
    return apply(Steps(np.array([x.low - length, x.low, x.high, x.high + length]), np.array([0.0, 1.0, 0.0])), x)


def _is_histogram(pdf: PDF) -> bool:
    if isinstance(pdf, Morph):
        return all(_is_histogram(shape) for _, reference in pdf.references for _, shape in reference.components)
    return isinstance(pdf, Template)


def _whole_area(part: PDF, x: Observable, share: float = 1.0) -> Expression:
    if not isinstance(part, Shape):
        raise ModelError(f"{part.name}, as part of a resolution, must be a single formula")
    if _is_histogram(part):
        return part._norm
    closed = type(part).area is not Shape.area and getattr(part, "antiderivative", True) is not None
    far = share * (x.high - x.low) * (_FAR_IN_CLOSED_FORM if closed else _FAR_BY_QUADRATURE)
    return as_expression(part.area(as_expression(-far), as_expression(far)))
