"""Expressions in canonical form: equal subexpressions merged, constants folded, products factored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hepfit.core.errors import ModelError
from hepfit.core.expression import (
    Call,
    Constant,
    Expression,
    Operand,
    Operation,
    Variable,
    as_expression,
    walk,
)
from hepfit.core.kernels import kernel

_LARGEST_EXPANDED_POWER = 4

# A product of pointwise nodes, as their indices with the newest first.
Monomial = tuple[int, ...]


class Node(Call):
    """A vertex of a `Graph`.

    It `varies` if it depends on a parameter, and is `pointwise` if it has a value for each event or bin.
    """

    index: int
    value: Any
    varies: bool
    pointwise: bool

    def __init__(self, index: int, op: Any, operands: Sequence[Node], value: Any, varies: bool, pointwise: bool):
        vars(self).update(index=index, op=op, operands=operands, value=value, varies=varies, pointwise=pointwise)

    @property
    def arguments(self) -> tuple[Node, ...]:
        """The operands, typed as nodes."""
        return self.operands  # type: ignore[return-value]

    def __repr__(self) -> str:
        return f"<node {self.index}>"


class Graph:
    """A set of expressions over `parameters` and `columns` that share their common parts.

    Variables in `constants` are replaced by their values. A pointwise product is kept as one factor that
    is the same at all points, times a monomial, so that as little as possible is computed for each event.
    """

    def __init__(
        self,
        parameters: Sequence[str],
        columns: Sequence[str] = (),
        constants: Mapping[str, float] | None = None,
    ) -> None:
        self.nodes: list[Node] = []
        self._known: dict[Any, Node] = {}
        self._factors: dict[int, tuple[Node, Monomial]] = {}
        self._constants = constants or {}
        self.zero, self.one = self.constant(0.0), self.constant(1.0)
        self.parameters = [self._new(name, None, (), None, True, False) for name in parameters]
        self.columns = [self._new(name, None, (), None, False, True) for name in columns]

    def add(self, expression: Operand) -> Node:
        """The canonical node of `expression`, which may contain nodes of this graph."""
        root = as_expression(expression)
        made: dict[int, Any] = {}
        for item in walk([root], done=lambda item: isinstance(item, Node)):
            if isinstance(item, Constant):
                made[id(item)] = self.constant(item.value)
            elif isinstance(item, Variable):
                made[id(item)] = self._variable(item.name)
            else:
                made[id(item)] = self.call(item.op, *(made.get(id(o), o) for o in item.operands))
        return made.get(id(root), root)  # type: ignore[no-any-return]

    def constant(self, value: Any) -> Node:
        """The node of a number, of an array over the points, or of an opaque object."""
        if isinstance(value, np.ndarray) and value.ndim:
            return self._new((value.shape, value.tobytes()), None, (), value, False, True)
        if isinstance(value, float | np.ndarray | np.generic):
            return self._new(float(value), None, (), np.float64(value), False, False)
        return self._new((id(value),), None, (), value, False, False)

    def call(self, op: Operation, *operands: Node) -> Node:
        """The node of `op(*operands)`, simplified."""
        if all(operand.value is not None for operand in operands):
            with np.errstate(all="ignore"):
                return self.constant(kernel(op)(*(operand.value for operand in operands)))
        first, last = operands[0], operands[-1]
        if op is np.multiply:
            return self.multiply(first, last)
        if op is np.add:
            return self.plus(first, last)
        if op is np.subtract and last is self.zero:
            return first
        if op is np.divide:
            return self.multiply(first, self.call(np.reciprocal, last))
        if op is np.negative:
            return self.multiply(self.constant(-1.0), first)
        if op is np.square:
            return self.multiply(first, first)
        if op is np.power and isinstance(last.value, float) and last.value.is_integer():
            return self._integer_power(first, last)
        if op is np.where and isinstance(first.value, float):
            return operands[1] if first.value else last
        if op is np.where and operands[1] is last:
            return last
        return self._operation(op, operands)

    def plus(self, left: Node, right: Node) -> Node:
        """The node of a sum."""
        if left is self.zero or right is self.zero:
            return right if left is self.zero else left
        return self._commutative(np.add, left, right)

    def multiply(self, left: Node, right: Node) -> Node:
        """The node of a product."""
        if left is self.zero or right is self.zero:
            return self.zero
        if not ((left.pointwise or right.pointwise) and (left.varies or right.varies)):
            return self._times(left, right)
        (a, first), (b, second) = self.factors(left), self.factors(right)
        return self.term(self._times(a, b), merged(first, second))

    def factors(self, node: Node) -> tuple[Node, Monomial]:
        """`node` as a factor common to all points and a monomial."""
        if not node.pointwise:
            return node, ()
        return self._factors.get(node.index) or (self.one, (node.index,))

    def term(self, factor: Node, monomial: Monomial) -> Node:
        """The node of `factor` times `monomial`. Monomials that begin alike share their partial products."""
        product = self.one
        for index in monomial:
            product = self._times(product, self.nodes[index])
        node = self._times(factor, product)
        if node.varies and node.pointwise and (factor is not self.one or len(monomial) > 1):
            self._factors.setdefault(node.index, (factor, monomial))
        return node

    def _variable(self, name: str) -> Node:
        if name in self._constants:
            return self.constant(float(self._constants[name]))
        if name not in self._known:
            raise ModelError(f"{name!r} is neither a parameter nor an observable of this channel")
        return self._known[name]

    def _integer_power(self, base: Node, exponent: Node) -> Node:
        count = int(exponent.value)
        if abs(count) > _LARGEST_EXPANDED_POWER:
            return self._operation(np.power, (base, exponent))
        factor, product = base if count >= 0 else self.call(np.reciprocal, base), self.one
        for _ in range(abs(count)):
            product = self.multiply(product, factor)
        return product

    def _times(self, left: Node, right: Node) -> Node:
        if left is self.one or right is self.one:
            return right if left is self.one else left
        return self._commutative(np.multiply, left, right)

    def _commutative(self, op: Operation, left: Node, right: Node) -> Node:
        if left.value is not None and right.value is not None:
            with np.errstate(all="ignore"):
                return self.constant(op(left.value, right.value))
        return self._operation(op, (left, right) if left.index <= right.index else (right, left))

    def _operation(self, op: Operation, operands: Sequence[Node]) -> Node:
        key = (op, *(operand.index for operand in operands))
        varies, pointwise = any(o.varies for o in operands), any(o.pointwise for o in operands)
        return self._new(key, op, operands, None, varies, pointwise)

    def _new(self, key: Any, op: Any, operands: Sequence[Node], value: Any, varies: bool, pointwise: bool) -> Node:
        if key not in self._known:
            self._known[key] = Node(len(self.nodes), op, operands, value, varies, pointwise)
            self.nodes.append(self._known[key])
        return self._known[key]


def merged(first: Monomial, second: Monomial) -> Monomial:
    """The product of two monomials."""
    return tuple(sorted(first + second, reverse=True)) if first and second else first or second


def frontier(outputs: Sequence[Node], inside: Any) -> list[Node]:
    """The nodes that are not `inside` but feed, or are, those `outputs` depend on from inside."""
    interior: list[Expression] = [o for node in walk(outputs, done=lambda n: not inside(n)) for o in node.operands]
    found: dict[int, Any] = {id(node): node for node in (*outputs, *interior) if not inside(node)}
    return [node for node in found.values() if node.value is None]
