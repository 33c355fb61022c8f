"""Checks of ranges and arguments that several continua share."""

from collections.abc import Sequence
from typing import Any

from hepfit.core.errors import ModelError
from hepfit.core.expression import Operand
from hepfit.pdfs.interface import Values
from hepfit.pdfs.shape import Shape, of_parameters


def numbered(coefficients: Sequence[Operand], owner: str, first: int = 1) -> dict[str, Operand]:
    """A list of coefficients as named arguments."""
    if isinstance(coefficients, str) or not hasattr(coefficients, "__iter__"):
        raise ModelError(f"{owner}: coefficients must be a list, not {coefficients!r}")
    return {f"coefficient {k}": value for k, value in enumerate(coefficients, start=first)}


def require_range(shape: Shape, holds: bool, condition: str) -> None:
    """Refuse an observable on whose range the shape is not defined."""
    if not holds:
        x = shape.observable
        raise ModelError(f"{shape.name}: the range of {x.name} must {condition}, and is [{x.low:g}, {x.high:g}]")


def require(shape: Shape, values: Values, key: str, holds: Any, condition: str) -> None:
    """Refuse values at which the expression `holds`, a condition on the argument `key`, is false."""
    if of_parameters(holds) and not holds.evaluate(values):
        raise ModelError(f"{shape.name}: {key} must {condition}, not {shape.arguments[key].evaluate(values):g}")
