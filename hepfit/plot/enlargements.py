"""The steps of an enlargement."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepfit.core.errors import DataError
from hepfit.plot import panels, style
from hepfit.plot.canvas import Plot, given_panel, new_figure
from hepfit.plot.spectra import spectra
from hepfit.studies.enlargement import Enlargement

_SMALLEST_P = 1e-300


def enlargement(result: Enlargement, *, channel: str | None = None, bins: Any = None, ax: Any = None) -> Plot:
    """The data with the prediction of each accepted order, beside the p-values of all steps.

    Parameters
    ----------
    channel
        The one to draw; by default the first that the correction acts in.
    bins
        A number of bins, or their edges, for unbinned data.
    ax
        A pair of axes for the two panels, or one for the data alone.
    """
    if not isinstance(result, Enlargement):
        raise DataError(f"plot.enlargement draws the result of hf.enlarge, not a {type(result).__name__}")
    plot = given_panel(new_figure(11.0, 4.2).subplots(1, 2, width_ratios=(3, 2)) if ax is None else ax)
    _draw_predictions(plot.ax, result, _changed_channel(result) if channel is None else channel, bins)
    for side in plot.lower_axes:
        _draw_p_values(side, result)
    return Plot(plot.axes + plot.lower_axes)


def _changed_channel(result: Enlargement) -> str:
    original, enlarged = result.steps[0].fit.model, result.steps[-1].fit.model
    added = enlarged.parameters.keys() - original.parameters.keys()
    return next(
        name
        for name, channel in enlarged.channels.items()
        if any(sample.pdf and added & sample.pdf.parameters.keys() for sample in channel.samples)
    )


def _draw_predictions(ax: Axes, result: Enlargement, channel: str, bins: Any) -> None:
    accepted = [step for step in result.steps if step.accepted]
    shown = [spectra(step.fit, channel=channel, bins=bins)[0] for step in accepted]
    # The original knows whether its bins are only numbered.
    axis = shown[0]
    entries = [*panels.draw_data(ax, axis), *panels.shade_blinded(ax, axis)]
    heights = np.array([spectrum.total * axis.scale for spectrum in shown])
    for index, (step, height) in enumerate(zip(accepted, heights, strict=True)):
        age = len(accepted) - 1 - index
        look: dict[str, Any] = style.line(age) | {"linewidth": 1.2 if age else 2.0, "zorder": 2 if age else 3}
        entries.append((ax.stairs(height, axis.edges, baseline=None, label=step.label, **look), step.label))
    panels.set_events_axis(ax, axis, log=False)
    panels.set_bins_axis(ax, axis)
    x, outline = panels.outline(axis)
    outline = np.maximum(outline, heights.max(axis=0)[np.searchsorted(axis.edges[1:-1], x)])
    ax.set_ylim(top=1.08 * outline.max())
    if len(result.model.channels) > 1:
        ax.set_title(channel, loc="left", fontsize=style.font_size(), **style.VERBATIM)
    style.clear_legend(ax, entries, x, outline)


def _draw_p_values(ax: Axes, result: Enlargement) -> None:
    steps = result.steps
    series = {
        "Goodness of fit": ([step.goodness.p if step.goodness else np.nan for step in steps], "o"),
        "Step": ([step.p for step in steps], "s"),
    }
    entries: list[tuple[Any, str]] = [
        (ax.plot(np.maximum(values, _SMALLEST_P), marker=marker, label=label, **style.line(index))[0], label)
        for index, (label, (values, marker)) in enumerate(series.items())
    ]
    entries.append((ax.axhline(result.threshold, color=style.THRESHOLD, linewidth=0.8), "Threshold of a step"))
    chosen = sum(step.accepted for step in steps) - 1
    entries.append((ax.axvspan(chosen - 0.3, chosen + 0.3, color=style.GUIDE, alpha=0.2, linewidth=0), "Chosen"))
    ax.set_xticks(range(len(steps)), ["original" if step.order is None else str(step.order) for step in steps])
    ax.set_xticks([], minor=True)
    ax.set(yscale="log", xlabel="Order", ylabel="p-value")
    bottom = ax.get_ylim()[0]
    ax.set_ylim(bottom, bottom**-0.04)
    style.legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
