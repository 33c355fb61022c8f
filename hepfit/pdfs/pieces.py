"""What the peaks have in common: tail-safe probabilities, quantiles of pieces, and simplified derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from hepfit.core.errors import ModelError
from hepfit.core.expression import Call, Expression, Operand, Primitive, apply, where
from hepfit.core.typing import Array
from hepfit.pdfs.interface import Values
from hepfit.pdfs.shape import of_parameters


@dataclass(frozen=True)
class _Simplified(Primitive):
    partials: Callable[..., Any]
    __name__ = "simplified"

    def __call__(self, *values: Any) -> Any:
        return values[0]

    def partial(self, index: int, call: Call) -> Operand:
        return self.partials(call, *call.operands[1:])[index - 1] if index else 0.0


def with_partials(value: Operand, partials: Callable[..., Any], *operands: Operand) -> Any:
    """`value`, a function of `operands` whose derivatives by them are `partials(value, *operands)`.

    For formulae that are joined smoothly from branches: derived derivatives would carry the terms of each
    branch through every event, although most of them cancel.
    """
    return apply(_Simplified(partials), value, *operands)


def symmetric_probability(cdf: Callable[[Any], Any], low: Any, high: Any) -> Any:
    """cdf(high) - cdf(low) for a density that is even, without cancellation in the upper tail."""
    side = where(low > 0, -1.0, 1.0)
    return side * (cdf(side * high) - cdf(side * low))


def normal_quantile(share: Array, low: Any, high: Any) -> Any:
    """The quantile between `low` and `high` of the standard normal."""
    side = np.where(low > 0, -1.0, 1.0)
    start, end = ndtr(side * low), ndtr(side * high)
    return side * ndtri(start + (end - start) * share)


def halves(offset: Any, left: Any, right: Any) -> list[tuple[Any, Any]]:
    """The widths `left` and `right`, each with the part of `offset` on its side of zero, in units of it."""
    # In this order of operands, an offset of exactly zero has a slope on one side only.
    return [(left, np.minimum(0.0, offset) / left), (right, np.maximum(offset, 0.0) / right)]


def piecewise_quantile(probability: Array, pieces: Sequence[tuple[float, Callable[[Array], Any]]]) -> Array:
    """The quantile of adjoining pieces, given from left to right as their area and their own quantile."""
    kept = [piece for piece in pieces if piece[0] > 0]
    ends = np.cumsum([0.0, *(area for area, _ in kept)])
    target = probability * ends[-1]
    owner, result = np.searchsorted(ends[1:-1], target), np.empty_like(target)
    for index, (area, quantile) in enumerate(kept):
        inside = owner == index
        result[inside] = quantile(np.minimum((target[inside] - ends[index]) / area, 1))
    return result


def require(condition: Expression, values: Values, message: str) -> None:
    """Raise `message` if `condition` is false. One that differs from event to event is left to the likelihood."""
    if of_parameters(condition) and not condition.evaluate(values):
        raise ModelError(message)
