"""A user's own PDF."""

from collections.abc import Callable
from typing import Any

from hepfit.core.errors import HepfitError, ModelError, located
from hepfit.core.expression import Expression, Operand
from hepfit.core.formula import named_arguments, parse
from hepfit.core.variables import Observable
from hepfit.pdfs.shape import Shape
from hepfit.pdfs.signs import evidently_non_negative


class CustomPDF(Shape):
    """A density from one NumPy function, which need not be normalised.

    The function is called once, with expressions in place of numbers, and what it does is recorded. That
    gives it exact derivatives and the speed of a built-in PDF. It may use arithmetic, comparisons,
    `np.where`, `np.clip`, `np.select`, `np.polyval`, and the element-wise functions of NumPy and
    `scipy.special`; it may not branch with `if` on x or a parameter.

    Parameters
    ----------
    x
        The observable.
    function
        Called as `function(x, **arguments)`.
    antiderivative
        Called in the same way. Without it, integrals are done by adaptive quadrature.
    **arguments
        Numbers, parameters or expressions.

    >>> import numpy as np, hepfit as hf
    >>> def rayleigh(x, scale):
    ...     return x * np.exp(-0.5 * (x / scale) ** 2)
    >>> pdf = CustomPDF(hf.Observable("x", 0, 20), rayleigh, scale=hf.Parameter("scale", 1.0))
    >>> round(float(pdf.cdf(1.0)), 4)
    0.3935
    """

    function: Callable[..., Any]
    antiderivative: Callable[..., Any] | None

    def __init__(
        self,
        x: Observable,
        function: Callable[..., Any],
        /,
        *,
        antiderivative: Callable[..., Any] | None = None,
        name: str | None = None,
        **arguments: Operand,
    ) -> None:
        super().__init__(x, name or getattr(function, "__name__", "").strip("<>"), **arguments)
        vars(self).update(function=function, antiderivative=antiderivative)
        # Recorded now, so that a later change to a variable that the function reads cannot alter the PDF.
        self.marginal({})
        vars(self).update(non_negative=evidently_non_negative(self._unnormalised))

    def formula(self, x: Expression) -> Any:
        return self._record(self.function, x)

    def area(self, low: Expression, high: Expression) -> Any:
        if self.antiderivative is None:
            return super().area(low, high)
        return self._record(self.antiderivative, high) - self._record(self.antiderivative, low)

    def _record(self, function: Callable[..., Any], x: Expression) -> Any:
        try:
            return function(x, **self.arguments)
        except (HepfitError, TypeError, AttributeError, ValueError) as error:
            raise ModelError(
                f"{self.name}: the function must use only arithmetic and the element-wise functions of NumPy "
                f"and scipy.special on its arguments ({error})"
            ) from error


class FormulaPDF(Shape):
    """A density from a formula in text, which need not be normalised, as `RooGenericPdf`.

    The text is that of `formula`. The observable is `x`, `@0` or its own name, and positional arguments
    are `@1`, `@2`, ...

    >>> import hepfit as hf
    >>> pdf = FormulaPDF(hf.Observable("t", 0, 100), "exp(-t / tau)", tau=hf.Parameter("tau", 1.0))
    >>> round(float(pdf.cdf(1.0)), 4)
    0.6321
    """

    text: str

    def __init__(
        self, x: Observable, text: str, /, *positional: Operand, name: str | None = None, **arguments: Operand
    ) -> None:
        given = named_arguments([x, *positional], arguments)
        super().__init__(x, name, **{key: v for key, v in given.items() if v is not x or key in arguments})
        if x.name in self.arguments:
            raise ModelError(f"{self.name}: {x.name!r} is the observable, and cannot also name an argument")
        vars(self).update(text=text)
        with located(self.name):
            vars(self).update(non_negative=evidently_non_negative(self._unnormalised))
            self.marginal({})

    def formula(self, x: Expression) -> Expression:
        return parse(self.text, {"x": x, "@0": x, self.observable.name: x, **self.arguments})
