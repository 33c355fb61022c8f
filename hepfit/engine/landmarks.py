"""Where a function of one variable has its peaks, corners and steps, as expressions of its parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.core.errors import ModelError
from hepfit.core.expression import (
    Call,
    Constant,
    Expression,
    Operand,
    Operation,
    Primitive,
    Variable,
    substitute,
    variables_in,
    walk,
)
from hepfit.core.kernels import kernel

_SUMS = (np.add, np.subtract)
_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)
_CORNERS = (np.maximum, np.minimum, np.absolute, np.fabs)
_STEPS = (*_ORDERINGS, np.sign, np.heaviside)


def centres(function: Expression, x: Variable, low: float, high: float) -> list[Expression]:
    """The zeros of the sums within `function` that are linear in `x`, such as `x - mean`."""
    return [
        _zero(node, x, low, high)
        for node, linear in _dependents(function, x).values()
        if linear and getattr(node, "op", None) in _SUMS
    ]


def moving_edges(function: Expression, x: Variable, low: float, high: float) -> list[Expression]:
    """The corners and steps of `function` whose place depends on more than `x`."""
    dependents, edges = _dependents(function, x), []
    for node, _ in dependents.values():
        if getattr(node, "op", None) not in (*_CORNERS, *_STEPS):
            continue
        sides = list(node.operands) if node.op in (*_ORDERINGS, np.maximum, np.minimum) else [node.operands[0], 0.0]
        if all(variable.name == x.name for variable in variables_in([node])):
            continue
        for left, right in _without_absolute(*sides):
            if all(dependents.get(id(side), (side, True))[1] for side in (left, right)):
                edges.append(_zero(left - right, x, low, high))
            elif node.op in _STEPS:
                raise ModelError(
                    f"a condition that involves a parameter must be linear in {x.name}, as in "
                    f"`{x.name} < np.exp(a)` for `np.log({x.name}) < a`; or else give an antiderivative"
                )
    return list({repr(edge): edge for edge in edges}.values())


@dataclass(frozen=True)
class _Switch(Primitive):
    """A comparison that chooses between two ways to compute the same thing, and so is no edge."""

    op: Operation
    __name__ = "switch"

    def __call__(self, *values: Any) -> Any:
        return kernel(self.op)(*values)

    def partial(self, index: int, call: Call) -> Operand:
        return 0.0


def seamless(
    function: Expression, formula: Expression, own: Sequence[Variable], arguments: Sequence[Expression]
) -> Expression:
    """`function`, made of a `formula` in `own` and its integrals, with the comparisons that are no edges marked so.

    Edges are the comparisons in the `arguments`, and those in the formula that do not merely test a sign.
    """
    on_x = {key for x in own for key in _dependents(formula, x)}
    edges = {id(node) for node in walk(arguments)} | {
        id(node)
        for node in walk([formula])
        if id(node) in on_x or not any(isinstance(o, Constant) and not np.any(o.value) for o in node.operands)
    }
    new: dict[int, Expression] = {}
    for node in walk([function]):
        switch = getattr(node, "op", None) in _ORDERINGS and id(node) not in edges
        if switch or any(id(operand) in new for operand in node.operands):
            operands = tuple(new.get(id(operand), operand) for operand in node.operands)
            new[id(node)] = Call(_Switch(node.op) if switch else node.op, operands)
    return new.get(id(function), function)


def _without_absolute(left: Any, right: Any) -> list[tuple[Any, Any]]:
    for inner, other in ((left, right), (right, left)):
        if getattr(inner, "op", None) in (np.absolute, np.fabs):
            return [(inner.operands[0], other), (inner.operands[0], -other)]
    return [(left, right)]


def _dependents(function: Expression, x: Variable) -> dict[int, tuple[Any, bool]]:
    """The nodes that depend on `x`, and whether each is linear in it."""
    found: dict[int, tuple[Any, bool]] = {}
    for node in walk([function]):
        linear = [found[id(operand)][1] for operand in node.operands if id(operand) in found]
        if isinstance(node, Variable) and node.name == x.name:
            found[id(node)] = node, True
        elif linear:
            scales = node.op in (np.multiply, np.negative) or (node.op is np.divide and id(node.operands[0]) in found)
            found[id(node)] = node, all(linear) and (node.op in _SUMS or (scales and len(linear) == 1))
    return found


def _zero(line: Expression, x: Variable, low: float, high: float) -> Expression:
    at_low, at_high = substitute(line, {x.name: low}), substitute(line, {x.name: high})
    fall = at_low - at_high
    return low + (high - low) * at_low / (fall + (fall == 0))
