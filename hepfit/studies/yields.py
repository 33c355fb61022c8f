"""The events that each sample expects, with their errors, against the data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hepfit.core.checks import require_unique
from hepfit.core.data import Events
from hepfit.core.errors import DataError, quoted
from hepfit.core.frozen import FrozenMap
from hepfit.core.result import Result
from hepfit.core.table import Table, number, with_error
from hepfit.core.typing import Array
from hepfit.model.fit import FitResult
from hepfit.model.model import Model
from hepfit.studies.components import require_converged
from hepfit.studies.estimate import Estimate
from hepfit.studies.predictions import Predictions, fitted_bins

_ROUNDING = 1e-10


@dataclass(frozen=True, repr=False, eq=False)
class YieldTable(Result):
    """Expected and observed events by region: a channel "SR", a bin "SR[0]", or "SR (not fitted)".

    Attributes
    ----------
    fitted
        Whether the yields are those after the fit.
    values, errors
        By region, then by sample. An error is NaN where there is none, and `flags` says why.
    totals, total_errors
        By region, with the correlations between samples.
    data
        By region; NaN where it is blinded.
    flags
        In words, all that a reader of the numbers must know.
    """

    fitted: bool
    values: Mapping[str, Mapping[str, float]]
    errors: Mapping[str, Mapping[str, float]]
    totals: Mapping[str, float]
    total_errors: Mapping[str, float]
    data: Mapping[str, float]
    flags: tuple[str, ...]

    def table(self) -> Table:
        """A column for each region; or a row, if there are more than six and they outnumber the samples."""
        samples = list(dict.fromkeys(sample for own in self.values.values() for sample in own))
        lines = [("", *samples, "Total", "Data")]
        for region, own in self.values.items():
            cells = (_cell(own[s], self.errors[region][s]) if s in own else "-" for s in samples)
            seen = "blind" if math.isnan(self.data[region]) else number(self.data[region], 12)
            lines.append((region, *cells, _cell(self.totals[region], self.total_errors[region]), seen))
        header, *rows = lines if len(self.values) > max(6, len(samples)) else zip(*lines, strict=True)
        return Table(f"Yields {'after' if self.fitted else 'before'} the fit", header, rows, self.flags)


def yield_table(
    source: FitResult | Model, data: Any = None, *, by: Literal["channel", "bin"] = "channel"
) -> YieldTable:
    """The yields after a fit, `yield_table(fit)`, or before it, `yield_table(model, data)`.

    Errors are propagated linearly, and leave out the Poisson scatter of a count. After the fit they come from its
    covariance, with parameters at a bound held there. Before it, parameters have their declared values and the
    covariance that the constraints alone give; those without a constraint are held.

    >>> import hepfit as hf
    >>> b = hf.Parameter("b", 100.0)
    >>> model = hf.Model({"SR": b}, constraints=[hf.GaussianConstraint(b, 100, 10)])
    >>> [round(table.total_errors["SR"], 2) for table in (yield_table(model, 100), yield_table(model.fit(100)))]
    [10.0, 7.07]
    """
    if by not in ("channel", "bin"):
        raise DataError(f"`by` must be 'channel' or 'bin', not {by!r}")
    if isinstance(source, Model) == (data is None):
        raise DataError(
            "call yield_table(fit) for the yields after a fit, or yield_table(model, data) for those before"
        )
    if isinstance(source, Model):
        estimate = Estimate.before(source, data)
    else:
        require_converged(source, "yield_table")
        estimate = Estimate.after(source)

    predictions, flags, regions = Predictions(estimate), dict.fromkeys(estimate.flags), []
    for name, channel in estimate.model.channels.items():
        labels, members, observed = _regions(estimate, name, by)
        samples, sums, all_events, all_slopes = [], [], np.zeros(len(labels)), np.zeros((len(labels), 1))
        for part in predictions.of(name):
            events, slopes = (own if members is None else members @ own for own in (part.events, part.slopes))
            # A bare expected count is a sample named after its channel, and no more than the total.
            if part.label != name or len(channel.samples) > 1:
                samples.append(part.label)
                sums.append((events, _errors(estimate, events, slopes, flags)))
            all_events, all_slopes = all_events + events, all_slopes + slopes
        sums.append((all_events, _errors(estimate, all_events, all_slopes, flags)))
        for label, seen, (values, errors) in zip(labels, observed, np.transpose(sums).tolist(), strict=True):
            by_sample = (FrozenMap(dict(zip(samples, own[:-1], strict=True))) for own in (values, errors))
            regions.append((label, *by_sample, values[-1], errors[-1], seen))
    if scaled := [name for name, channel in estimate.model.channels.items() if not channel.extended]:
        flags[f"without a yield, and scaled to the data: {quoted(scaled)}"] = None
    names, *columns = zip(*regions, strict=True)
    require_unique(names, "region")
    values, errors, totals, total_errors, counts = (FrozenMap(dict(zip(names, own, strict=True))) for own in columns)
    return YieldTable(estimate.fit is not None, values, errors, totals, total_errors, counts, tuple(flags))


def _regions(estimate: Estimate, channel: str, by: str) -> tuple[list[str], Array | None, list[float]]:
    """The labels of a channel's regions, which bins each sums unless it is one bin, and their data."""
    entry, seen = estimate.data[channel], fitted_bins(estimate, channel)
    if by == "bin" and not isinstance(entry, Events) and len(seen) > 1:
        labels = [f"{channel}[{index}]" for index in range(len(seen))]
        return labels, None, np.where(seen, entry.counts.ravel(), np.nan).tolist()
    if seen.all():
        return [channel], seen[None] * 1.0, [float(entry.total)]
    return [channel, f"{channel} (not fitted)"], np.array([seen, ~seen], float), [float(entry.total), math.nan]


def _errors(estimate: Estimate, events: Array, slopes: Array, flags: dict[str, None]) -> Array:
    if cause := estimate.why_no_error(slopes):
        flags[f"some yields have no error, because {cause}"] = None
    errors = estimate.errors(slopes)
    exact = errors <= _ROUNDING * np.maximum(abs(events), _ROUNDING)
    # A signal that a bound holds at zero is not known exactly.
    pinned = exact & slopes[:, [estimate.free.index(name) for name in estimate.at_bound]].any(axis=1)
    if pinned.any():
        flags["a yield that only a bound sets has no error; use an interval or a limit"] = None
    return np.where(pinned, np.nan, np.where(exact, 0, errors))


def _cell(value: float, error: float) -> str:
    if error > 0:
        return " +- ".join(with_error(value, error))
    return number(round(value, 12) + 0.0, 6) + " +- ?" * math.isnan(error)
