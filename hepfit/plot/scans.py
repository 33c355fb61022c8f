"""Profile-likelihood and CLs scans."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepfit.calculators.results import CLsScan, ProfileScan
from hepfit.core.checks import confidence_level
from hepfit.core.errors import DataError, quoted
from hepfit.core.typing import Array
from hepfit.plot import style
from hepfit.plot.canvas import Plot, single_axes


def profile(scans: ProfileScan | Sequence[ProfileScan] | Mapping[str, ProfileScan], *, ax: Axes | None = None) -> Plot:
    """A profile-likelihood scan, with lines at 1 and 4, where it crosses one and two sigma.

    Several scans of one parameter are overlaid; the keys of a dictionary label them.
    """
    if isinstance(scans, Sequence):
        scans = {f"Scan {number}": scan for number, scan in enumerate(scans, start=1)}
    named = scans if isinstance(scans, Mapping) else {"": scans}
    if not named or not all(isinstance(scan, ProfileScan) for scan in named.values()):
        raise DataError("plot.profile draws the result of ProfileCalculator.scan(), or several of them")
    pois = list(dict.fromkeys(scan.poi for scan in named.values()))
    if len(pois) > 1:
        raise DataError(f"scans of different parameters cannot share an axis: {quoted(pois)}")

    ax = single_axes(ax)
    curves = [ascending(scan.values, scan.q) for scan in named.values()]
    entries = [
        (ax.plot(*curve, label=str(label), **style.line(index))[0], str(label))
        for index, (label, curve) in enumerate(zip(named, curves, strict=True))
    ]
    for sigmas in (1, 2):
        ax.axhline(sigmas**2, color=style.GUIDE, linewidth=0.8, linestyle=":", zorder=1)
        mark_level(ax, sigmas**2, rf"${sigmas}\sigma$")
    x, q = ascending(*np.concatenate(curves, axis=1))
    ax.margins(x=0)
    ax.set_ylim(0, max(q[np.isfinite(q)].max(initial=0), 4.5))
    ax.set_xlabel(pois[0], **style.VERBATIM)
    ax.set_ylabel(r"$-2\,\Delta\ln L$")
    if "" not in named:
        x = np.linspace(x[0], x[-1], 500)
        heights = np.max([np.interp(x, xs, qs, left=0, right=0) for xs, qs in curves], axis=0)
        style.clear_legend(ax, entries, x, np.fmax(heights, 4))
    return Plot((ax,))


def cls(scan: CLsScan, *, cl: float = 0.95, log: bool = False, ax: Axes | None = None) -> Plot:
    """Observed and expected CLs with its bands. Values below the line 1 - `cl` are excluded."""
    if not isinstance(scan, CLsScan):
        raise DataError(f"plot.cls draws the result of CLsCalculator.scan(), not a {type(scan).__name__}")
    alpha, ax = 1 - confidence_level(cl), single_axes(ax)
    x, observed, *expected = ascending(scan.values, scan.cls, *scan.expected)
    entries = [*draw_band(ax, x, observed, expected)]
    level = f"{100 * cl:.4g}% CL"
    entries.append((ax.axhline(alpha, color=style.THRESHOLD, linewidth=1, label=level), level))
    ax.margins(x=0)
    if log:
        ax.set_yscale("log")
    ax.set_ylim((alpha / 100, 1.3) if log else (0, 1.04))
    ax.set_xlabel(scan.poi, **style.VERBATIM)
    ax.set_ylabel(r"$\mathrm{CL}_s$")
    style.clear_legend(ax, entries, x, np.fmax(np.fmax(observed, expected[-1]), alpha))
    return Plot((ax,))


def draw_band(ax: Axes, x: Array, observed: Array, expected: Sequence[Array]) -> style.Entries:
    """An observed curve over its median and bands; `expected` has five rows, from -2 to +2 sigma."""
    bands: list[Any] = [
        ax.fill_between(x, expected[2 - n], expected[2 + n], color=colour, linewidth=0, label=f"Expected ± {n}\u03c3")
        for n, colour in ((2, style.TWO_SIGMA_BAND), (1, style.ONE_SIGMA_BAND))
    ]
    (median,) = ax.plot(x, expected[2], color=style.ink(), linestyle="--", label="Expected")
    (seen,) = ax.plot(x, observed, color=style.ink(), linestyle="-", label="Observed")
    return [(artist, str(artist.get_label())) for artist in (seen, median, *reversed(bands))]


def isolated(y: Array) -> list[bool]:
    """Which points have no neighbour to draw a line to."""
    known = np.pad(~np.isnan(y), 1)
    return list(known[1:-1] & ~known[:-2] & ~known[2:])


def ascending(x: Array, *rows: Array) -> Array:
    """`x` and `rows`, sorted by `x`."""
    return np.array([x, *rows])[:, np.argsort(x)]


def mark_level(ax: Axes, level: float, text: str) -> None:
    """Name a horizontal line just outside the axes, where no curve can cross the text."""
    ax.annotate(text, (1, level), (4, 0), ax.get_yaxis_transform(), "offset points", color=style.GUIDE, va="center")
