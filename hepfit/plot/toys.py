"""Distributions of statistics and of pulls over toys."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtr

from hepfit.calculators.sampled import SampledDistribution
from hepfit.calculators.toy_results import ToyCLsTest, ToySignificance
from hepfit.core.errors import DataError, unknown
from hepfit.core.table import with_error
from hepfit.core.typing import Array
from hepfit.plot import style
from hepfit.plot.canvas import Plot, new_figure, single_axes
from hepfit.studies.asymptotics import AsymptoticsCheck
from hepfit.studies.pull_study import ParameterPulls, PullStudy

_SYMBOLS = {
    "q0": "$q_0$",
    "q_mu": r"$q_\mu$",
    "qtilde_mu": r"$\tilde{q}_\mu$",
    "t_mu": r"$t_\mu$",
    "ttilde_mu": r"$\tilde{t}_\mu$",
}
_RATIO = r"$-2\,\ln(L_{s+b}\,/\,L_b)$"
_BINS = 40
_MOST_PANELS = 12
_UNSEEN = 1e-4


def distributions(result: ToyCLsTest | ToySignificance | SampledDistribution, *, ax: Axes | None = None) -> Plot:
    """The statistic's distribution under each hypothesis of a test by toys, with the observed value."""
    if isinstance(result, ToyCLsTest):
        parts, name, observed = [result.signal, result.background], result.poi, result.q
    elif isinstance(result, ToySignificance):
        parts, name, observed = [result.distribution], result.poi, result.distribution.anchor
    elif isinstance(result, SampledDistribution):
        parts, name, observed = [result], "True value", math.nan
    else:
        raise DataError(
            f"plot.distributions draws a test or significance by toys, or a SampledDistribution, "
            f"not a {type(result).__name__}"
        )
    ax = single_axes(ax)
    ends = [part.quantile(level) for part in parts for level in (_UNSEEN, 1 - _UNSEEN)]
    edges = _edges([*ends, observed, *(part.anchor for part in parts)])
    entries, heights = _draw_histograms(ax, parts, name, edges)
    if math.isfinite(observed):
        entries.append((ax.axvline(observed, color=style.ink(), ymax=0.7, label="Observed"), "Observed"))
    _finish(ax, entries, edges, heights)
    return Plot((ax,))


def asymptotics(result: AsymptoticsCheck, *, ax: Axes | None = None) -> Plot:
    """The sampled distributions under both hypotheses, and the formulae integrated over the same bins."""
    if not isinstance(result, AsymptoticsCheck):
        raise DataError(f"plot.asymptotics draws the result of check_asymptotics(), not a {type(result).__name__}")
    ax, edges = single_axes(ax), _edges([0, *(row.q for row in result.rows)])
    entries, heights = _draw_histograms(ax, result.distributions, result.poi, edges)
    for formula in result.formulae:
        # The first bin holds the atom at zero.
        expected = -np.diff([1, *formula.sf(edges[1:])])
        (curve,) = ax.plot((edges[1:] + edges[:-1]) / 2, expected, color=style.ink(), linestyle="--", linewidth=1)
    _finish(ax, [*entries, (curve, "Asymptotic")], edges, heights)
    return Plot((ax,))


def pull_study(result: PullStudy, names: str | Sequence[str] | None = None, *, ax: Axes | None = None) -> Plot:
    """The pulls of each of `names` against a unit Gaussian.

    With more than twelve parameters, or several on one `ax`, it shows the mean and width of each instead.
    """
    if not isinstance(result, PullStudy):
        raise DataError(f"plot.pull_study draws the result of pull_study(), not a {type(result).__name__}")
    names = [names] if isinstance(names, str) else list(names or result.parameters)
    for name in names:
        if name not in result.parameters:
            raise DataError(unknown("parameter", name, result.parameters))
    chosen = [result.parameters[name] for name in names]
    if len(chosen) > (_MOST_PANELS if ax is None else 1):
        ax = new_figure(5.6, 1.2 + 0.22 * len(chosen)).add_subplot() if ax is None else single_axes(ax)
        _draw_summary(ax, chosen)
        return Plot((ax,))
    if len(chosen) == 1:
        axes = [single_axes(ax)]
    else:
        columns = 2 if len(chosen) in (2, 4) else 3
        rows = math.ceil(len(chosen) / columns)
        figure = new_figure(3.6 * columns, 3.0 * rows)
        axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(chosen))]
    for panel, parameter in zip(axes, chosen, strict=True):
        _draw_pulls(panel, parameter)
    return Plot(tuple(axes))


def _edges(shown: Sequence[float]) -> Array:
    finite = [0.0, 1.0, *filter(math.isfinite, shown)]
    return np.linspace(1.1 * min(finite), 1.1 * max(finite), _BINS + 1)


def _draw_histograms(
    ax: Axes, parts: Sequence[SampledDistribution], name: str, edges: Array
) -> tuple[list[tuple[Any, str]], Array]:
    heights = np.array([np.histogram(part.values, edges, weights=part.probabilities)[0] for part in parts])
    entries = []
    for part, height in zip(parts, heights, strict=True):
        label, colour = f"{name} = {part.true_value:g}", style.COLOURS[part.true_value != 0]
        ax.stairs(height, edges, fill=True, color=colour, alpha=0.25)
        entries.append((ax.stairs(height, edges, color=colour, linewidth=1.5, label=label), label))
    ax.set_xlabel(_SYMBOLS.get(parts[0].statistic, _RATIO))
    return entries, heights


def _finish(ax: Axes, entries: style.Entries, edges: Array, heights: Array) -> None:
    ax.set(yscale="log", xlim=(edges[0], edges[-1]), ylabel="Probability per bin")
    ax.set_ylim(max(heights[heights > 0].min(initial=1) / 3, 1e-15), 1.5)
    style.clear_legend(ax, entries, np.repeat(edges, 2)[1:-1], np.repeat(heights.max(axis=0), 2))


def _draw_pulls(ax: Axes, parameter: ParameterPulls) -> None:
    pulls, edges = parameter.pulls[~np.isnan(parameter.errors)], np.linspace(-5, 5, _BINS + 1)
    # The outermost bins hold what lies beyond them.
    counts, expected = np.histogram(np.clip(pulls, -5, 5), edges)[0], len(pulls) * np.diff(ndtr(edges))
    ax.stairs(counts, edges, fill=True, color=style.COLOURS[0], alpha=0.6)
    ax.plot((edges[1:] + edges[:-1]) / 2, expected, color=style.ink(), linestyle="--", linewidth=1)
    lines = [
        "Mean {} ± {}".format(*with_error(parameter.mean, parameter.mean_error)),
        "Width {} ± {}".format(*with_error(parameter.width, parameter.width_error)),
    ]
    if missing := parameter.at_bound + parameter.undetermined:
        lines.append(f"{missing} toys without a pull")
    ax.text(0.03, 0.97, "\n".join(lines), transform=ax.transAxes, va="top")
    ax.set(xlim=(-5, 5), ylim=(0, 1.4 * max(counts.max(), expected.max(), 1)), ylabel="Toys")
    ax.set_xlabel(f"Pull of {parameter.name}", **style.VERBATIM)


def _draw_summary(ax: Axes, parameters: Sequence[ParameterPulls]) -> None:
    rows = np.arange(len(parameters))
    ax.axvspan(-1, 1, color=style.GUIDE, alpha=0.2, linewidth=0)
    ax.axvline(0, color=style.GUIDE, linewidth=0.8)
    means, widths = np.array([(parameter.mean, parameter.width) for parameter in parameters]).T
    ax.errorbar(means, rows, xerr=widths, fmt="o", color=style.ink(), markersize=4)
    ax.set_yticks(rows, [parameter.name for parameter in parameters], **style.VERBATIM)
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Pull: mean and width")
