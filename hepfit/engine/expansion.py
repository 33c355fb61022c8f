"""Values with first and second derivatives, for a batch of parameter vectors."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.core.expression import Expression, variables_in
from hepfit.core.typing import Array, Selector
from hepfit.engine.derivatives import Differentiator
from hepfit.engine.graph import Graph, Monomial, Node, frontier, merged
from hepfit.engine.indexing import as_selector
from hepfit.engine.primitives import held
from hepfit.engine.program import Program


@dataclass(frozen=True)
class Scope:
    """Where each parameter sits in a vector, and the values of those that never change."""

    positions: Mapping[str, int]
    constants: Mapping[str, float]
    held: Collection[str] = ()
    """Parameters that differ from row to row but are never fitted, so that they need no derivatives."""

    def varying(self, expressions: Sequence[Expression]) -> list[str]:
        """The parameters in `expressions` that have a derivative, in the order of the vector."""
        names = {variable.name for variable in variables_in(expressions)} - self.constants.keys()
        return sorted(names & self.positions.keys(), key=self.positions.__getitem__)


class _Expansion:
    """Derivatives as coefficients, one set for each row of a batch, times the members of a basis."""

    def __init__(self, expressions: Sequence[Expression], scope: Scope, columns: Sequence[str] = ()) -> None:
        self._names = names = scope.varying(expressions)
        self.positions = np.array([scope.positions[name] for name in names], dtype=int)
        self.selector: Selector = as_selector(self.positions)
        self._graph = Graph(names, columns, scope.constants)
        self._differentiator = Differentiator(self._graph, [i for i, name in enumerate(names) if name in scope.held])

    def _tabulate(self, leading: Sequence[Node], forms: Sequence[tuple[Hashable, Node]]) -> list[Any]:
        """Lay out the table of coefficients after `leading`, and return the basis as (label, monomial)."""
        basis: dict[tuple[Hashable, Monomial], int] = {}
        first, second = [], []
        for label, root in forms:
            for i, form in self._differentiator.gradient(root).items():
                first += [(i, basis.setdefault((label, m), len(basis)), c) for m, c in form.items()]
        self.first_size = len(basis)
        for label, root in forms:
            for i, form in self._differentiator.gradient(root).items():
                for j, inner in self._differentiator.gradient_of_form(form).items():
                    for monomial, coefficient in inner.items() if j >= i else ():
                        member = basis.setdefault((label, monomial), len(basis))
                        second += [(*pair, member, coefficient) for pair in {(i, j), (j, i)}]
        second.sort(key=lambda entry: entry[:3])

        column: dict[int, int] = {}
        self._table_sizes = []
        for nodes in ([self._graph.zero, *leading], [e[-1] for e in first], [e[-1] for e in second]):
            for node in nodes:
                column.setdefault(node.index, len(column))
            self._table_sizes.append(len(column))
        self._table_nodes = [self._graph.nodes[index] for index in column]
        self._leading = np.array([column[node.index] for node in leading], dtype=int)
        self._first = np.zeros((len(self.positions), self.first_size), dtype=int)
        for i, member, coefficient in first:
            self._first[i, member] = column[coefficient.index]

        entries = np.array([(i, j, member, column[c.index]) for i, j, member, c in second], dtype=int).reshape(-1, 4)
        _, self._pair_starts = np.unique(entries[:, 0] * len(self.positions) + entries[:, 1], return_index=True)
        self._pair_rows, self._pair_columns = self.positions[entries[self._pair_starts, :2].T]
        self._second_members, self._second = entries[:, 2], entries[:, 3]
        self.curved = bool(len(entries))
        self.bending = {self._names[i] for i, j, *_ in second if i == j}
        return list(basis)

    def _inputs(self, x: Array) -> Any:
        # One row runs on NumPy scalars, which cost a tenth of what arrays do.
        return x[0, self.selector] if len(x) == 1 else x.T[self.selector, :, None]

    def _table(self, values: Sequence[Any], rows: int) -> Array:
        if rows == 1:
            return np.array(values, dtype=float, ndmin=2)
        table = np.empty((len(values), rows, 1))
        for index, value in enumerate(values):
            table[index] = value
        return table[:, :, 0].T

    def _add_second(self, hessian: Array, table: Array, sums: Array) -> None:
        if self.curved:
            terms = table.take(self._second, axis=1) * sums.take(self._second_members, axis=1)
            hessian[:, self._pair_rows, self._pair_columns] += np.add.reduceat(terms, self._pair_starts, axis=1)


class ScalarExpansion(_Expansion):
    """Several expressions of parameters alone."""

    def __init__(self, expressions: Sequence[Expression], scope: Scope) -> None:
        super().__init__(expressions, scope)
        roots = [self._graph.add(expression) for expression in expressions]
        labels = np.array([label for label, _ in self._tabulate(roots, list(enumerate(roots)))], dtype=int)
        jacobian = np.zeros((len(self.positions), len(roots)), dtype=int)
        jacobian[:, labels[: self.first_size]] = self._first
        self._first, self._second_members = jacobian, labels[self._second_members]
        self._programs = [Program(self._graph.parameters, self._table_nodes[:n]) for n in self._table_sizes]

    def table(self, x: Array, order: int) -> Array:
        """Everything needed for derivatives up to `order` at each row of `x`."""
        return self._table(self._programs[order](*self._inputs(x)), len(x))

    def values(self, table: Array) -> Array:
        """Shape (rows, expressions)."""
        return table.take(self._leading, axis=1)

    def jacobian(self, table: Array) -> Array:
        """Shape (rows, own parameters, expressions)."""
        return table.take(self._first, axis=1)

    def add_second(self, hessian: Array, table: Array, weights: Array) -> None:
        """Add the second derivatives of the expressions, summed with `weights`, to `hessian`."""
        self._add_second(hessian, table, weights)


@dataclass(slots=True)
class Coefficients:
    """The part of a `PointwiseExpansion` that is the same at all points."""

    order: int
    table: Array
    shared: list[Any]


class PointwiseExpansion(_Expansion):
    """One expression over events or bins.

    With `logarithmic`, the value is the logarithm of the expression and the basis is divided by the
    expression, in a way that survives the underflow of its exponentials.
    """

    def __init__(
        self, expression: Expression, scope: Scope, columns: Sequence[str] = (), *, logarithmic: bool = False
    ) -> None:
        super().__init__([expression], scope, columns)
        graph = self._graph
        root = value = graph.add(expression)
        if logarithmic:
            root, exponent = _without_common_exponential(self._differentiator, root)
            value = graph.plus(graph.call(np.log, root), exponent)
        monomials = [monomial for _, monomial in self._tabulate([], [(None, root)])]
        factor, divisor = graph.factors(graph.call(np.reciprocal, root) if logarithmic else graph.one)
        outputs = [value, *(graph.term(factor, merged(divisor, monomial)) for monomial in monomials)]

        fixed = [n for n in frontier(outputs, lambda n: n.pointwise and n.varies) if n.pointwise]
        self._fixed_program = Program(graph.columns, fixed)
        self.fixed_size = len(fixed)
        self.stack_sizes = (1, 1 + self.first_size, len(outputs))
        self._programs = []
        for size, count in zip(self._table_sizes, self.stack_sizes, strict=True):
            shared = frontier(outputs[:count], lambda node: node.pointwise)
            common = Program(graph.parameters, [*self._table_nodes[:size], *shared])
            self._programs.append((size, common, Program([*shared, *fixed], outputs[:count])))

    def fixed_columns(self, columns: Sequence[Array]) -> list[Array]:
        """What depends on the data alone, so that it can be computed once."""
        return self._fixed_program(*columns)

    def coefficients(self, x: Array, order: int) -> Coefficients:
        """What depends on the parameters alone."""
        size, common, _ = self._programs[order]
        values = common(*self._inputs(x))
        return Coefficients(order, self._table(values[:size], len(x)), values[size:])

    def points(
        self,
        coefficients: Coefficients,
        fixed: Sequence[Array],
        shape: tuple[int, int],
        rows: Selector | None = None,
    ) -> Array:
        """The value and then the basis, with shape (1 + members, rows, points)."""
        shared = coefficients.shared
        if rows is not None:
            shared = [value[rows] if np.ndim(value) else value for value in shared]
        values = self._programs[coefficients.order][2](*shared, *fixed)
        stack = np.empty((len(values), *shape))
        for index, value in enumerate(values):
            stack[index] = value
        return stack

    def first(self, coefficients: Coefficients) -> Array:
        """Shape (rows, own parameters, first_size): times the leading basis it gives the gradient."""
        return coefficients.table.take(self._first, axis=1)

    def add_second(self, hessian: Array, coefficients: Coefficients, sums: Array) -> None:
        """Add a weighted sum of second derivatives to `hessian`, given that sum of each basis member."""
        self._add_second(hessian, coefficients.table, sums)


def _without_common_exponential(differentiator: Differentiator, root: Node) -> tuple[Node, Node]:
    """Split `root` as sum * exp(exponent), if all its terms are exponentials, so that the sum is of order one."""
    graph = differentiator.graph
    terms, pending = [], [graph.factors(root)]
    while pending:
        factor, monomial = pending.pop()
        atoms = [graph.nodes[index] for index in monomial]
        if len(atoms) == 1 and atoms[0].op is np.add and atoms[0].varies:
            pending += [graph.factors(graph.multiply(factor, part)) for part in atoms[0].arguments]
            continue
        exponent, rest = graph.zero, factor
        for atom in atoms:
            if atom.op is np.exp and differentiator.gradient(atom):
                exponent = graph.plus(exponent, atom.arguments[0])
            else:
                rest = graph.multiply(rest, atom)
        if exponent is graph.zero:
            return root, graph.zero
        terms.append((rest, exponent))
    largest = terms[0][1]
    for _, exponent in terms[1:]:
        largest = graph.call(np.maximum, largest, exponent)
    shift, result = graph.add(held(largest)), graph.zero
    for rest, exponent in terms:
        result = graph.plus(result, graph.multiply(rest, graph.call(np.exp, graph.call(np.subtract, exponent, shift))))
    return result, largest
