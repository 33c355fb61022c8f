"""Whether a formula can be seen to be non-negative, by interval arithmetic."""

import math
from typing import Any

import numpy as np
from scipy import special

from hepfit.core.expression import Call, Constant, Expression, walk
from hepfit.core.kernels import CONDITIONS
from hepfit.core.variables import Observable

Span = tuple[float, float]

_ANY, _NON_NEGATIVE = (-math.inf, math.inf), (0.0, math.inf)
_RISING = {np.exp, np.exp2, np.expm1, np.positive, np.tanh, np.arctan, special.erf, special.ndtr, special.expit}
_RISING_IN_BOTH = {np.add, np.maximum, np.minimum}
_RANGES: dict[Any, Span] = {
    **dict.fromkeys((np.sqrt, np.square, np.absolute, np.fabs, np.hypot, special.erfcx), _NON_NEGATIVE),
    **dict.fromkeys(CONDITIONS, (0.0, 1.0)),
    **dict.fromkeys((np.sin, np.cos), (-1.0, 1.0)),
    np.cosh: (1.0, math.inf),
    special.erfc: (0.0, 2.0),
}


def evidently_non_negative(function: Expression) -> bool:
    """Whether `function` is nowhere negative on the range of its observables, whatever the parameters are.

    Bounds of parameters are not used, because calculators lift those of the parameter of interest.
    """
    spans: dict[int, Span] = {}
    with np.errstate(all="ignore"):
        for node in walk([function]):
            if isinstance(node, Call):
                low, high = _span(node, [spans[id(operand)] for operand in node.operands])
                spans[id(node)] = (low, high) if low <= high else _ANY
            elif isinstance(node, Constant):
                spans[id(node)] = np.min(node.value), np.max(node.value)
            else:
                spans[id(node)] = (node.low, node.high) if isinstance(node, Observable) else _ANY
    return bool(spans[id(function)][0] >= 0)


def _span(node: Call, operands: list[Span]) -> Span:
    op, (low, high), last = node.op, operands[0], operands[-1]
    if op in _RISING or op in _RISING_IN_BOTH:
        return op(*(span[0] for span in operands)), op(*(span[1] for span in operands))
    if op is np.negative:
        return -high, -low
    if op is np.subtract:
        return low - last[1], high - last[0]
    if op is np.multiply:
        return _NON_NEGATIVE if node.operands[0] is node.operands[1] else _product(operands[0], last)
    if op is np.divide and last[0] >= 0:
        return _product(operands[0], (np.divide(1, last[1]), np.divide(1, abs(last[0]))))
    if op is np.power:
        # An even power is not negative, and a fractional one is undefined where its base is.
        return _NON_NEGATIVE if low >= 0 or (last[0] == last[1] and last[0] % 2 != 1) else _ANY
    if op is np.where:
        return min(operands[1][0], last[0]), max(operands[1][1], last[1])
    return _RANGES.get(op, _ANY)


def _product(first: Span, second: Span) -> Span:
    corners = [a * b if a and b else 0.0 for a in first for b in second]
    return min(corners), max(corners)
