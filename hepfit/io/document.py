"""Checked access to the members of a JSON document."""

import json
import reprlib
import sys
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from hepfit.core.checks import position
from hepfit.core.errors import FormatError, quoted

_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


def member(parent: Any, key: str, kind: type | None = None) -> Any:
    """`parent[key]`, which must exist and be of `kind`."""
    if not isinstance(parent, dict):
        raise FormatError(f"expected an object with {key!r}, found {_brief(parent)}")
    if key not in parent:
        raise FormatError(f"{key!r} is missing")
    if kind is not None and not isinstance(parent[key], kind):
        raise FormatError(f"{key!r} must be {_KINDS[kind]}, not {_brief(parent[key])}")
    return parent[key]


def number(value: Any, what: str) -> float:
    """`value` as a float; what uses it checks its range."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise FormatError(f"{what} must be a number, not {_brief(value)}")
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise FormatError(f"{what} is an integer too large for a floating-point number")
    return float(value)


def numbers(parent: Any, key: str) -> list[float]:
    """The number for each bin under `key`; what uses them checks their range."""
    values: list[Any] = member(parent, key, list)
    if {float}.issuperset(map(type, values)):
        return values
    converted = []
    for index, value in enumerate(values):
        try:
            converted.append(number(value, repr(key)))
        except FormatError as error:
            raise FormatError(f"{position('bin', index, len(values))}: {error}") from None
    return converted


def only(parent: Mapping[str, Any], allowed: Collection[str]) -> None:
    """Refuse members that would otherwise be ignored."""
    if strays := [key for key in parent if key not in allowed]:
        raise FormatError(f"unknown key {quoted(strays)}; the known ones are {quoted(allowed)}")


def _brief(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    text = reprlib.repr(value)
    return text if len(text) < 60 else text[:57] + "..."
