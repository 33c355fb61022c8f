"""A costly positive function of one variable, tabulated with its derivatives, as an operation on expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepfit.core.expression import Call, Expression, Operand, Primitive, apply
from hepfit.core.typing import Array
from hepfit.engine.log_table import LogTable, Order, Sampler, UnresolvedError

_FEWEST_KEPT = 64


class Tabulation:
    """A function on [low, high] that depends on `operands`; `prepare` makes its `Sampler` from their values.

    There is one table for each row of a batch, found by the operands' values. So only plain numbers pass from
    the scalar part of a program to the pointwise one, and the result may stand in any other integral.
    """

    def __init__(
        self, prepare: Callable[[Sequence[float]], Sampler], operands: Sequence[Expression], low: float, high: float
    ) -> None:
        self._prepare, self.operands, self._range = prepare, operands, (low, high)
        self.orders: list[Order] = [()]
        self._tables: dict[tuple[float, ...], LogTable | str] = {}
        self._capacity = _FEWEST_KEPT

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": {}}

    def logarithm(self, x: Operand) -> Expression:
        """The logarithm of the function; NaN if it cannot be tabulated."""
        return _entry(self, (), 0, (x,), self.operands)

    def area(self, low: Operand, high: Operand) -> Expression:
        """The integral between two limits."""
        return _entry(self, (), 0, (low, high), self.operands)

    def table(self, values: tuple[float, ...]) -> LogTable | str:
        """The table at these values of the operands, or why there is none."""
        table = self._tables.pop(values, None)
        if table is None:
            try:
                with np.errstate(all="ignore"):
                    table = LogTable(self._prepare(values), *self._range)
            except UnresolvedError as error:
                table = str(error)
        self._tables[values] = table
        while len(self._tables) > self._capacity:
            del self._tables[next(iter(self._tables))]
        return table

    def register(self, order: Order) -> None:
        """Include a derivative, and those that it is built from, whenever derivatives are tabulated."""
        self.orders += [new for new in dict.fromkeys([*zip(order), order]) if new not in self.orders]

    def rows(self, operands: Sequence[Any], shape: tuple[int, ...]) -> list[tuple[LogTable | str, Any]]:
        """Each table that is needed, with the index of its points in an array of `shape`."""
        if not any(map(np.ndim, operands)):
            return [(self.table(tuple(map(float, operands))), ...)]
        columns = np.broadcast_arrays(*operands)
        stacked, found = np.stack(columns, axis=-1), {}  # type: Array, dict[tuple[float, ...], list[int]]
        for row, values in enumerate(stacked.reshape(-1, len(columns)).tolist()):
            found.setdefault(tuple(values), []).append(row)
        self._capacity = max(self._capacity, len(found))
        if columns[0].size == len(columns[0]) == shape[0] and columns[0].ndim == len(shape):
            return [(self.table(values), rows) for values, rows in found.items()]
        owner = np.broadcast_to(np.arange(columns[0].size).reshape(columns[0].shape), shape)
        return [(self.table(values), np.isin(owner, rows)) for values, rows in found.items()]


class _Lookup:
    """Points (or intervals) located in their tables once, for all derivatives."""

    def __init__(self, source: Tabulation, places: Sequence[Any], operands: Sequence[Any]) -> None:
        self._source, self._shape = source, np.broadcast_shapes(*map(np.shape, (*places, *operands)))
        places = [np.broadcast_to(place, self._shape) for place in places]
        self._readers = [
            ((table.at if len(places) == 1 else table.between)(*(p[where].ravel() for p in places)), where)
            for table, where in source.rows(operands, self._shape)
            if isinstance(table, LogTable)
        ]

    def read(self, orders: Sequence[Order], slopes: int) -> dict[Order, Array]:
        result = np.full((len(orders), *self._shape), np.nan)
        for reader, where in self._readers:
            target = result[:, where]
            result[:, where] = reader(tuple(orders), slopes).reshape(target.shape)
        return dict(zip(orders, result, strict=True))

    @cached_property
    def derivatives(self) -> dict[Order, Array]:
        return self.read(self._source.orders[1:], 0)


@dataclass(frozen=True)
class _Locate(Primitive):
    source: Tabulation
    places: int
    __name__ = "locate"

    def __call__(self, *values: Any) -> _Lookup:
        return _Lookup(self.source, values[: self.places], values[self.places :])

    def partial(self, index: int, call: Call) -> Operand:
        return 0.0


@dataclass(frozen=True)
class _Entry(Primitive):
    """A derivative by the operands `order`, and `slopes` times by x, of the logarithm or of an area.

    Its operands are the lookup, one point or two limits, and then the function's own.
    """

    source: Tabulation
    order: Order
    slopes: int
    places: int
    __name__ = "tabulated"

    def __call__(self, *values: Any) -> Any:
        if self.order and not self.slopes and self.order in values[0].derivatives:
            return values[0].derivatives[self.order]
        return values[0].read([self.order], self.slopes)[self.order]

    def partial(self, index: int, call: Call) -> Operand:
        operands = call.operands[1 + self.places :]
        if index == 0:
            return 0.0
        if index > self.places:
            order = tuple(sorted((*self.order, index - 1 - self.places)))
            self.source.register(order)
            return apply(_Entry(self.source, order, self.slopes, self.places), *call.operands)
        if self.places == 1:
            return apply(_Entry(self.source, self.order, self.slopes + 1, 1), *call.operands)
        limit = call.operands[index : index + 1]
        height = apply(np.exp, _entry(self.source, (), 0, limit, operands)) * (-1 if index == 1 else 1)
        return height * _entry(self.source, self.order, 0, limit, operands) if self.order else height


def _entry(
    source: Tabulation, order: Order, slopes: int, places: Sequence[Operand], operands: Sequence[Expression]
) -> Expression:
    lookup = apply(_Locate(source, len(places)), *places, *operands)
    return apply(_Entry(source, order, slopes, len(places)), lookup, *places, *operands)
