"""Limits against a mass, and exclusion contours."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from hepfit.core.errors import DataError
from hepfit.plot import style
from hepfit.plot.canvas import Plot, new_figure, single_axes
from hepfit.plot.scans import draw_band, isolated
from hepfit.studies.exclusion import ExclusionContour
from hepfit.studies.limit_scan import LimitScan


def limits(scan: LimitScan, *, theory: Any = None, log: bool = True, ax: Axes | None = None) -> Plot:
    """The observed limit over the expected one and its bands. A failed point leaves a gap, marked on the axis.

    `theory` is a number, an array or a function, as for `LimitScan.excluded`.
    """
    if not isinstance(scan, LimitScan):
        raise DataError(f"plot.limits draws the result of limit_scan(), not a {type(scan).__name__}")
    name, x = scan.axis()
    curves = np.vstack([scan.observed.ravel(), scan.expected.reshape(5, -1)])
    curves = curves if theory is None else np.vstack([curves, scan.prediction(theory)])
    x, curves = np.sort(x), curves[:, np.argsort(x)]
    failed, curves = np.isnan(curves[0]), np.where(np.isfinite(curves), curves, np.nan)

    ax = single_axes(ax)
    entries = [*draw_band(ax, x, curves[0], list(curves[1:6]))]
    # A point without neighbours has no line to show it.
    entries[0][0].set(marker="o", markersize=3, markevery=None if len(x) <= 40 else isolated(curves[0]))
    if theory is not None:
        entries.append((ax.plot(x, curves[6], color=style.THRESHOLD, label="Theory")[0], "Theory"))
    if failed.any():
        on_axis = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        (marks,) = ax.plot(x[failed], np.zeros(failed.sum()), "x", color=style.THRESHOLD, label="Failed", **on_axis)  # type: ignore[arg-type]
        entries.append((marks, "Failed"))
    ax.margins(x=0)
    if log:
        ax.set_yscale("log")
    else:
        ax.set_ylim(bottom=0)
    ax.set_xlabel(name, **style.VERBATIM)
    ax.set_ylabel(f"{100 * scan.cl:.4g}% CL upper limit on {scan.poi}", **style.VERBATIM)
    style.clear_legend(ax, entries, x, np.nan_to_num(np.fmax.reduce(curves), nan=ax.get_ylim()[0]))
    return Plot((ax,))


def exclusion(contour: ExclusionContour, *, sigmas: int = 2, points: bool = True, ax: Axes | None = None) -> Plot:
    """The observed and expected contours, with bands up to 1 or 2 `sigmas`, and the `points` of the grid."""
    if not isinstance(contour, ExclusionContour):
        raise DataError(f"plot.exclusion draws the result of exclusion_contour(), not a {type(contour).__name__}")
    bands = {n: contour.band(n) for n in dict.fromkeys((sigmas, 1))}
    ax = new_figure(7.0, 4.2).add_subplot() if ax is None else single_axes(ax)
    handles: list[Any] = []
    for n, polygons in bands.items():
        # One path for all tiles, so that no seams show between them.
        path = Path.make_compound_path(*(Path(np.vstack([each, each[:1]]), closed=True) for each in polygons))
        colour = style.ONE_SIGMA_BAND if n == 1 else style.TWO_SIGMA_BAND
        handles.insert(0, ax.add_patch(PathPatch(path, color=colour, linewidth=0, label=f"Expected ± {n}\u03c3")))
    for lines, label, dashes in ((contour.expected[2], "Expected", "--"), (contour.observed, "Observed", "-")):
        joined = np.vstack([np.empty((0, 2)), *(np.vstack([line, [np.nan, np.nan]]) for line in lines)])
        handles[:0] = ax.plot(*joined.T, color=style.ink(), linestyle=dashes, label=label)
    (x_name, x), (y_name, y) = contour.values.items()
    failed = np.isnan(contour.cls)
    marks: dict[str, tuple[Any, dict[str, Any]]] = {
        "Excluded": (contour.excluded & points, {"marker": "o", "color": style.GUIDE, "ms": 3}),
        "Not excluded": (
            ~contour.excluded & ~failed & points,
            {"marker": "o", "color": style.GUIDE, "ms": 3, "mfc": "none"},
        ),
        "Failed": (failed, {"marker": "x", "color": style.THRESHOLD}),
    }
    for label, (chosen, look) in marks.items():
        if chosen.any():
            handles += ax.plot(x[chosen], y[chosen], linestyle="none", label=label, zorder=1.5, **look)
    ax.update_datalim(np.column_stack([x, y]))
    ax.set(**{f"{axis}scale": "log" for axis, name in (("x", x_name), ("y", y_name)) if name in contour.log})
    ax.autoscale_view()
    ax.set_xlabel(x_name, **style.VERBATIM)
    ax.set_ylabel(y_name, **style.VERBATIM)
    title = f"{100 * contour.cl:.4g}% CL"
    ax.legend(handles=handles, title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return Plot((ax,))
