"""The exceptions and the warning that hepfit raises."""

from collections.abc import Iterable
from difflib import get_close_matches

_NAMES_SHOWN = 8


class HepfitError(Exception):
    """Base of every error that hepfit raises on purpose."""


class ModelError(HepfitError, ValueError):
    """A model, or a question put to it, is ill-defined."""


class DataError(HepfitError, ValueError):
    """Data are invalid or do not suit the model."""


class FormatError(HepfitError, ValueError):
    """A file cannot be read or holds something that hepfit cannot represent."""


class FitError(HepfitError, RuntimeError):
    """A fit or an integral that a result depends on did not converge."""


class HepfitWarning(UserWarning):
    """Base of every warning that hepfit issues."""


class located:
    """A context that prefixes any hepfit error raised inside with the place it concerns."""

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._where and isinstance(error, HepfitError):
            error.args = (f"{self._where}: {error}",)


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Message for a name that is not among the known ones, with the likeliest candidates."""
    names = list(known)
    if not names:
        return f"no {kind} named {name!r}; there are none"
    if len(names) <= _NAMES_SHOWN:
        return f"no {kind} named {name!r}; choose from {quoted(names)}"
    return f"no {kind} named {name!r}; the closest are {quoted(get_close_matches(str(name), names, cutoff=0))}"


def quoted(names: Iterable[str]) -> str:
    """The first few names, quoted and joined."""
    listed = list(names)
    more = f" and {len(listed) - _NAMES_SHOWN} more" if len(listed) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, listed[:_NAMES_SHOWN])) + more
