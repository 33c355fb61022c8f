"""Local p-values of a search, and the upcrossings that its global p-value rests on."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from scipy.special import ndtr

from hepfit.calculators.excursions import euler_characteristic
from hepfit.calculators.lee_results import GlobalSignificance, LocalScan, place
from hepfit.core.checks import whole_number
from hepfit.core.errors import DataError, quoted
from hepfit.core.typing import Array
from hepfit.plot import style
from hepfit.plot.canvas import Plot, new_figure, single_axes
from hepfit.plot.scans import ascending, isolated, mark_level

# The p-value of a higher Z, with room for a legend below it, is not a floating-point number.
_HIGHEST_Z = 30
_MOST_SIGMA_LINES = 8


def local_p(scan: LocalScan, *, expected: bool = True, ax: Axes | None = None) -> Plot:
    """The observed and expected local p-value with lines at whole sigmas; for two coordinates, a map of Z.

    The largest excess is marked. Points whose fit failed are left empty.
    """
    if not isinstance(scan, LocalScan):
        raise DataError(f"plot.local_p draws the result of LEECalculator.local_scan(), not a {type(scan).__name__}")
    coordinates, ax = _coordinates(scan.values), single_axes(ax)
    if len(coordinates) == 1:
        _p_curves(ax, scan, coordinates, expected)
    else:
        top = min(max(scan.maximum.z, 3), _HIGHEST_Z)
        drawn = _map(ax, coordinates, np.minimum(scan.z, top), cmap="viridis", vmin=0, vmax=top)
        extend = "max" if scan.maximum.z > top else "neither"
        ax.figure.colorbar(drawn, ax=ax, extend=extend, label=r"Local significance [$\sigma$]")
        star, label = _mark_maximum(ax, scan, *(scan.at[name] for name in coordinates))
        style.legend(ax, [(star, label)], loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
    return Plot((ax,))


def upcrossings(result: GlobalSignificance, *, toys: int = 3, ax: Axes | None = None) -> Plot:
    """The observed scan of q0 and up to `toys` background-only ones, marked where they rise through the level.

    For two coordinates each scan has a panel with its set above the level; `ax` takes the observed one alone.
    """
    if not isinstance(result, GlobalSignificance):
        raise DataError(
            f"plot.upcrossings draws the result of LEECalculator.significance(), not a {type(result).__name__}"
        )
    coordinates = _coordinates(result.values)
    scans = {"Observed": result.observed}
    scans |= {f"Toy {n}": q0 for n, q0 in enumerate(result.scans[: whole_number(toys, "toys", 0)], start=1)}
    if len(coordinates) == 1:
        axes = [single_axes(ax)]
        _q0_curves(axes[0], coordinates, scans, result.level)
    else:
        axes = _panels(len(scans)) if ax is None else [single_axes(ax)]
        for panel, (label, q0) in zip(axes, scans.items(), strict=False):
            _excursion_set(panel, coordinates, label, q0, result.level)
    return Plot(tuple(axes))


def _coordinates(values: Mapping[str, Array]) -> dict[str, Array]:
    """The coordinates that vary, which become the axes."""
    varying = {name: column for name, column in values.items() if np.ptp(column) > 0}
    if len(varying) > 2:
        raise DataError(f"a search can be drawn over one or two coordinates, not over {quoted(varying)}")
    return varying or dict([next(iter(values.items()))])


def _p_curves(ax: Axes, scan: LocalScan, coordinates: Mapping[str, Array], expected: bool) -> None:
    ((name, values),) = coordinates.items()
    rows = {"Observed": scan.z}
    if expected and not np.isnan(scan.expected).all():
        rows["Expected for a signal there"] = scan.expected
    x, *curves = ascending(values.ravel(), *(z.ravel() for z in rows.values()))
    entries = [
        (_curve(ax, x, ndtr(-z), color=style.ink(), linestyle=dashes, label=label), label)
        for label, z, dashes in zip(rows, curves, ("-", "--"), strict=False)
    ]
    entries.append(_mark_maximum(ax, scan, scan.at[name], scan.maximum.p))
    highest = math.ceil(min(max(np.nanmax(curves), scan.maximum.z, 3), _HIGHEST_Z))
    # Whole sigmas crowd together at the top of a long axis.
    step = math.ceil(highest / _MOST_SIGMA_LINES) if highest < 2 * _MOST_SIGMA_LINES else 5
    for sigmas in range(step, highest + 1, step):
        ax.axhline(ndtr(-sigmas), color=style.GUIDE, linewidth=0.8, linestyle=":", zorder=1)
        mark_level(ax, ndtr(-sigmas), rf"${sigmas}\sigma$")
    ax.margins(x=0)
    ax.set_yscale("log")
    ax.set_xlabel(name, **style.VERBATIM)
    ax.set_ylabel(r"Local $p_0$")
    ax.set_ylim(ndtr(-highest), 1)

    # The curves hang from the top, so the legend gets a strip of its own below them.
    drawn = style.legend(ax, entries, loc="lower left")
    drawn.set_in_layout(False)
    ax.figure.figure.draw_without_rendering()
    strip = drawn.get_window_extent().transformed(ax.transAxes.inverted()).y1 + 0.02
    ax.set_ylim(bottom=ndtr(-highest) ** (1 / (1 - min(strip, 1 / 3))))


def _q0_curves(ax: Axes, coordinates: Mapping[str, Array], scans: Mapping[str, Array], level: float) -> None:
    ((name, values),) = coordinates.items()
    x, *curves = ascending(values.ravel(), *(q0.ravel() for q0 in scans.values()))
    entries: list[tuple[Any, str]] = []
    for index, (label, q0) in enumerate(zip(scans, curves, strict=True)):
        look = style.line(index - 1) | {"linewidth": 1} if index else {"color": style.ink(), "zorder": 3}
        curve = _curve(ax, x, q0, label=label, **look)
        before = np.flatnonzero((q0[:-1] <= level) & (q0[1:] > level))
        where = x[before] + np.diff(x)[before] * (level - q0[before]) / (q0[before + 1] - q0[before])
        marks = {"color": curve.get_color(), "markeredgecolor": "white", "markersize": 8, "zorder": 4}
        (marker,) = ax.plot(where, np.full(len(where), level), "^", label=f"{label}, upcrossings", **marks)
        entries.append(((curve, marker), f"{label}: {len(where)} upcrossing{'s' * (len(where) != 1)}"))
    label = f"Level {level:g}"
    entries.append((ax.axhline(level, color=style.GUIDE, linewidth=0.8, label=label, zorder=1), label))
    heights = np.fmax(np.fmax.reduce(curves), level)
    ax.margins(x=0)
    ax.set_ylim(0, 1.05 * heights[np.isfinite(heights)].max(initial=2 * level))
    ax.set_xlabel(name, **style.VERBATIM)
    ax.set_ylabel("$q_0$")
    style.clear_legend(ax, entries, x, heights)


def _excursion_set(ax: Axes, coordinates: Mapping[str, Array], label: str, q0: Array, level: float) -> None:
    above = q0 > level
    colours = ListedColormap(["#dcdcdc", style.COLOURS[0]])
    _map(ax, coordinates, np.where(np.isnan(q0), np.nan, above), cmap=colours, vmin=0, vmax=1)
    count = f"Euler characteristic {euler_characteristic(above)}" if q0.ndim == 2 else f"{above.sum()} of {q0.size}"
    ax.set_title(f"{label}, $q_0$ > {level:g}: {count}", fontsize=style.font_size())


def _panels(count: int) -> list[Axes]:
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    figure = new_figure(4.2 * columns, 3.2 * rows)
    return [figure.add_subplot(rows, columns, 1 + index) for index in range(count)]


def _curve(ax: Axes, x: Array, y: Array, **look: Any) -> Any:
    """A line with gaps at NaN. A point without a neighbour is a dot, or it would not be seen."""
    alone = isolated(y)
    return ax.plot(x, y, marker="." if any(alone) else "", markevery=alone, **look)[0]


def _map(ax: Axes, coordinates: Mapping[str, Array], heights: Array, **colours: Any) -> ScalarMappable:
    """Cells around the points of a grid, or discs at those of a family."""
    (across, x), (up, y) = coordinates.items()
    ax.set_xlabel(across, **style.VERBATIM)
    ax.set_ylabel(up, **style.VERBATIM)
    if heights.ndim == 1:
        return ax.scatter(x, y, s=float(np.clip(8000 / len(x), 10, 120)), c=heights, linewidths=0, **colours)
    (xs, columns), (ys, rows) = np.unique(x[:, 0], return_index=True), np.unique(y[0], return_index=True)
    ax.set(xlim=(xs[0], xs[-1]), ylim=(ys[0], ys[-1]))
    return ax.pcolormesh(xs, ys, heights[np.ix_(columns, rows)].T, shading="nearest", rasterized=True, **colours)


def _mark_maximum(ax: Axes, scan: LocalScan, x: float, y: float) -> tuple[Any, str]:
    look: dict[str, Any] = {"color": style.THRESHOLD, "mec": "white", "mew": 0.5, "markersize": 11}
    (star,) = ax.plot(x, y, "*", label="Largest excess", zorder=4, **look)
    # It must show in full at the end of the range, but not at all beyond the deepest p-value drawn.
    star.set_clip_on(scan.maximum.z > _HIGHEST_Z)
    return star, f"{scan.maximum.z:.2f}\u03c3 local at {place(scan.at)}"
