"""Adaptive quadrature of many integrals at once, as a differentiable operation on expressions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from hepfit.core.expression import (
    Call,
    Constant,
    Expression,
    Operand,
    Primitive,
    Variable,
    apply,
    as_expression,
    substitute,
    total,
    walk,
    where,
)
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.engine.derivatives import Differentiator
from hepfit.engine.graph import Graph
from hepfit.engine.landmarks import moving_edges
from hepfit.engine.primitives import Steps
from hepfit.engine.program import Program

_ORDER = 16
_TOLERANCE = 1e-10
_TOLERANCE_AT_RESOLUTION = 1e-6
_DEEPEST = 60
_DEEPEST_ROOT_SEARCH = 10
_MOST_PANELS_EACH = 4096
_CROSSINGS = (np.add, np.subtract)
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.maximum, np.minimum)

_GAUSS, _WEIGHTS = legendre.leggauss(_ORDER)
# Gauss nodes with a probe at either end, which sees a peak or an edge that sits on a panel's boundary.
_POINTS = np.concatenate([[0.0], (_GAUSS + 1) / 2, [1.0]])
_TO_LEGENDRE = np.linalg.inv(legendre.legvander(_GAUSS, _ORDER - 1))
_RESIDUALS = np.zeros((_ORDER + 2, 4))
_RESIDUALS[1:-1] = np.vstack([_TO_LEGENDRE[-2:], legendre.legvander([-1, 1], _ORDER - 1) @ _TO_LEGENDRE]).T
_RESIDUALS[[0, -1], [2, 3]] = -1
_TO_FINE_GRID = (legendre.legvander(np.linspace(-1, 1, 49), _ORDER - 1) @ _TO_LEGENDRE).T


@dataclass
class Mesh:
    """Panels on which an integrand is resolved. `owner` says which integral each belongs to."""

    shape: tuple[int, ...]
    operands: list[Any]
    owner: Array
    left: Array
    width: Array
    values: Array
    integrals: dict[tuple[int, ...], Any] = field(default_factory=dict)

    @property
    def nodes(self) -> Array:
        """Shape (panels, order)."""
        return self.left[:, None] + self.width[:, None] * _POINTS[1:-1]

    @property
    def weights(self) -> Array:
        """Shape (panels, order)."""
        return self.width[:, None] * (_WEIGHTS / 2)

    @property
    def maxima(self) -> Array:
        """The integrand's largest value in each panel, also between the nodes and at the ends."""
        return np.maximum((self.values @ _TO_FINE_GRID).max(axis=1), self.values.max(axis=1))  # type: ignore[no-any-return]

    def integrate(self, values: Any) -> Any:
        """The integrals of a function, given its values at the nodes."""
        panels = self.width * (np.broadcast_to(values, self.values.shape) @ _WEIGHTS) / 2
        return np.bincount(self.owner, panels, int(np.prod(self.shape))).reshape(self.shape)[()]


class Integrand(Primitive):
    """A function of one variable and of `operands`, the parts of it that do not depend on that variable.

    Called with limits and operand values, it returns the `Mesh` that resolves it. Panels are also cut where
    any sum or comparison inside the function changes sign, which is where peaks, kinks and edges are. So a
    peak is found however narrow it is. An integral that cannot be resolved is NaN.
    """

    __name__ = "mesh"

    def __init__(
        self, function: Expression, variable: Variable, pieces: int = 4, tolerance: float = _TOLERANCE
    ) -> None:
        self._tolerance = tolerance
        body, self.operands = split_operands(function, variable)
        self._graph = graph = Graph([f"#{index}" for index in range(len(self.operands))], [variable.name])
        self._root = graph.add(body)
        self._inputs = [*graph.parameters, *graph.columns]
        inner = [node for node in walk([self._root]) if node.pointwise]
        features = [node for node in inner if node.op in _CROSSINGS]
        features += [graph.call(np.subtract, *node.operands) for node in inner if node.op in _COMPARISONS]
        self._program = Program(self._inputs, [self._root, *features, *graph.columns])
        steps = [n.op.edges for n in inner if isinstance(n.op, Steps) and n.operands[0] is graph.columns[0]]
        self._breaks = np.unique(np.concatenate([[], *steps]))
        self._pieces = np.linspace(0, 1, pieces + 1)
        self._differentiator = Differentiator(graph)
        self._derivatives = {(): self._root}  # type: dict[tuple[int, ...], Any]
        self._derivative_programs: dict[int, tuple[list[tuple[int, ...]], Program]] = {}

    def partial(self, index: int, call: Call) -> Operand:
        return 0.0

    def differentiable(self, order: tuple[int, ...]) -> bool:
        """Register the derivative by the operands `order`, and say whether it is other than zero."""
        if order not in self._derivatives:
            self.differentiable(order[:-1])
            self._derivatives[order] = self._differentiator.derivative(self._derivatives[order[:-1]], order[-1])
            self._derivative_programs.pop(len(order), None)
        return self._derivatives[order] is not self._graph.zero

    def integral(self, mesh: Mesh, order: tuple[int, ...]) -> Any:
        """The integral of one derivative. All of the same order are computed together, on first demand."""
        if order not in mesh.integrals:
            if len(order) not in self._derivative_programs:
                orders = [known for known in self._derivatives if len(known) == len(order)]
                program = Program(self._inputs, [self._derivatives[known] for known in orders])
                self._derivative_programs[len(order)] = orders, program
            orders, program = self._derivative_programs[len(order)]
            values = program(*_for_panels(mesh.operands, mesh.owner), mesh.nodes)
            mesh.integrals.update(zip(orders, map(mesh.integrate, values), strict=True))
        return mesh.integrals[order]

    def __call__(self, *values: Any) -> Mesh:
        shape = np.broadcast_shapes(*map(np.shape, values))
        low, high = (np.broadcast_to(limit, shape).reshape(-1, 1) for limit in values[:2])
        operands = [np.broadcast_to(v, shape).reshape(-1, 1) if np.ndim(v) else np.float64(v) for v in values[2:]]
        cuts = np.sort(np.hstack([low + (high - low) * self._pieces, np.clip(self._breaks, low, high)]))
        owner, left, width = _panels(np.arange(len(low)), cuts)
        finished, size = [], np.zeros(len(low))
        for depth in range(_DEEPEST):
            margin = np.maximum(1e-13 * width, 4 * np.spacing(abs(left) + width))
            x = left[:, None] + width[:, None] * _POINTS
            x[:, 0] += margin
            x[:, -1] -= margin
            samples, *features = self._program(*_for_panels(operands, owner), x)
            samples = np.broadcast_to(samples, x.shape)
            content = width * (abs(samples[:, 1:-1]) @ _WEIGHTS) / 2
            error = width * abs(samples @ _RESIDUALS).max(axis=1)
            scale = (size + np.bincount(owner, content, len(low)))[owner] + 1e-290
            crossing = _first_crossing(features, x.shape) if depth < _DEEPEST_ROOT_SEARCH else np.full(len(x), np.nan)
            # Far from zero, the rounding of x itself is the noise that no refinement removes.
            noise = content * np.minimum(4 * margin / width, _TOLERANCE_AT_RESOLUTION)
            split = (error > self._tolerance * scale + noise) | (crossing == crossing)
            crowded = np.bincount(owner, minlength=len(low))[owner] > _MOST_PANELS_EACH
            stuck = split & ((width < 1000 * margin) | crowded | (depth == _DEEPEST - 1))
            split &= ~stuck
            unresolved = stuck & (error > _TOLERANCE_AT_RESOLUTION * scale)
            kept = np.where(unresolved[:, None], np.nan, samples[:, 1:-1])
            finished.append((owner[~split], left[~split], width[~split], kept[~split]))
            if not split.any():
                break
            size += np.bincount(owner[~split], content[~split], len(low))
            fractions = np.tile(np.linspace(0, 1, 5), (int(split.sum()), 1))
            fractions[:, 2] = np.nan_to_num(crossing[split], nan=0.5)
            owner, left, width = _panels(owner[split], left[split, None] + width[split, None] * np.sort(fractions))
        owner, left, width, kept = map(np.concatenate, zip(*finished, strict=True))
        mesh = Mesh(shape, operands, owner, left, width, kept)
        mesh.integrals[()] = mesh.integrate(kept)
        return mesh


@dataclass(frozen=True)
class _Integral(Primitive):
    """The integral of one derivative of an integrand. Its operands are the mesh, then the integrand's."""

    integrand: Integrand
    order: tuple[int, ...]
    __name__ = "integral"

    def __call__(self, *values: Any) -> Any:
        return self.integrand.integral(values[0], self.order)

    def partial(self, index: int, call: Call) -> Operand:
        order = tuple(sorted((*self.order, index - 1)))
        if index == 0 or not self.integrand.differentiable(order):
            return 0.0
        return apply(_Integral(self.integrand, order), *call.operands)


def integrate(function: Expression, variable: Observable, low: Operand, high: Operand) -> Expression:
    """The integral of `function` over `variable`, between limits that do not depend on parameters."""
    pieces = 1 if isinstance(low, Constant) and np.ndim(low.value) > 0 else 4
    edges = moving_edges(function, variable, variable.low, variable.high)
    if not edges:
        return plain_integral(function, variable, low, high, pieces)
    # Each stretch between moving edges is mapped onto a fixed range, so that derivatives feel them move.
    cuts: list[Any] = [np.clip(edge, low, high) for edge in edges]  # type: ignore[call-overload]
    for i, j in itertools.combinations(range(len(cuts)), 2):
        in_order = cuts[i] <= cuts[j]
        cuts[i], cuts[j] = where(in_order, cuts[i], cuts[j]), where(in_order, cuts[j], cuts[i])
    share = Variable(f"{variable.name} #")
    return total(
        (end - start)
        * plain_integral(substitute(function, {variable.name: start + (end - start) * share}), share, 0, 1, pieces)
        for start, end in itertools.pairwise([low, *cuts, high])
    )


def plain_integral(function: Expression, variable: Variable, low: Operand, high: Operand, pieces: int) -> Expression:
    """`integrate`, with derivatives that do not feel edges move."""
    integrand = Integrand(function, variable, pieces)
    mesh = apply(integrand, low, high, *integrand.operands)
    return apply(_Integral(integrand, ()), mesh, *integrand.operands)


def split_operands(function: Expression, variable: Variable) -> tuple[Expression, list[Expression]]:
    """`function` with its largest parts that are free of `variable` replaced by `#0`, `#1`...; and those parts."""
    rebuilt: dict[int, Expression] = {}
    placeholders: dict[Any, Expression] = {}
    parts: list[Expression] = []

    def stand_in(node: Expression) -> Expression:
        if id(node) in rebuilt or (isinstance(node, Constant) and np.ndim(node.value) == 0):
            return rebuilt.get(id(node), node)
        key = node.name if isinstance(node, Variable) else id(node)
        if key not in placeholders:
            placeholders[key] = Variable(f"#{len(parts)}")
            parts.append(node)
        return placeholders[key]

    for node in walk([function]):
        if isinstance(node, Variable) and node.name == variable.name:
            rebuilt[id(node)] = node
        elif any(id(operand) in rebuilt for operand in node.operands):
            rebuilt[id(node)] = Call(node.op, tuple(map(stand_in, node.operands)))
    return stand_in(as_expression(function)), parts


def _panels(owner: Array, cuts: Array) -> tuple[Array, Array, Array]:
    width = np.diff(cuts)
    real = width > 0
    return np.broadcast_to(owner[:, None], width.shape)[real], cuts[:, :-1][real], width[real]


def _for_panels(operands: Sequence[Any], owner: Array) -> list[Any]:
    return [operand[owner] if operand.ndim else operand for operand in operands]


def _first_crossing(features: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Where in each panel, as a fraction of its width, a feature first changes sign; NaN if none does."""
    values = np.array([np.broadcast_to(feature, shape) for feature in features])
    changes = (values[:, :, :-1] < 0) != (values[:, :, 1:] < 0)
    fractions = np.full(shape[0], np.nan)
    feature, panel, point = np.nonzero(changes)
    before, after = values[feature, panel, point], values[feature, panel, point + 1]
    found = _POINTS[point] + (_POINTS[point + 1] - _POINTS[point]) * before / (before - after)
    inside = (found > 1e-9) & (found < 1 - 1e-9)
    fractions[panel[inside]] = found[inside]
    return fractions
