"""Figures and axes to draw on, and what every plot returns."""

from __future__ import annotations

import io
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hepfit.core.errors import DataError
from hepfit.model.fit import FitResult
from hepfit.plot.style import MOST_LEGEND_ROWS, THRESHOLD, font_size


@dataclass(frozen=True, repr=False)
class Plot:
    """What was drawn.

    Attributes
    ----------
    axes
        The main axes of each panel.
    lower_axes
        The axes below them, such as those of the pulls; empty if there are none.
    """

    axes: tuple[Axes, ...]
    lower_axes: tuple[Axes, ...] = ()

    @property
    def ax(self) -> Axes:
        """The main axes of the first panel."""
        return self.axes[0]

    @property
    def figure(self) -> Figure:
        """The matplotlib figure."""
        return self.ax.figure.figure

    def savefig(self, path: Any, **options: Any) -> None:
        """Write the figure, with the options of matplotlib's `savefig`."""
        self.figure.savefig(path, **options)

    def __repr__(self) -> str:
        return f"<Plot of {len(self.axes)} panel{'s' * (len(self.axes) != 1)}>"

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        # A notebook would show a figure that is still open a second time.
        plt.close(self.figure)
        return image.getvalue()


def new_figure(width: float, height: float) -> Figure:
    """A pyplot figure, of this size in inches for a 10-point font; it grows with the font."""
    scale = font_size() / 10
    return plt.figure(figsize=(width * scale, height * scale), layout="constrained")


def single_axes(ax: Axes | None) -> Axes:
    """The user's axes, or those of a new figure."""
    if ax is not None and not isinstance(ax, Axes):
        raise DataError(f"`ax` must be one matplotlib Axes, not {type(ax).__name__}")
    return new_figure(5.6, 4.0).add_subplot() if ax is None else ax


def mark_invalid(ax: Axes, fit: FitResult) -> None:
    """Say above the axes if a fit is not valid."""
    if not fit.valid:
        ax.set_title("INVALID fit", loc="right", fontsize=font_size(), color=THRESHOLD)


def given_panel(ax: Any) -> Plot:
    """The user's axes as a panel: one alone, or a pair of main and lower axes."""
    given = tuple(ax) if hasattr(ax, "__iter__") else (ax,)
    if len(given) not in (1, 2) or not all(isinstance(each, Axes) for each in given):
        raise DataError("`ax` must be one matplotlib Axes, or a pair for the main and the lower panel")
    return Plot(given[:1], given[1:])


def new_panels(categories: Sequence[int], *, lower: bool, labels: Collection[str]) -> Plot:
    """A grid of panels. `categories` is the number of named bins in each; many of them take a whole row.

    Room is left at the side for a legend of `labels`, if that is unlikely to fit inside.
    """
    columns = next((n for n, most in enumerate((1, 4, 9), start=1) if len(categories) <= most), 4)
    cells, position = [], 0
    for count in categories:
        span = columns if count > 8 else 1
        position += -position % span
        cells.append((*divmod(position, columns), span))
        position += span
    rows = cells[-1][0] + 1
    width, height = (5.6, 4.6) if len(categories) == 1 else (4.2 * columns, 3.6 * rows)
    most, legend_rows = max(categories), len(labels) + 2
    legend_width = (0.8 + 0.08 * max(map(len, labels))) * math.ceil(legend_rows / MOST_LEGEND_ROWS)
    width = max(width, 1 + 0.25 * most) + legend_width * (len(categories) > 1 or legend_rows > 7)
    figure = new_figure(width, max(height + 1.5 * (most > 4), 0.23 * min(legend_rows, MOST_LEGEND_ROWS) + 1.6))
    ratios = (3.2, 1) if lower else (1,)
    grid, mains, lowers = (
        figure.add_gridspec(len(ratios) * rows, columns, height_ratios=ratios * rows),
        [],
        [],
    )
    for row, column, span in cells:
        mains.append(figure.add_subplot(grid[len(ratios) * row, column : column + span]))
        if lower:
            lowers.append(figure.add_subplot(grid[2 * row + 1, column : column + span], sharex=mains[-1]))
    figure.align_ylabels()
    return Plot(tuple(mains), tuple(lowers))
