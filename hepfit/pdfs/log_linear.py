"""Shapes whose logarithm is linear in their parameters, and a quick rule that integrates them.

For exp(sum of w_k g_k(u)), each derivative of the integral by the w_k is a moment of the g_k. So one set of
nodes gives them all exactly, where the incomplete gamma function would have to be differenced.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from hepfit.core.expression import Call, Expression, Operand, Primitive, apply, as_expression, total, where
from hepfit.core.typing import Array
from hepfit.engine.indexing import some
from hepfit.pdfs.shape import Shape

Terms = Callable[[Any, int], list[Any]]

# How closely a rule must agree with a much coarser one. Its own error is smaller by several orders.
_AGREEMENT = 1e-8
_FINEST_LEVEL = 9
_MOST_NODES_AT_ONCE = 2**21


@functools.cache
def _rule(level: int) -> tuple[Array, Array]:
    """Nodes in [0, 1], and two columns: their weights, and how a coarser rule's differ from those.

    Level 0 is Gauss's rule, for narrow bins. The others are tanh-sinh rules, which bear a singular end.
    """
    if level == 0:
        (fine, weights), (coarse, others) = leggauss(9), leggauss(6)
        columns = [np.r_[weights, 0 * others], np.r_[weights, -others]]
        return (np.r_[fine, coarse] + 1) / 2, np.column_stack(columns) / 2
    per_unit = 2 ** (level + 3)
    steps = np.arange(-6 * per_unit, 13 * per_unit // 4 + 1)
    stretched = np.pi * np.sinh(steps / per_unit)
    weights = np.pi * np.cosh(steps / per_unit) / (2 + 2 * np.cosh(stretched)) / per_unit
    differences = weights * (-1.0) ** steps
    differences[0] = weights[0] * per_unit  # Stands for all that lies before the first node.
    return 1 / (1 + np.exp(-stretched)), np.column_stack([weights, differences])


@dataclass(frozen=True)
class _Sums:
    """For each integral, its logarithm and the means of the products of 1 and the terms, two at a time."""

    logarithm: Any
    means: Array


@dataclass(frozen=True)
class _Integrate(Primitive):
    """Takes the limits and the weights to `_Sums`, which are NaN where no rule converges."""

    terms: Terms
    __name__ = "log_linear_sums"

    def __call__(self, *values: Any) -> _Sums:
        shape = np.broadcast(*values).shape
        table = np.empty((*shape, len(values)))
        for index, value in enumerate(values):
            table[..., index] = value
        level = 0 if shape and shape[-1] > 1 else 1
        logarithm, means = self._at_level(table.reshape(-1, len(values)), level)
        return _Sums(logarithm.reshape(shape)[()], means.transpose(1, 2, 0).reshape(means.shape[1:] + shape))

    def _at_level(self, table: Array, level: int) -> tuple[Array, Array]:
        nodes, weights = _rule(level)
        if len(table) > 1 and len(table) * len(nodes) > _MOST_NODES_AT_ONCE:
            logarithms, halves = zip(*(self._at_level(half, level) for half in np.array_split(table, 2)), strict=True)
            return np.concatenate(logarithms), np.concatenate(halves)
        low, width = table[:, :1], table[:, 1:2] - table[:, :1]
        terms = np.ones((len(table), table.shape[1] - 1, len(nodes)))
        for index, term in enumerate(self.terms(np.maximum(low + width * nodes, 1e-300), table.shape[1] - 2)):
            terms[:, index + 1] = term
        exponent = (table[:, None, 2:] @ terms[:, 1:])[:, 0]
        peak = np.maximum.reduce(exponent, axis=1, keepdims=True)
        # Raised to where exp is quick, and still far below anything that counts.
        heights = np.exp(np.maximum(exponent - peak, -690))
        products = (terms * (heights * weights[:, 0])[:, None]) @ terms.transpose(0, 2, 1)
        # The first term is the singular one, so its moment is the last to converge.
        value, error = ((heights * (1 + terms[:, 1] ** 2)) @ weights).T
        logarithm = peak[:, 0] + np.log(products[:, 0, 0] * width[:, 0])
        means = products / products[:, :1, :1]
        rough = (abs(error) > _AGREEMENT * value) & (width[:, 0] > 0)
        if level == _FINEST_LEVEL:
            logarithm[rough] = np.nan
        elif some(rough):
            logarithm[rough], means[rough] = self._at_level(table[rough], level + 1)
        return logarithm, means

    def partial(self, index: int, call: Call) -> Operand:
        return 0.0


@dataclass(frozen=True)
class _Logarithm(Primitive):
    """The logarithm of an integral, as a scale that cancels and so needs no derivative."""

    __name__ = "log_linear_scale"

    def __call__(self, *values: Any) -> Any:
        return values[0].logarithm

    def partial(self, index: int, call: Call) -> Operand:
        return 0.0


@dataclass(frozen=True)
class _Moment(Primitive):
    """The integral times the terms `order`, counted from 1. Operands: sums, log of the scale, limits, weights."""

    terms: Terms
    order: tuple[int, ...] = ()
    __name__ = "log_linear_integral"

    def __call__(self, *values: Any) -> Any:
        sums, scale = values[:2]
        return np.exp(sums.logarithm - scale) * sums.means[(0, 0, *self.order)[len(self.order) :]]

    def partial(self, index: int, call: Call) -> Operand:
        if index < 2:
            return 0.0
        if index > 3:
            return apply(_Moment(self.terms, tuple(sorted((*self.order, index - 3)))), *call.operands)
        limit, weights = call.operands[index], call.operands[4:]
        terms = self.terms(limit, len(weights))
        height = np.exp(_weighted(weights, terms) - call.operands[1]) * math.prod(terms[k - 1] for k in self.order)
        return where(limit > 0, height if index == 3 else -height, 0.0)


@dataclass(frozen=True)
class _Sheltered(Primitive):
    """u on the support, and off it a value at which the terms are finite."""

    __name__ = "sheltered"

    def __call__(self, *values: Any) -> Any:
        u, inside = values
        return np.where(inside > 0, u, 0.5)[()]

    def partial(self, index: int, call: Call) -> Operand:
        # Off the support this is multiplied by a density of zero, so it needs no mask of its own.
        return float(index == 0)


def _weighted(weights: Sequence[Operand], terms: Sequence[Any]) -> Any:
    return total(weight * term for weight, term in zip(weights, terms, strict=True))


class LogLinear(Shape):
    """exp(sum of `weights` times `terms`), as a density in a positive variable u that is `reduced` from x."""

    @property
    @abstractmethod
    def weights(self) -> Sequence[Operand]:
        """The coefficient of each term."""

    @staticmethod
    def terms(u: Any, count: int) -> list[Any]:
        """The first `count` functions of u, an array or an expression: by default ln u, u, u^2, ..."""
        return [np.log(u), *(u**power for power in range(1, count))]

    @abstractmethod
    def reduced(self, x: Expression) -> Any:
        """The variable u at `x`."""

    @abstractmethod
    def supported(self, x: Expression) -> Any:
        """1 where the density is above zero, and 0 elsewhere."""

    def log_slope(self, x: Expression) -> Any:
        """ln |du/dx|."""
        return 0.0

    def limits(self, low: Expression, high: Expression) -> tuple[Any, Any]:
        """The range of u that a range of x covers."""
        return np.maximum(self.reduced(low), 0), np.maximum(self.reduced(high), 0)

    @functools.cached_property
    def _log_scale(self) -> Expression:
        ends = self.limits(as_expression(self.observable.low), as_expression(self.observable.high))
        return apply(_Logarithm(), apply(_Integrate(self.terms), *ends, *self.weights))

    def formula(self, x: Expression) -> Any:
        # Off the support, ln 0 makes the density zero.
        inside = self.supported(x)
        terms = self.terms(apply(_Sheltered(), self.reduced(x), inside), len(self.weights))
        return np.exp(_weighted(self.weights, terms) - self._log_scale + (np.log(inside) + self.log_slope(x)))

    def area(self, low: Expression, high: Expression) -> Expression:
        operands = (*self.limits(low, high), *self.weights)
        return apply(_Moment(self.terms), apply(_Integrate(self.terms), *operands), self._log_scale, *operands)
