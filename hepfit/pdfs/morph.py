"""Interpolation between shapes along a parameter."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from hepfit.core.checks import finite_number
from hepfit.core.errors import ModelError, located
from hepfit.core.expression import Expression, Operand, Variable, apply, as_expression, substitute, total
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter, by_name
from hepfit.engine.primitives import Rough
from hepfit.engine.quadrature import integrate
from hepfit.engine.spline import Spline, cumulative_spline
from hepfit.pdfs.interface import PDF, Values, parameter_expression
from hepfit.pdfs.shape import Shape
from hepfit.pdfs.signs import evidently_non_negative
from hepfit.pdfs.template import Template


class _Reference:
    """One input of a morph. A template is made smooth, so that it can be shifted."""

    def __init__(self, pdf: PDF) -> None:
        self.pdf, self.x, self.cumulative = pdf, pdf.observable, None
        (_, shape), *others = pdf.components
        if isinstance(shape, Template) and not others:
            self.cumulative = cumulative_spline(
                shape.histogram.edges[0], shape.histogram.counts / shape.histogram.total
            )

    @property
    def non_negative(self) -> bool:
        """Whether it is never negative, also beyond the range, into which a morph reaches."""
        (_, shape), *others = self.pdf.components
        # The weights of a sum may be negative.
        if others or not shape.non_negative:
            return False
        return self.cumulative is not None or (
            isinstance(shape, Shape)
            and evidently_non_negative(substitute(shape._unnormalised, {self.x.name: Variable("anywhere")}))
        )

    def density(self, x: Expression) -> Any:
        if self.cumulative is None:
            return substitute(self.pdf.density, {self.x.name: x})
        # Rounding must not take the density below zero beside an empty bin.
        return abs(apply(self.cumulative.derivative, x))

    def moments(self) -> tuple[Any, Any]:
        """The mean and the standard deviation on the range."""
        x = self.x
        density, distance = self.density(x), x - x.low
        mean = integrate(distance * density, x, x.low, x.high)
        width = apply(np.sqrt, integrate((distance - mean) ** 2 * density, x, x.low, x.high))
        return (x.low + mean, width) if self.cumulative is None else (x.low + mean.evaluate(), width.evaluate())


class Morph(Shape):
    """A shape that passes smoothly through given ones as a parameter moves. Yields, if all have one, do so too.

    Parameters
    ----------
    parameter
        Its bounds must lie within the reference values: a morph does not extrapolate.
    references
        Templates or other PDFs of one observable, by the parameter's value.
    method
        "moment" shifts and stretches the two neighbours to the interpolated mean and width before it mixes them,
        which suits a mass. "vertical" interpolates the density at each x.

    >>> import hepfit as hf
    >>> x, mass = hf.Observable("x", 0, 40), hf.Parameter("mass", 18, bounds=(15, 25))
    >>> morph = Morph(mass, {15: hf.Gaussian(x, 15.0, 1.0), 25: hf.Gaussian(x, 25.0, 1.0)})
    >>> round(float(morph.integral(17, 19)), 4)
    0.6827
    """

    references: tuple[tuple[float, PDF], ...]
    method: str
    _terms: list[tuple[Expression, _Reference, Any, Any]]

    def __init__(
        self,
        parameter: Operand,
        references: Mapping[float, PDF],
        *,
        method: Literal["moment", "vertical"] = "moment",
        name: str | None = None,
    ) -> None:
        with located(name or type(self).__name__):
            at = parameter_expression(parameter, "the parameter")
            if method not in ("moment", "vertical"):
                raise ModelError(f"method must be 'moment' or 'vertical', not {method!r}")
            ordered = _ordered(references, at)
        knots, pdfs = np.array([value for value, _ in ordered]), [pdf for _, pdf in ordered]
        super().__init__(pdfs[0].observable, name, parameter=at)
        inside = (at >= knots[0]) & (at <= knots[-1])
        # 0 / 0 beyond the references, which a fit steps back from.
        at = apply(Rough(), at) * (inside / inside)
        units, parts = np.eye(len(knots)), [_Reference(pdf) for pdf in pdfs]
        # Straight lines would put a corner in the likelihood at every reference.
        weights = [apply(Spline(CubicSpline(knots, unit)), at) for unit in units]

        def interpolated(values: Any) -> Expression:
            return total(weight * value for weight, value in zip(weights, values, strict=True))

        shares, shifts, stretches = weights, [0.0] * len(parts), [1.0] * len(parts)
        if method == "moment":
            means, widths = zip(*(part.moments() for part in parts), strict=True)
            stretches = [width / interpolated(widths) for width in widths]
            shifts = [mean - stretch * interpolated(means) for mean, stretch in zip(means, stretches, strict=True)]
            if len(parts) > 2:
                shares = [apply(Spline(CubicHermiteSpline(knots, unit, 0 * unit)), at) for unit in units]
        vars(self).update(
            references=ordered,
            method=method,
            events=None if pdfs[0].events is None else interpolated(pdf.events for pdf in pdfs),
            non_negative=(method == "moment" or len(parts) == 2) and all(part.non_negative for part in parts),
            _terms=list(zip(shares, parts, shifts, stretches, strict=True)),
        )

    @property
    def binning(self) -> Mapping[str, Array] | None:
        return self.references[0][1].binning

    def formula(self, x: Expression) -> Expression:
        return total(share * stretch * part.density(shift + stretch * x) for share, part, shift, stretch in self._terms)

    def area(self, low: Expression, high: Expression) -> Operand:
        terms = []
        for share, part, shift, stretch in self._terms:
            if part.cumulative is None:
                return super().area(low, high)
            start, end = (apply(part.cumulative, shift + stretch * limit) for limit in (low, high))
            terms.append(share * (abs(end - start) if self.non_negative else end - start))
        return total(terms)

    def check(self, values: Values) -> None:
        value, low, high = self.arguments["parameter"].evaluate(values), self.references[0][0], self.references[-1][0]
        if not low <= value <= high:
            raise ModelError(f"{self.name}: {value:g} is outside the reference values, {low:g} to {high:g}")
        for _, pdf in self.references:
            pdf.check(values)
        if not as_expression(self._terms[0][3]).evaluate(values) > 0:
            raise ModelError(f"{self.name}: the interpolated width is not positive at {value:g}; add a reference there")
        x = self.observable
        for _, part, shift, stretch in self._terms:
            for end in (as_expression(shift + stretch * limit) for limit in (x.low, x.high)):
                place = end.evaluate(values)
                if not x.low <= place <= x.high and np.isnan(part.density(end).evaluate(values)):
                    raise ModelError(
                        f"{self.name}: shifting {part.pdf.name} needs it at {x.name} = {place:.6g}, beyond the range, "
                        "where it is undefined; morph its parameters or a Template of it instead"
                    )
        super().check(values)


def _ordered(references: Any, at: Expression) -> tuple[tuple[float, PDF], ...]:
    if not isinstance(references, Mapping) or len(references) < 2:
        raise ModelError("it needs a dictionary of two or more PDFs, by the parameter's value")
    if not all(isinstance(pdf, PDF) for pdf in references.values()):
        raise ModelError("each reference must be a PDF; write Template(x, histogram) for a histogram")
    ordered = tuple(sorted((finite_number(value, "a reference value"), pdf) for value, pdf in references.items()))
    if len(by_name(pdf.observable for _, pdf in ordered)) > 1:
        raise ModelError("the references must have the same observable")
    if len({pdf.events is None for _, pdf in ordered}) > 1:
        raise ModelError("either all references have a yield, or none")
    low, high = ordered[0][0], ordered[-1][0]
    if isinstance(at, Parameter) and not at.fixed and not low <= at.bounds[0] <= at.bounds[1] <= high:
        raise ModelError(f"it does not extrapolate; give {at.name!r} bounds within ({low:g}, {high:g})")
    return ordered
