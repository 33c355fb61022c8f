"""The parts of a panel that compares data with a model. Each artist carries its name as its label."""

from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator, NullLocator

from hepfit.core.typing import Array
from hepfit.plot import style
from hepfit.plot.counts import error_bars, pulls
from hepfit.plot.spectra import Spectrum
from hepfit.plot.style import VERBATIM, Entries


def draw_data(ax: Axes, spectrum: Spectrum) -> Entries:
    """Points with error bars, in the bins that were fitted."""
    return [(_draw_points(ax, spectrum, ~spectrum.blinded, spectrum.scale), "Data")]


def _draw_points(ax: Axes, spectrum: Spectrum, seen: Array, scale: Array) -> Any:
    return ax.errorbar(
        (spectrum.edges[:-1] + spectrum.edges[1:])[seen] / 2,
        (spectrum.counts * scale)[seen],
        yerr=(error_bars(spectrum.counts, spectrum.variances) * scale)[:, seen],
        xerr=None if spectrum.even else np.diff(spectrum.edges)[seen] / 2,
        fmt="o",
        color=style.ink(),
        markersize=style.font_size() * (0.38 if len(spectrum.counts) <= 50 else 0.24),
        elinewidth=style.font_size() / 10,
        capsize=0,
        zorder=4,
        label="Data",
    )


def draw_curves(ax: Axes, spectrum: Spectrum, order: Mapping[str, int], name: str) -> Entries:
    """The total, called `name`, and its components if there are several, in the styles that `order` numbers."""
    heights = {label: curve * spectrum.reference_width for label, curve in spectrum.curves.items()}
    (total,) = ax.plot(spectrum.grid, sum(heights.values()), zorder=3, label=name, **style.line(0))
    return [(total, name)] + [
        (ax.plot(spectrum.grid, curve, label=label, **style.line(1 + order[label]))[0], label)
        for label, curve in heights.items()
        if len(heights) > 1
    ]


def draw_stack(ax: Axes, spectrum: Spectrum, order: Mapping[str, int], name: str, *, log: bool) -> Entries:
    """Stacked components with their total, called `name`. Negative yields hang below zero.

    The largest lies at the bottom, or on a logarithmic axis the smallest, where it can be seen.
    """
    above, below, entries = np.zeros(len(spectrum.counts)), np.zeros(len(spectrum.counts)), []
    for label in sorted(spectrum.expected, key=order.__getitem__, reverse=log):
        heights = spectrum.expected[label] * spectrum.scale
        base = np.where(heights < 0, below, above)
        look = style.fill(order[label])
        entries.append(
            (ax.stairs(base + heights, spectrum.edges, baseline=base, fill=True, label=label, **look), label)
        )
        above, below = above + np.maximum(heights, 0), below + np.minimum(heights, 0)
    total = ax.stairs(above + below, spectrum.edges, baseline=None, color=style.ink(), zorder=3, label=name)
    return [(total, name), *reversed(entries)]


def draw_errors(ax: Axes, spectrum: Spectrum, label: str) -> Entries:
    """The band of one sigma around the total, if it was asked for: shaded on a curve, hatched on a stack."""
    if spectrum.errors is None:
        return []
    centre, errors = _total_with_errors(spectrum)
    return [(_draw_band(ax, spectrum, centre - errors, centre + errors, label), label)]


def _draw_band(ax: Axes, spectrum: Spectrum, low: Array, high: Array, label: str) -> Any:
    if spectrum.curves:
        look: dict[str, Any] = {"color": style.COLOURS[0], "alpha": 0.3, "linewidth": 0}
        return ax.fill_between(spectrum.grid, low, high, label=label, **look)
    look = {"facecolor": "none", "edgecolor": to_rgba(style.ink(), 0.6), "hatch": "/////", "linewidth": 0}
    return ax.stairs(high, spectrum.edges, baseline=low, fill=True, zorder=2, label=label, **look)


def shade_blinded(ax: Axes, spectrum: Spectrum) -> Entries:
    """A pale strip over each run of bins that were not fitted."""
    runs = spectrum.edges[np.flatnonzero(np.diff(spectrum.blinded, prepend=False, append=False))].reshape(-1, 2)
    strips = [
        ax.axvspan(*run, color=style.GUIDE, alpha=0.15, linewidth=0, zorder=0, label="Not fitted") for run in runs
    ]
    return [(strip, "Not fitted") for strip in strips[:1]]


def _total_with_errors(spectrum: Spectrum) -> tuple[Array, Array]:
    """As heights, along the curve or by bin."""
    scale = spectrum.reference_width if spectrum.curves else spectrum.scale
    centre = np.sum(list((spectrum.curves or spectrum.expected).values()), axis=0)
    return centre * scale, (np.zeros(len(centre)) if spectrum.errors is None else spectrum.errors) * scale


def draw_pulls(ax: Axes, spectrum: Spectrum) -> None:
    """A bar for each bin's pull, over guides at two sigma."""
    values = np.where(spectrum.blinded, 0, pulls(spectrum.counts, spectrum.total, spectrum.variances))
    reach = max(3.2, 1.15 * np.abs(values[np.isfinite(values)]).max(initial=0))
    ax.stairs(np.clip(values, -reach, reach), spectrum.edges, fill=True, color=style.GUIDE, label="Pull")
    for level in (-2, 0, 2):
        ax.axhline(level, color=style.GUIDE, linewidth=0.7, linestyle=":" if level else "-")
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], symmetric=True))
    ax.set_ylim(-reach, reach)
    ax.set_ylabel("Pull", loc="center")


def draw_ratio(ax: Axes, spectrum: Spectrum, label: str) -> None:
    """The data over the total, with the total's relative error around one. Arrows mark points off the scale."""
    inverse = _inverse(spectrum.total)
    seen, ratios = ~spectrum.blinded & (inverse > 0), spectrum.counts * inverse
    _draw_points(ax, spectrum, seen, inverse)
    centre, errors = _total_with_errors(spectrum)
    relative = errors * _inverse(centre)
    if spectrum.errors is not None:
        _draw_band(ax, spectrum, 1 - relative, 1 + relative, "Uncertainty")
    bars = (error_bars(spectrum.counts, spectrum.variances)[1] * inverse)[seen]
    spread = np.concatenate([abs(ratios[seen] - 1) + bars / 2, relative[np.isfinite(relative)]])
    reach = float(np.clip(1.25 * spread.max(initial=0), 1e-3, 1.5))
    low, high = max(1 - reach, min(ratios[seen].min(initial=0), 0) - 0.1), 1 + reach
    # Events where none are expected lie infinitely high.
    ratios = np.where((inverse == 0) & (spectrum.counts > 0), np.inf, np.where(seen, ratios, 1))
    centres, inset = (spectrum.edges[:-1] + spectrum.edges[1:]) / 2, 0.07 * (high - low)
    for beyond, level, marker in ((ratios > high, high - inset, "^"), (ratios < low, low + inset, "v")):
        look: dict[str, Any] = {"color": style.THRESHOLD, "markersize": 0.5 * style.font_size(), "zorder": 5}
        ax.plot(centres[beyond], np.full(beyond.sum(), level), marker, label=f"Off scale {marker}", **look)
    ax.axhline(1, color=style.GUIDE, linewidth=0.7)
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.set_ylim(low, high)
    ax.set_ylabel(label, loc="center")


def _inverse(heights: Array) -> Array:
    """Zero where nothing is expected."""
    return np.asarray(np.divide(1, heights, out=np.zeros(len(heights)), where=heights > 1e-30))


def outline(spectrum: Spectrum) -> tuple[Array, Array]:
    """The top of all that is drawn, as x and height."""
    tops = spectrum.counts + error_bars(spectrum.counts, spectrum.variances)[1]
    tops = np.maximum(tops, np.maximum(list(spectrum.expected.values()), 0).sum(axis=0)) * spectrum.scale
    band_top = np.add(*_total_with_errors(spectrum))
    if not spectrum.curves:
        return np.repeat(spectrum.edges, 2)[1:-1], np.repeat(np.fmax(tops, band_top), 2)
    curve = np.fmax(np.maximum(list(spectrum.curves.values()), 0).sum(axis=0) * spectrum.reference_width, band_top)
    bins = np.searchsorted(spectrum.edges[1:-1], spectrum.grid)
    return spectrum.grid, np.maximum(tops[bins], np.where(np.isfinite(curve), curve, 0))


def set_events_axis(ax: Axes, spectrum: Spectrum, *, log: bool) -> None:
    """The range of the y axis, and a label that says for what width events are quoted."""
    top = outline(spectrum)[1].max() or 1.0
    if log:
        counts, total = spectrum.counts * spectrum.scale, spectrum.total * spectrum.scale
        # A tail of the model far below a single event would squeeze all else.
        shown = np.concatenate([counts, np.maximum(total, 0.05 * min(top, spectrum.scale.min()))])
        bottom = shown[shown > 0].min() / (3 if spectrum.curves else 10)
        ax.set_yscale("log")
        ax.set_ylim(bottom, top * (top / bottom) ** 0.06)
    else:
        lows = spectrum.counts - error_bars(spectrum.counts, spectrum.variances)[0]
        lows = np.minimum(lows, np.minimum(list(spectrum.expected.values()), 0).sum(axis=0))
        # The margin keeps the markers of empty bins whole.
        margin = 0.02 * top * (spectrum.counts[~spectrum.blinded] == 0).any()
        ax.set_ylim(1.1 * min((lows * spectrum.scale).min(), 0) - margin, 1.08 * top)
    unit = "" if spectrum.observable is None else spectrum.observable.unit
    if spectrum.indexed:
        label = "Events"
    elif spectrum.even:
        label = f"Events / {spectrum.reference_width:.3g} {unit}".strip()
    else:
        label = f"Events / {unit or 'bin width'}"
    ax.set_ylabel(label, **VERBATIM)


def set_bins_axis(ax: Axes, spectrum: Spectrum) -> None:
    """The range, ticks and label of the x axis."""
    ax.set_xlim(spectrum.edges[0], spectrum.edges[-1])
    if spectrum.indexed:
        ax.xaxis.set_minor_locator(NullLocator())
    if spectrum.categories:
        look: dict[str, Any] = {"fontsize": mpl.rcParams["xtick.labelsize"], **VERBATIM}
        if len(spectrum.categories) * (2 + max(map(len, spectrum.categories))) > 40:
            look |= {"rotation": 90, "fontsize": 0.85 * style.font_size()}
        ax.set_xticks(range(len(spectrum.categories)), spectrum.categories, **look)
    elif spectrum.indexed:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel("Bin")
    elif spectrum.observable is not None:
        ax.set_xlabel(spectrum.observable.label, **VERBATIM)
