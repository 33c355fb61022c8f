"""What one standard deviation of each parameter does to a shape."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepfit.core.checks import positive_number
from hepfit.core.data import Histogram
from hepfit.core.errors import ModelError, quoted, unknown
from hepfit.core.typing import Array
from hepfit.model.channel import Channel, Sample
from hepfit.model.model import Model
from hepfit.pdfs.interface import PDF
from hepfit.plot import style
from hepfit.plot.canvas import Plot, given_panel, new_panels

_CURVE_POINTS = 300
_MOST_PANELS = 16
_LABELS = ("Nominal", "+1\N{GREEK SMALL LETTER SIGMA}", "\N{MINUS SIGN}1\N{GREEK SMALL LETTER SIGMA}")
# Ratios are left out where the nominal shape is below this share of its peak: they would dwarf all others.
_FAINTEST_CURVE = 0.01


def variations(
    subject: PDF | Sample | Model,
    parameters: str | Iterable[str] | Mapping[str, float] | None = None,
    *,
    channel: str | None = None,
    sample: str | None = None,
    ax: Any = None,
) -> Plot:
    """The nominal shape and its variations by one sigma, over their ratios: one panel for each parameter.

    Parameters
    ----------
    parameters
        Names of constrained parameters, or a sigma for each name. By default, all constrained parameters that
        change the shape, apart from those of single bins.
    channel, sample
        The part of a model to show. Without `sample`, the channel's total.
    ax
        For one parameter: the axes to draw on, or a pair for the shapes and the ratios.
    """
    if not isinstance(subject, PDF | Sample | Model):
        raise ModelError(f"variations needs a PDF, a Sample or a Model, not {type(subject).__name__}")
    model = subject if isinstance(subject, Model) else Model({"main": subject})
    shape = _Shape(model, channel, sample)
    nominal = shape.heights({})
    varied = {name: [shape.heights({name: value}) for value in ends] for name, ends in _ends(model, parameters).items()}
    if parameters is None:
        varied = {name: pair for name, pair in varied.items() if not np.allclose(pair, nominal, rtol=1e-12, atol=0)}
    if not varied:
        raise ModelError("no constrained parameter changes this shape; give a sigma by name, as in {'shift': 0.5}")
    if len(varied) > (most := _MOST_PANELS if ax is None else 1):
        raise ModelError(f"there is room for {most} of the parameters {quoted(varied)}; choose with `parameters`")
    plot = new_panels([0] * len(varied), lower=True, labels=[""]) if ax is None else given_panel(ax)
    for k, (name, pair) in enumerate(varied.items()):
        _draw(shape, name, [nominal, *pair], plot.axes[k], plot.lower_axes[k] if plot.lower_axes else None)
    return plot


class _Shape:
    """The prediction of one channel or sample: in its own bins, or in fine ones for a curve."""

    edges: Array

    def __init__(self, model: Model, channel: str | None, sample: str | None) -> None:
        if channel is None and len(model.channels) > 1:
            raise ModelError(f"the model has several channels; choose `channel` from {quoted(model.channels)}")
        name = next(iter(model.channels)) if channel is None else channel
        self.model, self.sample = model.select(name), sample
        self.channel: Channel = model.channels[name]
        if len(self.channel.observables) > 1:
            raise ModelError("variations shows one observable; choose it with pdf.project")
        self.x = next(iter(self.channel.observables), None)
        self.smooth, self.indexed, self.like = self.channel.bins is None, False, None
        if self.x is not None and self.smooth:
            self.edges = np.linspace(self.x.low, self.x.high, _CURVE_POINTS + 1)
            self.like = Histogram(np.full(_CURVE_POINTS, 1 / _CURVE_POINTS), self.edges)
        elif len(self.channel.edges) == 1:
            self.edges = self.channel.edges[0]
        else:
            self.edges, self.indexed = np.arange((self.channel.bins or 1) + 1) - 0.5, True

    def heights(self, values: Mapping[str, float]) -> Array:
        """Events for each unit of the axis."""
        known = {name: value for name, value in values.items() if name in self.model.parameters}
        yields = self.model.yields(known, like=self.like)[self.channel.name]
        if self.sample is not None and self.sample not in yields:
            raise ModelError(unknown("sample", self.sample, yields))
        events = np.sum(list(yields.values()), axis=0) if self.sample is None else yields[self.sample]
        return np.asarray(np.ravel(events) / np.diff(self.edges))

    def draw(self, ax: Axes, heights: Array, index: int) -> Any:
        look = {"label": _LABELS[index], **style.line(index), "color": (style.ink(), *style.COLOURS[2::-2])[index]}
        if self.smooth:
            return ax.plot((self.edges[:-1] + self.edges[1:]) / 2, heights, **look)[0]
        return ax.stairs(heights, self.edges, baseline=None, linewidth=1.5, **look)


def _ends(model: Model, parameters: Any) -> dict[str, tuple[float, float]]:
    """The value of each parameter one sigma up, and one down."""
    own = {name: c for name, c in model.constraints.items() if getattr(c.target, "name", None) == name}
    if parameters is None:
        per_bin = {name for members in model.groups.values() for name in members}
        parameters = [name for name in own if name not in per_bin]
    ends = {}
    for name in [parameters] if isinstance(parameters, str) else parameters:
        if name not in model.parameters:
            raise ModelError(unknown("parameter", name, model.parameters))
        value = model.parameters[name].value
        if isinstance(parameters, Mapping):
            sigma = positive_number(parameters[name], f"the sigma of {name!r}")
            ends[name] = value + sigma, value - sigma
        elif (constraint := own.get(name)) is None or constraint.explained:
            raise ModelError(f"{name!r} has no constraint of its own; give its sigma, as in {{{name!r}: 0.5}}")
        else:
            sigma = constraint.scale if constraint.family == "normal" else constraint.observed**0.5 / constraint.scale
            centre = constraint.measured(value)
            ends[name] = constraint.reported(centre + sigma), constraint.reported(centre - sigma)
    return ends


def _draw(shape: _Shape, name: str, heights: list[Array], ax: Axes, lower: Axes | None) -> None:
    entries = [(shape.draw(ax, each, k), _LABELS[k]) for k, each in enumerate(heights)]
    unit = shape.x.unit if shape.x is not None else ""
    quantity = "Events" if shape.channel.extended else "Probability"
    ax.set_ylabel(quantity if shape.indexed else f"{quantity} / {unit or 'unit'}", **style.VERBATIM)
    ax.set_title(name, **style.VERBATIM)
    ax.set_xlim(shape.edges[0], shape.edges[-1])
    ax.set_ylim(1.08 * min(np.min(heights), 0), 1.08 * max(np.max(heights), 0) or 1)
    bottom = ax if lower is None else lower
    bottom.set_xlabel("Bin" if shape.indexed else shape.x.label if shape.x is not None else "", **style.VERBATIM)
    if shape.indexed:
        bottom.locator_params(axis="x", integer=True, min_n_ticks=1)
    if lower is not None:
        nominal = heights[0]
        shown = abs(nominal) > _FAINTEST_CURVE * shape.smooth * abs(nominal).max()
        lower.axhline(1, color=style.GUIDE, linewidth=0.7)
        for k in (1, 2):
            shape.draw(lower, np.divide(heights[k], nominal, out=np.full(len(nominal), np.nan), where=shown), k)
        lower.set_ylabel("Ratio", loc="center")
        ax.tick_params(labelbottom=False)
    style.clear_legend(ax, entries, np.repeat(shape.edges, 2)[1:-1], np.repeat(np.max(heights, axis=0), 2))
