"""Pulls, impacts and correlations of a fit's parameters."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hepfit.core.checks import whole_number
from hepfit.core.errors import DataError, FitError, ModelError, unknown
from hepfit.core.table import with_error
from hepfit.core.typing import Array
from hepfit.model.fit import FitResult
from hepfit.plot import style
from hepfit.plot.canvas import Plot, mark_invalid, new_figure, single_axes
from hepfit.studies.components import require_converged
from hepfit.studies.pulls import pulls as pulls_of
from hepfit.studies.ranking import Ranking

_ROWS_IN_A_COLUMN = 50
_NAME_SIZE = 0.8
_PULL_LABEL = r"$(\hat\theta - \theta_0)\,/\,\Delta\theta$"


def pulls(fit: FitResult, *, top: int | None = None, ax: Axes | None = None) -> Plot:
    """The pull of each constrained parameter, with its post-fit error, over bands of one and two pre-fit errors.

    A new figure has columns of at most 50. Of more than `top` parameters (by default 300, or 50 on `ax`), those
    that the fit moves or narrows most are shown.
    """
    require_converged(fit, "plot.pulls")
    found = pulls_of(fit)
    if not found.names:
        raise ModelError("no free parameter has a constraint of its own, so there are no pulls to draw")
    most = (6 if ax is None else 1) * _ROWS_IN_A_COLUMN if top is None else whole_number(top, "top", 1)
    change = np.hypot(found.pulls, np.nan_to_num(1 - found.constraints, nan=1))
    chosen = np.sort(np.argsort(-change, kind="stable")[:most])
    columns = np.array_split(chosen, math.ceil(len(chosen) / _ROWS_IN_A_COLUMN) if ax is None else 1)
    names = [[found.names[index] for index in column] for column in columns]
    if ax is None:
        figure = new_figure(sum(2.6 + _width(own) for own in names), 1.2 + 0.19 * len(columns[0]))
        axes = tuple(figure.subplots(1, len(columns), squeeze=False)[0])
    else:
        axes = (single_axes(ax),)
    reach = _pull_reach(found.pulls[chosen], found.constraints[chosen], 2.5)
    for panel, column, own in zip(axes, columns, names, strict=True):
        for sigmas, colour in ((2, style.TWO_SIGMA_BAND), (1, style.ONE_SIGMA_BAND)):
            panel.axvspan(-sigmas, sigmas, color=colour, alpha=0.6, linewidth=0, zorder=0)
        _draw_pulls(panel, found.pulls[column], found.constraints[column], reach)
        _name_rows(panel, own, len(columns[0]))
    _note_selection(axes[0], len(chosen), len(found.names))
    mark_invalid(axes[0], fit)
    return Plot(axes)


def ranking(result: Ranking, *, top: int = 20, ax: Axes | None = None) -> Plot:
    """The `top` impacts as bars on the upper axis, open before the fit and filled after it, under the pulls.

    The plot's `axes` are those of the pulls, then those of the impacts. A parameter without a constraint has
    its fitted value written in place of a pull.
    """
    if not isinstance(result, Ranking):
        raise DataError(f"plot.ranking draws the result of hf.ranking(model, data), not a {type(result).__name__}")
    if not result.names:
        raise ModelError("the ranking has no nuisance parameters to draw")
    shown = result.top(top)
    rows = np.arange(len(shown.names))
    if ax is None:
        ax = new_figure(6.3 + _width(shown.names), 1.6 + 0.27 * max(len(rows), 3)).add_subplot()
    ax = single_axes(ax)
    bars = ax.twiny()
    ax.set_zorder(bars.get_zorder() + 1)
    ax.patch.set_visible(False)

    up, down = style.COLOURS[:2]
    series: list[tuple[str, Array, dict[str, Any]]] = [
        ("Pre-fit impact, up", shown.prefit_up, {"fill": False, "edgecolor": up, "zorder": 3}),
        ("Pre-fit impact, down", shown.prefit_down, {"fill": False, "edgecolor": down, "zorder": 3}),
        ("Post-fit impact, up", shown.postfit_up, {"color": up, "alpha": 0.75, "linewidth": 0}),
        ("Post-fit impact, down", shown.postfit_down, {"color": down, "alpha": 0.75, "linewidth": 0}),
    ]
    entries: list[tuple[Any, str]] = []
    for index, (label, impacts, look) in enumerate(series):
        # Two impacts on the same side share the row, or one would hide the other.
        split = impacts * series[index ^ 1][1] > 0
        centres, heights = rows + split * (0.19 if index % 2 else -0.19), np.where(split, 0.38, 0.76)
        entries.append((bars.barh(centres, np.nan_to_num(impacts), heights, label=label, **look), label))
    extent = 1.1 * (np.nan_to_num(np.abs([impacts for _, impacts, _ in series])).max() or 1)
    bars.set_xlim(-extent, extent)
    bars.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], symmetric=True))
    bars.set_xlabel(f"Impact on {shown.poi} = {_measured(shown.best_fit, shown.error)}", **style.VERBATIM)

    reach = _pull_reach(shown.pulls, shown.constraints, 2.0)
    entries.append((_draw_pulls(ax, shown.pulls, shown.constraints, reach), "Pull"))
    for level in (-1, 1):
        ax.axvline(level, color=style.GUIDE, linewidth=0.8, linestyle="--")
    for row in rows[np.isnan(shown.pulls)]:
        text = _measured(shown.values[row], shown.errors[row])
        ax.text(0, row, text, ha="center", va="center", fontsize=_NAME_SIZE * style.font_size(), zorder=5)
    _name_rows(ax, shown.names, len(rows))
    bars.tick_params(axis="y", which="both", left=False, right=False)
    style.legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), fontsize=_NAME_SIZE * style.font_size())
    return Plot((ax, bars))


def correlation(
    fit: FitResult, *, parameters: Sequence[str] | None = None, top: int = 20, ax: Axes | None = None
) -> Plot:
    """The correlation matrix in per cent, with the numbers in the cells if they fit.

    It shows `parameters` if they are given. Otherwise it shows the `top` that are most strongly correlated with
    any other, after the parameter of interest. Those without an error are left out.
    """
    require_converged(fit, "plot.correlation")
    known = {name: index for index, name in enumerate(fit.free) if fit.errors[name] > 0}
    if not known:
        raise FitError("no parameter of this fit has an error, so there are no correlations to draw")
    if parameters is None:
        strengths = np.nan_to_num(abs(fit.correlation - np.eye(len(fit.free)))).max(axis=1)
        names = sorted(known, key=lambda name: (name != fit.model.poi, -strengths[known[name]]))
        names = sorted(names[: whole_number(top, "top", 1)], key=lambda name: (name != fit.model.poi, known[name]))
    else:
        names = [parameters] if isinstance(parameters, str) else list(parameters)
        for name in names or [""]:
            if name not in known:
                raise ModelError(f"among those with an error there is {unknown('parameter', name, known)}")
    own, count = [known[name] for name in names], len(names)
    matrix, side = 100 * fit.correlation[np.ix_(own, own)], float(np.clip(0.33 * count, 2.5, 12))
    ax = new_figure(side + _width(names) + 1.4, side + _width(names) + 0.6).add_subplot() if ax is None else ax
    ax = single_axes(ax)
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-100, vmax=100, interpolation="nearest", aspect="auto")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.035, 1)), label="Correlation [%]")
    largest = _NAME_SIZE * style.font_size()
    step = math.ceil(count / 100)
    look = {"fontsize": largest, **style.VERBATIM}
    ax.set_xticks(range(0, count, step), names[::step], rotation=90, **look)
    ax.set_yticks(range(0, count, step), names[::step], **look)
    ax.minorticks_off()
    ax.tick_params(length=0)
    if parameters is None:
        _note_selection(ax, count, len(known))
    mark_invalid(ax, fit)

    figure = ax.figure.figure
    figure.draw_without_rendering()
    cell = 72 * ax.get_window_extent().width / figure.dpi / count
    ax.tick_params(labelsize=min(largest, 0.9 * cell * step))
    if (size := min(largest, cell / 2.4)) >= 5.5:
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if abs(value) > 60 else "black"
            ax.text(column, row, f"{value:z.0f}", ha="center", va="center", size=size, color=colour, in_layout=False)
    return Plot((ax,))


def _width(names: Sequence[str]) -> float:
    """About the inches that the longest name takes."""
    return 0.068 * max(map(len, names))


def _measured(value: float, error: float) -> str:
    return " ± ".join(with_error(value, error)).removesuffix(" ± -")


def _pull_reach(pulls: Array, constraints: Array, least: float) -> float:
    return float(max(least, 1.05 * np.nan_to_num(abs(pulls) + np.nan_to_num(constraints)).max()))


def _draw_pulls(ax: Axes, pulls: Array, constraints: Array, reach: float) -> Any:
    """Points with bars. A parameter at a bound has no error, and an open marker."""
    rows, errorless = np.arange(len(pulls)), np.isnan(constraints)
    look: dict[str, Any] = {"color": style.ink(), "markersize": 0.4 * style.font_size(), "zorder": 4}
    points = ax.errorbar(
        np.where(errorless, np.nan, pulls), rows, xerr=constraints, fmt="o", elinewidth=1, label="Pull", **look
    )
    ax.plot(pulls[errorless], rows[errorless], "o", markerfacecolor="white", **look)
    ax.axvline(0, color=style.GUIDE, linewidth=0.7, zorder=1)
    ax.set_xlim(-reach, reach)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, symmetric=True))
    ax.set_xlabel(_PULL_LABEL)
    return points


def _name_rows(ax: Axes, names: Sequence[str], rows: int) -> None:
    ax.set_yticks(range(len(names)), names, fontsize=_NAME_SIZE * style.font_size(), **style.VERBATIM)
    ax.tick_params(axis="y", which="both", length=0)
    ax.set_ylim(rows - 0.4, -0.6)


def _note_selection(ax: Axes, shown: int, count: int) -> None:
    if shown < count:
        ax.set_title(f"{shown} of {count} parameters", loc="left", fontsize=style.font_size())
