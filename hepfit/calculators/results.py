"""What calculators return."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from hepfit.core.result import Result
from hepfit.core.table import Table, number, probability
from hepfit.core.typing import Array

BAND_SIGMAS = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])
BAND_LABELS = ("-2 sigma", "-1 sigma", "median", "+1 sigma", "+2 sigma")


@dataclass(frozen=True, repr=False, eq=False)
class Significance(Result):
    """How strongly the data reject the absence of signal: `z` sigma, one-sided.

    `log10_p` stays exact where `p` underflows. `best_fit` is the estimate, bounded at zero.
    """

    poi: str
    z: float
    p: float
    log10_p: float
    q0: float
    best_fit: float
    method: str
    flags: tuple[str, ...] = ()

    @classmethod
    def asymptotic(cls, poi: str, q0: float, best_fit: float, method: str, flags: tuple[str, ...]) -> Significance:
        """From Z = sqrt(q0)."""
        log_p = float(log_ndtr(-math.sqrt(q0)))
        return cls(poi, math.sqrt(q0), math.exp(log_p), log_p / math.log(10), q0, best_fit, method, flags)

    def table(self) -> Table:
        row = (
            f"{self.z:.3f}",
            probability(self.log10_p * math.log(10)),
            number(self.q0),
            number(self.best_fit),
        )
        return Table(f"Significance of {self.poi} > 0 ({self.method})", ("Z", "p", "q0", self.poi), [row], self.flags)


@dataclass(frozen=True, repr=False, eq=False)
class Combination(Result):
    """The expected significance of each group of channels alone, and of all together.

    `in_quadrature` equals `combined` only if the groups share no nuisance parameter.
    """

    poi: str
    separate: Mapping[str, float]
    in_quadrature: float
    combined: float
    method: str

    def table(self) -> Table:
        entries = (*self.separate.items(), ("in quadrature", self.in_quadrature), ("combined", self.combined))
        rows = [(name, f"{z:.3f}") for name, z in entries]
        return Table(f"Expected significance of {self.poi} > 0 ({self.method})", ("channels", "Z"), rows)


@dataclass(frozen=True, repr=False, eq=False)
class ProfileScan(Result):
    """A profile-likelihood statistic `q` at each of `values`; for t_mu that is twice the rise of the NLL."""

    poi: str
    values: Array
    q: Array
    best_fit: float
    method: str
    flags: tuple[str, ...] = ()

    def table(self) -> Table:
        rows = [(number(value, 6), number(q)) for value, q in zip(self.values, self.q, strict=True)]
        title = f"Scan of {self.poi}, best fit {number(self.best_fit, 6)} ({self.method})"
        return Table(title, (self.poi, "-2 ln(L / L_max)"), rows, self.flags)


@dataclass(frozen=True, repr=False, eq=False)
class CLsTest(Result):
    """The test of one signal strength, `value`.

    `expected` is CLs under background only, from -2 to +2 sigma in ascending order. `q` is the observed
    statistic, `q_asimov` that of the Asimov data, and `sigma` the error of the estimate that it implies.
    """

    poi: str
    value: float
    cls: float
    clsb: float
    clb: float
    expected: tuple[float, ...]
    q: float
    q_asimov: float
    sigma: float
    method: str
    flags: tuple[str, ...] = ()

    def table(self) -> Table:
        rows = [("CLs", number(self.cls)), ("CLs+b", number(self.clsb)), ("CLb", number(self.clb))]
        rows += [(f"expected CLs, {label}", number(cls)) for label, cls in zip(BAND_LABELS, self.expected, strict=True)]
        return Table(f"Test of {self.poi} = {self.value:g} ({self.method})", (), rows, self.flags)


@dataclass(frozen=True, repr=False, eq=False)
class CLsScan(Result):
    """CLs at each of `values`. `expected` has five rows, from -2 to +2 sigma."""

    poi: str
    values: Array
    cls: Array
    clsb: Array
    clb: Array
    expected: Array
    method: str
    flags: tuple[str, ...] = ()

    def table(self) -> Table:
        rows = [[number(entry) for entry in row] for row in zip(self.values, self.cls, *self.expected, strict=True)]
        return Table(f"CLs against {self.poi} ({self.method})", (self.poi, "observed", *BAND_LABELS), rows, self.flags)


@dataclass(frozen=True, repr=False, eq=False)
class UpperLimit(Result):
    """An upper limit. `expected` is that under background only, from -2 to +2 sigma in ascending order.

    `observed` is `None` where no data were used.
    """

    poi: str
    observed: float | None
    expected: tuple[float, ...]
    cl: float
    method: str
    flags: tuple[str, ...] = ()

    def table(self) -> Table:
        rows = [] if self.observed is None else [("observed", number(self.observed))]
        rows += [(f"expected, {label}", number(limit)) for label, limit in zip(BAND_LABELS, self.expected, strict=True)]
        return Table(f"{100 * self.cl:.4g}% CL upper limit on {self.poi} ({self.method})", (), rows, self.flags)
