"""Indexing that costs nothing in the common case."""

from typing import Any

import numpy as np

from hepfit.core.typing import Array, Selector


def as_selector(indices: Array) -> Selector:
    """A slice if `indices` are consecutive, since a view is far cheaper than a gather."""
    if len(indices) and (np.diff(indices) == 1).all():
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices


def square(selector: Selector) -> tuple[Any, ...]:
    """The index of the rows and columns `selector` in a stack of matrices."""
    if isinstance(selector, slice):
        return slice(None), selector, selector
    return slice(None), selector[:, None], selector


def diagonal(matrices: Array) -> Array:
    """A writable view of the diagonals of a contiguous stack of matrices."""
    rows, size, _ = matrices.shape
    return matrices.reshape(rows, size * size)[:, :: size + 1]


def rows_of(array: Array, rows: Array) -> Array:
    """The given rows, or the only row there is, which then broadcasts."""
    return array if len(array) == 1 else array.take(rows, axis=0)


def some(mask: Array) -> bool:
    """`mask.any()`, in a third of the time for the small arrays of a single fit."""
    return bool(np.count_nonzero(mask))


def every(mask: Array) -> bool:
    """`mask.all()`, likewise."""
    return np.count_nonzero(mask) == mask.size
