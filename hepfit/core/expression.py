"""Expressions: arithmetic and NumPy calls on parameters and observables, recorded rather than run."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn, TypeAlias

import numpy as np

from hepfit.core.errors import ModelError
from hepfit.core.kernels import kernel

Operation: TypeAlias = Callable[..., Any]


def _binary(op: Operation, *, swapped: bool = False) -> Callable[[Expression, Any], Expression]:
    def method(self: Expression, other: Any) -> Expression:
        if not isinstance(other, Expression | Real | np.ndarray):
            return NotImplemented  # type: ignore[no-any-return]
        return apply(op, other, self) if swapped else apply(op, self, other)

    return method


class Expression:
    """A formula in parameters and observables.

    Arithmetic, comparisons and the element-wise functions of NumPy and `scipy.special` build
    expressions, which are accepted wherever a number is.

    >>> import numpy as np, hepfit as hf
    >>> rate = 3 * np.exp(hf.Parameter("theta", 0.0)) + 1
    >>> rate
    (3 * exp(theta)) + 1
    >>> rate.evaluate()
    4.0
    """

    operands: tuple[Expression, ...]

    __add__, __radd__ = _binary(np.add), _binary(np.add, swapped=True)
    __sub__, __rsub__ = _binary(np.subtract), _binary(np.subtract, swapped=True)
    __mul__, __rmul__ = _binary(np.multiply), _binary(np.multiply, swapped=True)
    __truediv__, __rtruediv__ = _binary(np.divide), _binary(np.divide, swapped=True)
    __pow__, __rpow__ = _binary(np.power), _binary(np.power, swapped=True)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)  # type: ignore[assignment]
    __and__, __or__ = _binary(np.logical_and), _binary(np.logical_or)
    __mod__ = _binary(np.remainder)

    def __hash__(self) -> int:
        return id(self)

    def __neg__(self) -> Expression:
        return apply(np.negative, self)

    def __pos__(self) -> Expression:
        return self

    def __abs__(self) -> Expression:
        return apply(np.absolute, self)

    def __invert__(self) -> Expression:
        return apply(np.logical_not, self)

    def __bool__(self) -> bool:
        raise ModelError("an expression has no truth value; write np.where(condition, a, b) in place of `if`")

    def __float__(self) -> NoReturn:
        raise ModelError(
            "an expression cannot become a plain number or array; use NumPy's functions (np.exp, not "
            "math.exp) on it directly, or .evaluate() for its value"
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1:
            raise ModelError(f"only plain element-wise calls of {ufunc.__name__} work on expressions")
        return apply(ufunc, *inputs)

    def __array_function__(self, function: Operation, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _ARRAY_FUNCTIONS:
            raise ModelError(f"np.{function.__name__} is not element-wise, so it cannot take an expression")
        return _ARRAY_FUNCTIONS[function](*args, **kwargs)

    def evaluate(self, values: Mapping[str, Any] | None = None) -> Any:
        """The value with variables taken by name from `values`; other parameters keep their own."""
        results: dict[int, Any] = {}
        with np.errstate(all="ignore"):
            for node in walk([self]):
                if isinstance(node, Call):
                    result = kernel(node.op)(*(results[id(operand)] for operand in node.operands))
                elif isinstance(node, Variable) and values is not None and node.name in values:
                    result = np.asarray(values[node.name], dtype=float)[()]
                elif hasattr(node, "value"):
                    result = np.float64(node.value)
                else:
                    raise ModelError(f"a value is needed for {node.name!r}")
                results[id(node)] = result
        return float(result) if np.ndim(result) == 0 else result


Operand: TypeAlias = Expression | float


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    """A number, or an array with one entry for each bin or event."""

    value: Any
    operands = ()

    def __repr__(self) -> str:
        return f"{self.value:g}" if np.ndim(self.value) == 0 else f"<{len(self.value)} values>"


@dataclass(frozen=True, eq=False)
class Variable(Expression):
    """A leaf that is known by its name."""

    name: str
    operands = ()

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True, eq=False)
class Call(Expression):
    """An element-wise function of other expressions."""

    op: Operation
    operands: tuple[Expression, ...]

    def __bool__(self) -> bool:
        # Lets variables be looked up in lists and dictionaries although == builds an expression.
        if self.op in (np.equal, np.not_equal) and all(isinstance(o, Variable) for o in self.operands):
            left, right = self.operands
            return (vars(left) == vars(right)) == (self.op is np.equal)
        return super().__bool__()

    def __repr__(self) -> str:
        text: dict[int, str] = {}
        for node in walk([self]):
            if not isinstance(node, Call):
                text[id(node)] = node.name if isinstance(node, Variable) else repr(node)
                continue
            parts = [text[id(operand)] for operand in node.operands]
            name = node.op.__name__
            whole = f"({parts[0]} {_SYMBOLS[name]} {parts[1]})" if name in _SYMBOLS else f"{name}({', '.join(parts)})"
            text[id(node)] = whole if len(whole) < _LONGEST_REPR else "(...)"
        return text[id(self)][1:-1] if self.op.__name__ in _SYMBOLS else text[id(self)]


_LONGEST_REPR = 2000
_SYMBOLS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "power": "**",
    "less": "<",
    "greater": ">",
}


class Primitive(ABC):
    """An element-wise operation that brings its own derivative."""

    __name__: str

    @abstractmethod
    def __call__(self, *values: Any) -> Any:
        """The value, for operands that broadcast against each other."""

    @abstractmethod
    def partial(self, index: int, call: Call) -> Operand:
        """The derivative of `call` with respect to its operand number `index`."""


def as_expression(value: Any, what: str = "an operand") -> Expression:
    """`value` itself if it is an expression, or a number wrapped as one."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return as_expression(value.item(), what)
    if not isinstance(value, float | Real | np.bool_) or value != value:
        raise ModelError(f"{what} must be a number, a Parameter or an expression of them, not {value!r}")
    return Constant(np.float64(value))


def apply(op: Operation, *operands: Any) -> Expression:
    """The expression `op(*operands)`."""
    return Call(op, tuple(map(as_expression, operands)))


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Expression:
    """`np.where` as an expression."""
    return apply(np.where, condition, if_true, if_false)


def total(terms: Iterable[Operand]) -> Expression:
    """The sum of `terms`, zero if there are none."""
    listed = [as_expression(term) for term in terms]
    return functools.reduce(Expression.__add__, listed) if listed else as_expression(0.0)


def walk(roots: Iterable[Expression], done: Callable[[Any], bool] | None = None) -> Iterator[Any]:
    """Each node under `roots` once, operands first, without entering nodes that are `done`."""
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif id(node) not in seen and not (done and done(node)):
            seen.add(id(node))
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(node.operands))


def variables_in(roots: Iterable[Expression]) -> list[Variable]:
    """The leaves under `roots`, in order of appearance."""
    return [node for node in walk(roots) if isinstance(node, Variable)]


def substitute(root: Expression, replacements: Mapping[str, Operand]) -> Expression:
    """`root` with variables replaced by name."""
    new: dict[int, Expression] = {}
    for node in walk([root]):
        if isinstance(node, Variable) and node.name in replacements:
            new[id(node)] = as_expression(replacements[node.name])
        elif isinstance(node, Call) and any(id(operand) in new for operand in node.operands):
            new[id(node)] = Call(node.op, tuple(new.get(id(operand), operand) for operand in node.operands))
    return new.get(id(root), root)


def _clip(value: Any, a_min: Any = None, a_max: Any = None) -> Any:
    raised = value if a_min is None else np.maximum(value, a_min)
    return raised if a_max is None else np.minimum(raised, a_max)


def _select(conditions: Any, choices: Any, default: Any = 0.0) -> Any:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = where(condition, choice, default)
    return default


def _sinc(value: Expression) -> Expression:
    angle = np.pi * value
    return where(abs(angle) < 1e-3, 1 - angle**2 / 6 + angle**4 / 120, apply(np.sin, angle) / angle)


_ARRAY_FUNCTIONS: dict[Operation, Operation] = {
    np.where: where,
    np.clip: _clip,
    np.select: _select,
    np.sinc: _sinc,
    np.polyval: lambda coefficients, x: functools.reduce(lambda sofar, c: sofar * x + c, coefficients),
    np.ones_like: lambda _, dtype=None: as_expression(1.0),
    np.zeros_like: lambda _, dtype=None: as_expression(0.0),
    np.full_like: lambda _, value, dtype=None: as_expression(value),
}
