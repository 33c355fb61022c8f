"""The look that all plots share. Fonts, ticks and line widths are left to the active matplotlib style."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend

from hepfit.core.typing import Array

# M. Petroff's sequence for readers with any kind of colour vision (arXiv:2107.02270).
COLOURS = (
    "#3f90da",
    "#ffa90e",
    "#bd1f01",
    "#94a4a2",
    "#832db6",
    "#a96b59",
    "#e76300",
    "#b9ac70",
    "#717581",
    "#92dadd",
)
# These differ in lightness as well as in hue.
ONE_SIGMA_BAND, TWO_SIGMA_BAND = "#4c9a52", "#f9d65c"
GUIDE = "#8a8a8a"
THRESHOLD = COLOURS[2]

# Properties for any text that holds a user's name, so that it is never read as mathematics.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}

_HATCHES = (None, "////", "....", "\\\\\\\\", "xxxx")
_DASHES = ("-", "--", "-.", ":")
MOST_LEGEND_ROWS = 24
_TALLEST_INNER_LEGEND = 0.45

Entries = Sequence[tuple[Any, str]]
"""What a legend shows: artists, each with its label."""


def ink() -> Any:
    """The colour of data and observed results: black, unless the style is dark."""
    return mpl.rcParams["text.color"]


def font_size() -> float:
    """The size of axis labels in points, which the size of a new figure follows."""
    return max(FontProperties(size=mpl.rcParams["axes.labelsize"]).get_size_in_points(), 10.0)


def fill(index: int) -> dict[str, Any]:
    """Properties of the `index`th filled area. Hatching tells them apart once the colours run out."""
    turn, colour = divmod(index, len(COLOURS))
    hatch = _HATCHES[turn % len(_HATCHES)]
    return {"facecolor": COLOURS[colour], "hatch": hatch, "edgecolor": "white", "linewidth": 0}


def line(index: int) -> dict[str, Any]:
    """Properties of the `index`th curve. The first is solid, and no other is."""
    dashes = _DASHES[1 + (index - 1) % (len(_DASHES) - 1)] if index else _DASHES[0]
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": dashes}


def legend(parent: Any, entries: Entries, **options: Any) -> Legend:
    """A legend on axes or a figure, with its labels exactly as given."""
    columns = 1 + (len(entries) - 1) // MOST_LEGEND_ROWS
    # Labels are set afterwards, because matplotlib may drop those that begin with an underscore.
    drawn: Legend = parent.legend(
        [artist for artist, _ in entries], [" "] * len(entries), frameon=False, ncols=columns, **options
    )
    for text, (_, label) in zip(drawn.get_texts(), entries, strict=True):
        text.set(text=label, **VERBATIM)
    return drawn


def clear_legend(ax: Axes, entries: Entries, x: Array, heights: Array) -> Legend:
    """A legend that covers nothing below the outline `heights` at the ascending `x`.

    It goes where the top of the y axis has to be raised least. One that is too large goes beside the axes.
    """
    drawn = legend(ax, entries, loc="upper right")
    drawn.set_in_layout(False)
    ax.figure.figure.draw_without_rendering()
    to_fraction = ax.transAxes.inverted()
    box = drawn.get_window_extent().transformed(to_fraction)
    if box.height > _TALLEST_INNER_LEGEND or box.width > 0.9:
        return legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))

    visible = np.column_stack([x, np.clip(heights, *ax.get_ylim())])
    across, up = (ax.transData + to_fraction).transform(visible).T
    width = 1 - box.x0 + 0.02
    starts = {"upper right": 1 - width, "upper left": 0.0, "upper center": (1 - width) / 2}
    needs = {
        place: np.interp(np.linspace(start, start + width, 1000), across, up).max() / (box.y0 - 0.02)
        for place, start in starts.items()
    }
    place = min(needs, key=lambda name: max(needs[name], 1))
    if needs[place] > 1:
        ax.set_ylim(top=(ax.transAxes + ax.transData.inverted()).transform((0.5, needs[place]))[1])
    return legend(ax, entries, loc=place)
