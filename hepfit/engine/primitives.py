"""Operations that NumPy and SciPy lack, or whose derivatives need more care than a table gives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hepfit.core.expression import Call, Expression, Operand, Operation, Primitive, Variable, apply, walk
from hepfit.core.kernels import kernel
from hepfit.core.typing import Array

_ONE, _NAN = np.float64(1), np.float64(np.nan)


@dataclass(frozen=True)
class _Held(Primitive):
    __name__ = "held"

    def __call__(self, *values: Any) -> Any:
        return values[0]

    def partial(self, index: int, call: Call) -> Operand:
        return 0.0


def held(value: Operand) -> Expression:
    """`value` with no derivative: for a shift or scale that cancels in the final result."""
    return apply(_Held(), value)


@dataclass(frozen=True)
class Positive(Primitive):
    """One where its operand is positive and NaN elsewhere: as a factor, it makes a fit step back from there."""

    __name__ = "positive_only"

    def __call__(self, *values: Any) -> Any:
        return kernel(np.where)(values[0] > 0, _ONE, _NAN)

    def partial(self, index: int, call: Call) -> Operand:
        return 0.0


@dataclass(frozen=True)
class Rough(Primitive):
    """Its operand, marked as one in which the function may have many shallow minima."""

    __name__ = "rough"

    def __call__(self, *values: Any) -> Any:
        return values[0]

    def partial(self, index: int, call: Call) -> Operand:
        return 1.0


def marked(expressions: Iterable[Expression], mark: type[Primitive]) -> set[str]:
    """The parameters that, as they are or without their sign, are the operand of a `mark`."""
    operands = (node.operands[0] for node in walk(expressions) if isinstance(getattr(node, "op", None), mark))
    bare = (node.operands[0] if getattr(node, "op", None) is np.absolute else node for node in operands)
    return {node.name for node in bare if isinstance(node, Variable)}


@dataclass(frozen=True)
class ExponentialMoment(Primitive):
    """The integral of u**order * exp(t u) over u in [0, 1], accurate at t = 0. Order 0 is `exprel`."""

    order: int
    __name__ = "exponential_moment"

    def __call__(self, *values: Any) -> Any:
        return special.hyp1f1(self.order + 1.0, self.order + 2.0, values[0]) / (self.order + 1)

    def partial(self, index: int, call: Call) -> Operand:
        return apply(ExponentialMoment(self.order + 1), *call.operands)


@dataclass(frozen=True, eq=False)
class Steps(Primitive):
    """A step function: `heights[i]` between `edges[i]` and `edges[i + 1]`, continued beyond the ends."""

    edges: Array
    heights: Array
    __name__ = "steps"

    def __call__(self, *values: Any) -> Any:
        return self.heights[np.searchsorted(self.edges[1:-1], values[0], side="right")]

    def partial(self, index: int, call: Call) -> Operand:
        return 0.0


@dataclass(frozen=True)
class Differenced(Primitive):
    """A derivative by a five-point difference, for special functions with no derivative in closed form."""

    op: Operation
    index: int
    __name__ = "differenced"

    def __call__(self, *values: Any) -> Any:
        before, at, after = values[: self.index], values[self.index], values[self.index + 1 :]
        step = 1e-3 * np.where(at == 0, 1.0, np.minimum(abs(at), np.sqrt(abs(at))))
        far_left, left, right, far_right = (self.op(*before, at + k * step, *after) for k in (-2, -1, 1, 2))
        return (8 * (right - left) - (far_right - far_left)) / (12 * step)

    def partial(self, index: int, call: Call) -> Operand:
        return apply(Differenced(self, index), *call.operands)
