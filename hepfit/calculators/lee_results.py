"""What a search over a mass returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hepfit.calculators.results import Significance
from hepfit.core.result import Result, plain
from hepfit.core.table import Table, number
from hepfit.core.typing import Array


@dataclass(frozen=True, repr=False, eq=False)
class LocalScan(Result):
    """The local discovery test at each signal hypothesis.

    Attributes
    ----------
    values
        The coordinates of the points, by name. They and the other arrays have the grid's shape.
    q0, z, p, best_fit
        NaN where a fit failed. `best_fit` is the signal, bounded at zero.
    maximum, at
        The highest local significance, and where it is: between the grid's points, where that is possible.
    """

    poi: str
    values: Mapping[str, Array]
    q0: Array
    z: Array
    p: Array
    best_fit: Array
    maximum: Significance
    at: Mapping[str, float]
    method: str
    flags: tuple[str, ...]
    _expected: Callable[[], Array] = field(repr=False)

    @cached_property
    def expected(self) -> Array:
        """The median Z at each point for a signal there of the declared size. It is computed when first read."""
        return self._expected()

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"expected": plain(self.expected)}

    def table(self) -> Table:
        columns = (*self.values.values(), self.best_fit, self.z, self.p, self.expected)
        rows = [[number(entry) for entry in row] for row in zip(*(column.ravel() for column in columns), strict=True)]
        title = f"Local significance ({self.method}); highest {self.maximum.z:.3f} at {place(self.at)}"
        return Table(title, (*self.values, self.poi, "Z", "p", "expected Z"), rows, self.flags)


@dataclass(frozen=True, repr=False, eq=False)
class GlobalSignificance(Result):
    """The probability that background alone gives, anywhere in the search, an excess as large as the largest seen.

    Attributes
    ----------
    p, z, trials_factor
        With their errors, which include those of the approximation. The trials factor is `p / local.p`,
        or NaN if no toy reached the data.
    local, at
        The largest local significance, and where it is.
    bound
        The raw estimate from upcrossings or the Euler characteristic, which can exceed 1; `p` is
        1 - exp(-bound), at least the local p, and 1 without any excess. NaN for brute-force toys.
    level, upcrossings
        The low level of q0 that was used, and the mean number of its upcrossings or Euler characteristic.
    values, observed, scans
        The grid that was used, q0 on it, and q0 on it for the first background-only toys.
    maxima
        The highest q0 of each toy.
    """

    z: float
    z_error: float
    p: float
    p_error: float
    log10_p: float
    trials_factor: float
    trials_factor_error: float
    local: Significance
    at: Mapping[str, float]
    bound: float
    level: float
    upcrossings: float
    toys: int
    failed: int
    method: str
    flags: tuple[str, ...]
    values: Mapping[str, Array] = field(repr=False)
    observed: Array = field(repr=False)
    scans: Array = field(repr=False)
    maxima: Array = field(repr=False)

    def table(self) -> Table:
        rows = [
            ("local", f"{self.local.z:.3f}", number(self.local.p), ""),
            (
                "global",
                f"{self.z:.2f} +- {self.z_error:.2f}",
                f"{self.p:.3g} +- {self.p_error:.2g}",
                f"{self.trials_factor:.3g} +- {self.trials_factor_error:.2g}",
            ),
        ]
        return Table(
            f"Largest excess, at {place(self.at)} ({self.method})", ("", "Z", "p", "trials factor"), rows, self.flags
        )


def place(coordinates: Mapping[str, float]) -> str:
    """A point of a search, in words."""
    return ", ".join(f"{name} = {value:.5g}" for name, value in coordinates.items())
