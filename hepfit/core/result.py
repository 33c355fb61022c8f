"""What all results share: a readable form and a plain dictionary."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.core.errors import quoted
from hepfit.core.table import Table, number

ONE_SIGMA = math.erf(math.sqrt(0.5))


@dataclass(frozen=True, repr=False, eq=False)
class Result(ABC):
    """Base of every result."""

    @abstractmethod
    def table(self) -> Table:
        """The result as a table."""

    def to_dict(self) -> dict[str, Any]:
        """The result as plain Python values, fit for JSON. Numbers that are not finite become `None`."""
        names = (field.name for field in dataclasses.fields(self) if field.repr)
        return {name: plain(getattr(self, name)) for name in names}

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        return self.table().to_html()


def plain(value: Any) -> Any:
    """`value` with results, arrays and mappings turned into dictionaries, lists and numbers."""
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True, repr=False, eq=False)
class Interval(Result):
    """A confidence interval; it unpacks as `lower, upper`.

    An end that the data do not limit is infinite. `flags` says so, and names an end that is a bound.
    """

    parameter: str
    best_fit: float
    lower: float
    upper: float
    cl: float
    method: str
    flags: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[float]:
        return iter((self.lower, self.upper))

    def table(self) -> Table:
        width = self.upper - self.lower
        sharpness = abs(self.best_fit) / width if 0 < width < math.inf else 1
        digits = 4 + int(math.log10(max(sharpness, 1)))
        row = [number(value, digits) for value in (self.best_fit, self.lower, self.upper)]
        title = f"{100 * self.cl:.4g}% interval on {self.parameter} ({self.method})"
        return Table(title, ("best fit", "lower", "upper"), [row], self.flags)


def interval_flags(ends: tuple[float, float], bounds: tuple[float, float]) -> tuple[str, ...]:
    """What to say about ends of an interval that the data did not set."""
    return tuple(
        f"the data do not limit the {side} end" + (f"; it is the bound {end:g}" if math.isfinite(end) else "")
        for side, end, bound in zip(("lower", "upper"), ends, bounds, strict=True)
        if end == bound
    )


def fit_flags(
    at_bound: Sequence[str], undetermined: Sequence[str], at_wall: bool, excluded: Mapping[str, float]
) -> tuple[str, ...]:
    """What to say about a converged fit that a result rests on."""
    flags = {
        f"not separately determined by the data: {quoted(undetermined)}": undetermined,
        f"at a bound: {quoted(at_bound)}": at_bound,
        "the fit is at the edge where a density or an expected count reaches zero": at_wall,
    }
    left_out = (
        f"{count:g} events of channel {name!r} lie outside the range and were left out"
        for name, count in excluded.items()
    )
    return (*(text for text, applies in flags.items() if applies), *left_out)
