"""PDFs that are normalised by quadrature: a function of several observables, and a PDF times an efficiency."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from hepfit.core.errors import HepfitError, ModelError, located, quoted
from hepfit.core.expression import Expression, Operand, as_expression
from hepfit.core.typing import Array
from hepfit.core.variables import Observable, by_name
from hepfit.engine.quadrature import integrate
from hepfit.pdfs.interface import PDF, Box, Values, listed_observables, observables_in, whole_range
from hepfit.pdfs.template import histogram_over, step_function


class Renormalised(PDF):
    """`weight` times the densities of `factors`, divided by the integral of that over the observables."""

    weight: Expression
    factors: tuple[PDF, ...]

    def __init__(
        self, observables: Sequence[Observable], weight: Expression, factors: Sequence[PDF], name: str | None
    ) -> None:
        self._freeze(observables, name, weight=weight, factors=tuple(factors))
        with located(self.name):
            by_name([*observables, *observables_in(weight)])

    def _integral(self, box: Box) -> Expression:
        uses = [o.name for o in observables_in(self.weight)]
        uses += [o.name for factor in self.factors for o in (*factor.observables, *factor.conditions)]
        result, left = self.weight, [o for o in self.observables if o.name in box]
        for factor in self.factors:
            # A factor knows best how to integrate over what it alone involves.
            alone = {o.name: box[o.name] for o in factor.observables if o.name in box and uses.count(o.name) == 1}
            result = result * (factor.marginal(alone) if alone else factor.density)
            left = [o for o in left if o.name not in alone]
        with located(self.name):
            for x in reversed(left):
                result = integrate(result, x, *map(as_expression, box[x.name]))
        return result

    @cached_property
    def _norm(self) -> Expression:
        return self._integral(whole_range(self.observables))

    def marginal(self, box: Box) -> Expression:
        return self._integral(box) / self._norm

    def check(self, values: Values) -> None:
        for factor in self.factors:
            factor.check(values)
        if not observables_in(self._norm) and not 0 < (norm := self._norm.evaluate(values)) < np.inf:
            fault = "cannot be computed reliably" if np.isnan(norm) else f"is {norm:g}"
            raise ModelError(f"{self.name}: its integral over {quoted(o.name for o in self.observables)} {fault}")

    @property
    def binning(self) -> Mapping[str, Array] | None:
        return super().binning or joint_binning(self.observables, self.factors)


def joint_binning(observables: Sequence[Observable], factors: Sequence[PDF]) -> Mapping[str, Array] | None:
    """The default bins of `factors` together, if every factor has some."""
    binnings = [factor.binning or {} for factor in factors]
    edges = {name: axis for binning in binnings for name, axis in binning.items()}
    return edges if all(binnings) and len(edges) == len(observables) else None


class JointPDF(Renormalised):
    """A density of several observables from one NumPy function, which need not be normalised.

    It is called once, as `function(*observables, **arguments)`, under the rules of `CustomPDF`.

    >>> import hepfit as hf
    >>> x, y = hf.Observable("x", 0, 1), hf.Observable("y", 0, 1)
    >>> plane = JointPDF([x, y], lambda x, y, a: x + a * y, a=hf.Parameter("a", 1.0))
    >>> round(float(plane.project(x).pdf(1.0)), 9)
    1.5
    """

    def __init__(
        self,
        observables: Sequence[Observable],
        function: Callable[..., Any],
        /,
        *,
        name: str | None = None,
        **arguments: Operand,
    ) -> None:
        listed, label = listed_observables(observables, "JointPDF"), name or "JointPDF"
        checked = {key: as_expression(value, f"{label}: {key}") for key, value in arguments.items()}
        try:
            formula = as_expression(function(*listed, **checked), "the result")
        except (HepfitError, TypeError, AttributeError, ValueError) as error:
            raise ModelError(
                f"{label}: the function must take {quoted(o.name for o in listed)} and then its arguments, and use "
                f"only arithmetic and the element-wise functions of NumPy and scipy.special on them ({error})"
            ) from error
        super().__init__(listed, formula, (), name)


class Efficiency(Renormalised):
    """A PDF times an efficiency, normalised again.

    A yield inside counts events before the efficiency: `Efficiency(n * pdf, e)` expects n times the mean
    efficiency, term by term for a sum. A yield outside, `n * Efficiency(pdf, e)`, counts those after it.

    Parameters
    ----------
    pdf
        Any PDF.
    efficiency
        An expression of observables and parameters, or a histogram whose contents are efficiencies.
    over
        The observables along the histogram's axes, by default those of `pdf`.

    >>> import hepfit as hf
    >>> x = hf.Observable("x", 0, 1)
    >>> seen = Efficiency(100 * hf.Uniform(x), x)
    >>> round(seen.events.evaluate(), 9), round(float(seen.pdf(1.0)), 9)
    (50.0, 2.0)
    """

    def __init__(self, pdf: PDF, efficiency: Any, *, over: Any = None, name: str | None = None) -> None:
        if not isinstance(pdf, PDF) or isinstance(efficiency, PDF):
            raise ModelError("Efficiency needs a PDF and then an expression or a histogram; for two PDFs write a * b")
        binned = not isinstance(efficiency, Expression | Real)
        if binned:
            axes = pdf.observables if over is None else listed_observables(over, "`over`")
            with located(name or "Efficiency"):
                efficiency = step_function(axes, histogram_over(axes, efficiency))
        elif over is not None:
            raise ModelError("`over` names the axes of a histogram, and this efficiency is an expression")
        super().__init__(pdf.observables, as_expression(efficiency), [pdf], name)
        vars(self).update(non_negative=binned and pdf.non_negative)
        if pdf.events is not None:
            if given := observables_in(self._norm):
                raise ModelError(
                    f"{self.name}: the mean efficiency depends on {quoted(o.name for o in given)}, so a yield cannot "
                    "pass through it; multiply by that distribution first, or put the yield outside"
                )
            vars(self).update(events=pdf.events * self._norm)

    @cached_property
    def components(self) -> tuple[tuple[Expression, PDF], ...]:
        (pdf,) = self.factors
        if len(pdf.components) == 1 or observables_in(self._norm):
            return ((as_expression(1.0) if self.events is None else self.events, self),)
        parts = []
        for weight, shape in pdf.components:
            part = Efficiency(shape, self.weight, name=shape.name if shape.named else None)
            parts.append((weight * part._norm / (self._norm if self.events is None else 1), part))
        return tuple(parts)
