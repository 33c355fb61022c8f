"""Results from toys: those of the asymptotic formulae, with Monte Carlo errors and the distributions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtr, ndtri

from hepfit.calculators.results import BAND_SIGMAS, CLsScan, CLsTest, Significance, UpperLimit
from hepfit.calculators.sampled import SampledDistribution, Tail
from hepfit.core.result import Interval
from hepfit.core.table import Table, number

# An exact p-value is flagged if what the sum leaves out could be this share of it.
_TRUNCATION = 0.01


def failure_flags(failed: int) -> tuple[str, ...]:
    """What to say about toys whose fits failed."""
    return (f"the fits of {failed} toys failed, after retries; they are left out",) * bool(failed)


def tested_tail(signal: SampledDistribution, background: SampledDistribution, q: float, *, relative: bool) -> Tail:
    """CLs at the value `q` if `relative`, and otherwise CLs+b."""
    return _ratio(signal.tail(q), background.tail(q)) if relative else signal.tail(q)


def expected_tail(
    signal: SampledDistribution, background: SampledDistribution, sigmas: float, *, relative: bool
) -> Tail:
    """The same for background that fluctuates up by `sigmas`. The toys leave that value uncertain too."""
    level = float(ndtr(sigmas))
    spread = math.sqrt(level * (1 - level) / background.toys) if background.toys else 0.0
    low, middle, high = (
        tested_tail(
            signal, background, background.upper_quantile(min(max(level + k * spread, 0), 1)), relative=relative
        )
        for k in (-1, 0, 1)
    )
    return replace(middle, error=math.hypot(middle.error, (high.p - low.p) / 2))


def _ratio(signal: Tail, background: Tail) -> Tail:
    """CLs with its error. With no toy beyond the value, only a bound is known."""
    if background.bound or not background.p:
        return Tail(1.0, 1.0, bound=True)
    cls = min(signal.p / background.p, 1.0)
    return Tail(cls, math.hypot(signal.error, cls * background.error) / background.p, signal.bound)


def _tightened(higher: Tail, edge: Tail) -> Tail:
    """Expected CLs ascends, so an edge that is only bounded is also bounded by the next one."""
    return replace(edge, p=higher.p, error=min(edge.error, higher.p)) if edge.bound and edge.p > higher.p else edge


def _truncation_flags(*tails: tuple[SampledDistribution, Tail]) -> tuple[str, ...]:
    near = any(not tail.bound and part.neglected > _TRUNCATION * tail.p for part, tail in tails)
    return ("a p-value is close to the probability that the exact sum leaves out, and may be too small",) * near


def _add_sampling_flags(result: UpperLimit | Interval, distributions: Iterable[SampledDistribution]) -> None:
    flags = (*result.flags, *(flag for distribution in distributions for flag in distribution.flags))
    object.__setattr__(result, "flags", tuple(dict.fromkeys(flags)))


def _with_errors(table: Table, errors: Sequence[float], bounds: Sequence[bool] | None = None) -> Table:
    rows = [
        (label, f"< {value}", "") if bound else (label, value, f"+- {number(error, 2)}" if error else "")
        for (label, value), error, bound in zip(table.rows, errors, bounds or [False] * len(errors), strict=True)
    ]
    return replace(table, rows=rows, header=table.header and (*table.header, ""))


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ToySignificance(Significance):
    """With `bound`, no toy reached the observed value: `p` is a 95% CL upper bound, and `z` a lower one."""

    p_error: float
    z_error: float
    bound: bool
    failed: int
    distribution: SampledDistribution = field(repr=False)
    upper: bool = field(default=True, repr=False)
    fit_flags: tuple[str, ...] = field(repr=False)

    @classmethod
    def of(
        cls,
        poi: str,
        distribution: SampledDistribution,
        best_fit: float,
        method: str,
        flags: tuple[str, ...],
        *,
        upper: bool = True,
    ) -> ToySignificance:
        """From the distribution without signal, which is anchored at the observed value."""
        tail = distribution.tail(distribution.anchor, upper=upper)
        # A deficit has no significance, as in the asymptotic formula.
        z = max(float(-ndtri(tail.p)), 0.0)
        bound = (
            "no outcome in the sum is as extreme as the data: p is an upper bound, and Z a lower one"
            if distribution.toys is None
            else "no toy is as extreme as the data: p is a 95% CL upper bound, and Z a lower one",
        ) * tail.bound
        own = distribution.flags + bound + _truncation_flags((distribution, tail))
        return cls(
            poi,
            z,
            tail.p,
            math.log10(tail.p),
            distribution.anchor,
            best_fit,
            method,
            flags + own + failure_flags(distribution.failed),
            p_error=tail.error,
            z_error=tail.error * math.sqrt(2 * math.pi) * math.exp(z * z / 2),
            bound=tail.bound,
            failed=distribution.failed,
            distribution=distribution,
            upper=upper,
            fit_flags=flags,
        )

    def table(self) -> Table:
        table = super().table()
        z, p, *others = table.rows[0]
        if self.bound:
            z, p = f"> {z}", f"< {p}"
        elif self.p_error:
            z, p = f"{z} +- {self.z_error:.2g}", f"{p} +- {self.p_error:.2g}"
        return replace(table, rows=[(z, p, *others)])


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ToyCLsTest(CLsTest):
    """`signal` and `background` are the statistic's distributions. `q_asimov` and `sigma` play no part: NaN.

    `bound` and `expected_bounds` say which values of CLs are only upper bounds.
    """

    cls_error: float
    clsb_error: float
    clb_error: float
    expected_errors: tuple[float, ...]
    bound: bool
    expected_bounds: tuple[bool, ...]
    failed: int
    signal: SampledDistribution = field(repr=False)
    background: SampledDistribution = field(repr=False)
    fit_flags: tuple[str, ...] = field(repr=False)

    @classmethod
    def of(
        cls, poi: str, signal: SampledDistribution, background: SampledDistribution, method: str, flags: tuple[str, ...]
    ) -> ToyCLsTest:
        """From the two distributions, which are anchored at the observed value."""
        q, failed = signal.anchor, signal.failed + background.failed
        clsb, clb = signal.tail(q), background.tail(q)
        observed = _ratio(clsb, clb)
        band = [expected_tail(signal, background, sigmas, relative=True) for sigmas in BAND_SIGMAS]
        band = list(itertools.accumulate(band[::-1], _tightened))[::-1]
        own = signal.flags + _truncation_flags((signal, clsb), (background, clb))
        bounds = {
            "no toy is as extreme as the data, so CLs is an upper bound": observed.bound,
            "too few toys reach the lowest expected values of CLs, so those are upper bounds": any(
                e.bound for e in band
            ),
        }
        return cls(
            poi,
            signal.tested,
            observed.p,
            clsb.p,
            clb.p,
            tuple(edge.p for edge in band),
            q,
            np.nan,
            np.nan,
            method,
            (*flags, *own, *(text for text, applies in bounds.items() if applies), *failure_flags(failed)),
            cls_error=observed.error,
            clsb_error=clsb.error,
            clb_error=clb.error,
            expected_errors=tuple(edge.error for edge in band),
            bound=observed.bound,
            expected_bounds=tuple(edge.bound for edge in band),
            failed=failed,
            signal=signal,
            background=background,
            fit_flags=flags,
        )

    def table(self) -> Table:
        errors = (self.cls_error, self.clsb_error, self.clb_error, *self.expected_errors)
        tails = (part.tail(self.q).bound for part in (self.signal, self.background))
        return _with_errors(super().table(), errors, (self.bound, *tails, *self.expected_bounds))


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ToyCLsScan(CLsScan):
    """`tests` has each point's errors and distributions, and says which values are only bounds."""

    tests: tuple[ToyCLsTest, ...] = field(repr=False)

    def table(self) -> Table:
        table = super().table()
        bounds = [(False, test.bound, *test.expected_bounds) for test in self.tests]
        rows = [
            ["< " * bound + entry for bound, entry in zip(*pair, strict=True)]
            for pair in zip(bounds, table.rows, strict=True)
        ]
        return replace(table, rows=rows)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ToyUpperLimit(UpperLimit):
    """`tests` are the points at which toys were spent, with their distributions."""

    observed_error: float
    expected_errors: tuple[float, ...]
    failed: int
    tests: tuple[ToyCLsTest, ...] = field(repr=False)

    def __post_init__(self) -> None:
        _add_sampling_flags(self, (test.signal for test in self.tests))

    def table(self) -> Table:
        return _with_errors(super().table(), (self.observed_error, *self.expected_errors))


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ToyInterval(Interval):
    """`distributions` are those of the statistic at the points where toys were spent."""

    lower_error: float
    upper_error: float
    failed: int
    distributions: tuple[SampledDistribution, ...] = field(repr=False)

    def __post_init__(self) -> None:
        _add_sampling_flags(self, self.distributions)

    def table(self) -> Table:
        table = super().table()
        errors = ("", *(f"+- {number(error, 2)}" if error else "" for error in (self.lower_error, self.upper_error)))
        return replace(
            table, rows=[[f"{value} {error}".strip() for value, error in zip(table.rows[0], errors, strict=True)]]
        )
