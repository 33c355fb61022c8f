"""Parameters and observables: the named leaves of expressions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from hepfit.core.checks import finite_array, finite_number, valid_name
from hepfit.core.errors import ModelError, located
from hepfit.core.expression import Expression, Variable, variables_in
from hepfit.core.typing import Array

Bounds = tuple[float | None, float | None]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Parameter(Variable):
    """A named number that a fit may vary.

    Parameters
    ----------
    name
        Identifies the parameter: equal names anywhere in a model are one parameter.
    value
        Where fits start, and the truth when data are generated.
    bounds
        Lower and upper bound; `None` leaves a side open.
    fixed
        Keep the parameter at `value`.

    >>> Parameter("n_sig", 20, bounds=(0, None))
    Parameter('n_sig', 20, bounds=(0, inf))
    """

    value: float
    bounds: tuple[float, float]
    fixed: bool

    def __init__(self, name: str, value: float, *, bounds: Bounds = (None, None), fixed: bool = False) -> None:
        what = f"parameter {valid_name(name, 'parameter')!r}"
        value = finite_number(value, f"the value of {what}")
        try:
            low, high = bounds
            lower, upper = -math.inf if low is None else float(low), math.inf if high is None else float(high)
        except (TypeError, ValueError):
            raise ModelError(f"{what}: bounds must be a pair (lower, upper), not {bounds!r}") from None
        if not lower <= upper:
            raise ModelError(f"{what}: the lower bound {lower:g} is not below the upper bound {upper:g}")
        if not fixed and not lower <= value <= upper:
            raise ModelError(f"{what}: the value {value:g} is outside the bounds ({lower:g}, {upper:g})")
        vars(self).update(name=name, value=value, bounds=(lower, upper), fixed=bool(fixed or lower == upper))

    def replace(self, **changes: Any) -> Parameter:
        """A copy with another `name`, `value`, `bounds` or `fixed`."""
        return Parameter(**(vars(self) | changes))

    def __repr__(self) -> str:
        lower, upper = self.bounds
        bounds = f", bounds=({lower:g}, {upper:g})" if math.isfinite(lower) or math.isfinite(upper) else ""
        return f"Parameter({self.name!r}, {self.value:g}{bounds}{', fixed=True' * self.fixed})"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Observable(Variable):
    """A measured quantity and the range on which PDFs of it are normalised.

    Parameters
    ----------
    name
        Identifies the observable, and its column in a data frame.
    low, high
        The range, ends included.
    unit
        Shown on plots.
    bins
        A number of equal bins, or their edges. Data generated for a binned observable are histograms.

    >>> Observable("mass", 100, 160, unit="GeV").label
    'mass [GeV]'
    """

    low: float
    high: float
    unit: str
    bins: tuple[float, ...] | None

    def __init__(
        self,
        name: str,
        low: float,
        high: float,
        *,
        unit: str = "",
        bins: int | Sequence[float] | Array | None = None,
    ) -> None:
        with located(f"observable {valid_name(name, 'observable')!r}"):
            low, high = finite_number(low, "the lower end"), finite_number(high, "the upper end")
            if low >= high:
                raise ModelError(f"the range [{low:g}, {high:g}] is empty")
            edges = None if bins is None else tuple(binning(bins, low, high).tolist())
        vars(self).update(name=name, low=low, high=high, unit=unit, bins=edges)

    @property
    def label(self) -> str:
        """The name with its unit, for an axis."""
        return f"{self.name} [{self.unit}]" if self.unit else self.name

    def __repr__(self) -> str:
        unit = f", unit={self.unit!r}" if self.unit else ""
        bins = f", bins={len(self.bins) - 1}" if self.bins else ""
        return f"Observable({self.name!r}, {self.low:g}, {self.high:g}{unit}{bins})"


def increasing_edges(edges: Any) -> Array:
    """Validated bin edges."""
    array = finite_array(edges, "bin edge", item="edge")
    if array.ndim != 1 or array.size < 2 or (np.diff(array) <= 0).any():
        raise ModelError("bin edges must be at least two numbers that increase strictly")
    return array


def binning(bins: int | Sequence[float] | Array, low: float, high: float) -> Array:
    """The edges of `bins` equal bins on a range, or given edges checked to span it."""
    if isinstance(bins, Integral):
        return increasing_edges(np.linspace(low, high, max(int(bins), 0) + 1))
    edges = increasing_edges(bins)
    if not np.allclose(edges[[0, -1]], (low, high), rtol=0, atol=1e-9 * (high - low)):
        raise ModelError(f"the bins span [{edges[0]:g}, {edges[-1]:g}], not the range [{low:g}, {high:g}]")
    return edges


def by_name(variables: Iterable[Variable]) -> dict[str, Variable]:
    """Variables keyed by name; two different declarations of one name are an error."""
    found: dict[str, Variable] = {}
    for variable in variables:
        first = found.setdefault(variable.name, variable)
        if first is not variable and vars(first) != vars(variable):
            raise ModelError(f"the name {variable.name!r} is declared twice, as {first!r} and as {variable!r}")
    return found


def parameters_in(roots: Iterable[Expression]) -> dict[str, Parameter]:
    """The parameters under `roots`, by name."""
    return {name: v for name, v in by_name(variables_in(roots)).items() if isinstance(v, Parameter)}
