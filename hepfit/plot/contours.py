"""Confidence regions of two parameters."""

import textwrap

import numpy as np
from matplotlib.axes import Axes

from hepfit.core.errors import DataError
from hepfit.plot import style
from hepfit.plot.canvas import Plot, single_axes
from hepfit.studies.contours import Contour


def contour(result: Contour, *, ax: Axes | None = None) -> Plot:
    """A line for each confidence level, and the best fit. Doubts about the lines are written above the axes."""
    if not isinstance(result, Contour):
        raise DataError(f"plot.contour draws the result of hepfit.contour(fit, a, b), not a {type(result).__name__}")
    ax = single_axes(ax)
    (best,) = ax.plot(*result.best_fit, "+", color=style.ink(), markersize=style.font_size(), label="Best fit")
    entries, drawn = [(best, "Best fit")], [np.array([result.best_fit])]
    for index, (cl, lines) in enumerate(result.curves.items()):
        # A gap after each line keeps separate ones apart.
        joined = np.vstack([np.empty((0, 2)), *(np.vstack([line, [np.nan, np.nan]]) for line in lines)])
        label = f"{100 * cl:.4g}% CL"
        entries.append((ax.plot(*joined.T, label=label, **style.line(index))[0], label))
        drawn += lines
    ax.set_xlabel(result.parameters[0], **style.VERBATIM)
    ax.set_ylabel(result.parameters[1], **style.VERBATIM)
    if result.doubts:
        text = "\n".join(textwrap.fill(doubt, 80) for doubt in result.doubts)
        ax.set_title(text, loc="left", fontsize=0.8 * style.font_size(), color=style.THRESHOLD, **style.VERBATIM)
    x, y = np.vstack(drawn).T
    slices, tops = np.linspace(x.min(), x.max(), 12), np.full(12, y.min())
    np.maximum.at(tops, abs(x[:, None] - slices).argmin(axis=1), y)
    style.clear_legend(ax, entries, slices, tops)
    return Plot((ax,))
