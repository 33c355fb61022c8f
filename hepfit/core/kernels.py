"""The functions that evaluate an expression's operations on numbers and arrays."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

Kernel = Callable[..., Any]


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if condition.ndim == 0:
        return if_true if condition else if_false
    return np.where(condition, if_true, if_false)


def _as_number(test: Kernel, *values: Any) -> Any:
    # Booleans add as "or" and refuse to subtract, so truth values are kept as 0.0 and 1.0.
    return np.float64(test(*values))


CONDITIONS: dict[Kernel, Kernel] = {
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    **{test: test for test in (np.logical_and, np.logical_or, np.logical_not, np.isfinite, np.isnan)},
}

# Python's operators are ten times quicker than ufuncs on NumPy scalars, and as quick on arrays.
_KERNELS: dict[Kernel, Kernel] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.reciprocal: partial(operator.truediv, 1.0),
    np.where: _where,
    **{op: partial(_as_number, test) for op, test in CONDITIONS.items()},
}


def kernel(op: Kernel) -> Kernel:
    """The quickest function that computes `op` on float scalars and arrays alike."""
    return _KERNELS.get(op, op)
