"""The parts of a fitted channel, as expressions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from hepfit.core.errors import DataError, FitError, ModelError, quoted, unknown
from hepfit.core.expression import Expression, as_expression, total, variables_in
from hepfit.model.channel import Channel
from hepfit.model.declarations import Declarations
from hepfit.model.fit import FitResult
from hepfit.model.plan import Component, plan_channel
from hepfit.pdfs.interface import PDF
from hepfit.pdfs.sums import Sum


@dataclass(frozen=True)
class Species:
    """One term `events * shape` of a channel's sum. Its shape may itself be a mixture."""

    label: str
    events: Expression
    shape: PDF


def require_converged(fit: Any, what: str) -> None:
    """Refuse anything but a fit that found its minimum."""
    if not isinstance(fit, FitResult):
        raise DataError(f"{what} needs the result of model.fit(data), not a {type(fit).__name__}")
    if not fit.converged:
        raise FitError(f"{what} needs a fit that converged, and this one did not")


def chosen_channel(fit: FitResult, name: str | None) -> Channel:
    """The named channel, or the only one."""
    channels = fit.model.channels
    if name is None and len(channels) > 1:
        raise ModelError(f"the model has several channels; pass one of {quoted(channels)} as `channel`")
    if name is not None and name not in channels:
        raise ModelError(unknown("channel", name, channels))
    return channels[next(iter(channels)) if name is None else name]


def components(channel: Channel) -> Sequence[Component]:
    """Each shape of a channel with its weight, modifiers included."""
    return plan_channel(channel, (), Declarations([channel], (), ()), {}).components


def species(channel: Channel) -> list[Species]:
    """The terms of a channel of PDFs with yields, as the user wrote them."""
    if channel.bins or not channel.extended:
        raise ModelError(f"channel {channel.name!r} must be made of PDFs with yields, as in n_sig * a + n_bkg * b")
    remaining, found = iter(components(channel)), list[Species]()
    for sample in channel.samples:
        whole = sample.pdf
        terms = whole.parts if isinstance(whole, Sum) and whole.fractions is None else (whole,)
        for term in filter(None, terms):
            own = list(islice(remaining, len(term.components)))
            label = own[0].label if len(own) == 1 else term.name
            if len(own) > 1 and sample.name != channel.name:
                label = sample.name if len(terms) == 1 else f"{sample.name}: {label}"
            elif label == "Sum" and len(names := _names_in(term.events)) == 1:
                label = names.pop()
            if any(label == other.label for other in found):
                label = f"{label} ({len(found) + 1})"
            found.append(Species(label, total(part.weight for part in own), term))
    return found


def fitted_boxes(channel: Channel) -> list[dict[str, tuple[float, float]]]:
    """The disjoint boxes that a channel is fitted in."""
    whole = [[(o.low, o.high) for o in channel.observables]]
    boxes = whole if channel.region is None else channel.region.boxes.tolist()
    return [{o.name: (low, high) for o, (low, high) in zip(channel.observables, box, strict=True)} for box in boxes]


def fitted_share(channel: Channel, shape: PDF) -> Expression:
    """The probability of `shape` in the region that the channel is fitted in."""
    one = as_expression(1.0)
    return one if channel.region is None else channel.region.content(one, shape, channel.observables)


def _names_in(events: Expression | None) -> set[str]:
    return set() if events is None else {variable.name for variable in variables_in([events])}
