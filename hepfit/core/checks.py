"""Validation of the numbers that users pass in."""

import math
from collections import Counter
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from hepfit.core.errors import DataError, HepfitError, ModelError
from hepfit.core.typing import Array

# Far above any real yield or scale, and low enough that products of a few do not overflow.
LARGEST = 1e50


def finite_number(value: Any, what: str) -> float:
    """`value` as a float, or an error that names `what`."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, float | Real) or not math.isfinite(value):
        raise ModelError(f"{what} must be a finite number, not {value!r}")
    if abs(float(value)) > LARGEST:
        raise ModelError(f"{what} is {value:g}, beyond the limit of {LARGEST:g}")
    return float(value)


def positive_number(value: Any, what: str) -> float:
    """`value` as a float above zero, or an error that names `what`."""
    number = finite_number(value, what)
    if number < 1 / LARGEST:
        raise ModelError(f"{what} must be positive, not {number:g}")
    return number


def whole_number(value: Any, what: str, least: int = 0) -> int:
    """`value` as an integer of at least `least`, or an error that names `what`."""
    number = finite_number(value, what)
    if not number.is_integer() or number < least:
        raise ModelError(f"{what} must be a whole number of at least {least}, not {number:g}")
    return int(number)


def points(values: Any, what: str) -> Array:
    """A flat array of at least one finite number."""
    array = finite_array(values, what, item="point", error=ModelError).ravel()
    if not array.size:
        raise ModelError(f"at least one {what} is needed, and none was given")
    return array


def confidence_level(cl: Any) -> float:
    """`cl` as a float strictly between 0 and 1."""
    level = finite_number(cl, "cl")
    if not 0 < level < 1:
        raise ModelError(f"cl must lie between 0 and 1 (0.95 for 95%), not {level:g}")
    return level


def finite_array(
    values: Any, what: str, *, item: str = "bin", negative: bool = True, error: type[HepfitError] = DataError
) -> Array:
    """A read-only float copy of `values`, at least one-dimensional, or an error that names the bad item."""
    if np.ma.is_masked(values):
        raise error(f"the {what}s have masked entries; remove or fill them first")
    try:
        given = np.array(values, ndmin=1)
    except (TypeError, ValueError):
        raise error(f"the {what}s must be a regular array of numbers") from None
    if given.dtype.kind not in "fiu":
        for index, entry in enumerate(np.array(values, dtype=object, ndmin=1).flat):
            if not isinstance(entry, Real):
                raise error(f"{position(item, index, given.size)}: the {what} is {entry!r}, not a number")
    array = given.astype(float, copy=False)
    good = (array <= LARGEST) & (array >= -LARGEST * negative)
    if not good.all():
        index = int(np.argmin(good))
        value = array.flat[index]
        fault = "not finite" if not np.isfinite(value) else "too large" if abs(value) > LARGEST else "negative"
        raise error(f"{position(item, index, array.size)}: the {what} is {fault} ({value:g})")
    array.flags.writeable = False
    return array


def position(item: str, index: int, size: int) -> str:
    """A place in an array, counted from one and unambiguous to those who count from zero."""
    return f"{item} {index + 1} of {size} (index {index})"


def valid_name(name: Any, kind: str) -> str:
    """`name` if it is a non-empty string."""
    if not isinstance(name, str) or not name:
        raise ModelError(f"a {kind} needs a non-empty string as its name, not {name!r}")
    return name


def require_unique(names: Iterable[str], kind: str) -> None:
    """Refuse a name that occurs twice."""
    for name, count in Counter(names).items():
        if count > 1:
            raise ModelError(f"the {kind} name {name!r} is repeated; names must be unique")
