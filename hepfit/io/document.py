"""Checked access to the members of a JSON document."""

from collections.abc import Collection, Mapping
from typing import Any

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


def numbers(parent: Any, key: str) -> list[Any]:
    """A flat list under `key`; what uses it checks that its entries are numbers."""
    values = member(parent, key, list)
    if not {float, int}.issuperset(map(type, values)) and any(
        isinstance(value, list | bool) for value in values
    ):
        raise FormatError(f"{key!r} must be a flat list of numbers, not {_brief(values)}")
    return values  # type: ignore[no-any-return]


def only(parent: Mapping[str, Any], allowed: Collection[str]) -> None:
    """Refuse members that would otherwise be ignored."""
    if strays := [key for key in parent if key not in allowed]:
        raise FormatError(f"unknown key {quoted(strays)}; the known ones are {quoted(allowed)}")


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) < 60 else text[:57] + "..."
