"""JSON documents from files, gzipped files and streams."""

import gzip
import json
import os
import zlib
from collections.abc import Mapping
from typing import IO, Any, TypeAlias

from hepfit.core.errors import FormatError

Source: TypeAlias = str | os.PathLike[str] | IO[bytes] | IO[str] | Mapping[str, Any] | list[Any]

LARGEST_DOCUMENT = 2**29


def describe(source: Source) -> str:
    """The name by which messages refer to `source`; empty for a document in memory."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else str(getattr(source, "name", ""))


def read_json(source: Source) -> Any:
    """The document in `source`; one that is already in memory is returned as it is."""
    if isinstance(source, Mapping | list):
        return source
    try:
        if isinstance(source, str | os.PathLike):
            with (gzip.open if describe(source).lower().endswith(".gz") else open)(source, "rb") as file:
                content: str | bytes = file.read(LARGEST_DOCUMENT + 1)
        else:
            content = source.read(LARGEST_DOCUMENT + 1)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise FormatError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if not content:
        raise FormatError("is empty")
    if len(content) > LARGEST_DOCUMENT:
        raise FormatError(f"is larger than the limit of {LARGEST_DOCUMENT >> 20} MiB")
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise FormatError("is nested too deeply") from None
    except FormatError:
        raise
    except ValueError as error:
        raise FormatError(f"is not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise FormatError(f"has an object with the key {key!r} twice, so one of the values would be lost")
            seen.add(key)
    return members
