"""A fit, drawn over its data."""

from collections.abc import Sequence
from typing import Any

from hepfit.core.errors import DataError
from hepfit.model.fit import FitResult
from hepfit.plot import panels, style
from hepfit.plot.canvas import Plot, given_panel, new_panels
from hepfit.plot.spectra import Spectrum, spectra

_WIDEST_LINEAR_RANGE = 100


def fit(
    result: FitResult,
    *,
    channel: str | Sequence[str] | None = None,
    observable: str | None = None,
    bins: Any = None,
    log: bool | None = None,
    pulls: bool = True,
    band: bool = False,
    ax: Any = None,
) -> Plot:
    """The data with the fitted model and its components, above the pull of each bin.

    Parameters
    ----------
    channel
        One name or several; by default all. Each gets a panel, but channels of one bin share one.
    observable
        The one to project on, where a channel has several; by default its first.
    bins
        A number of bins, or their edges, for unbinned data.
    log
        Whether the y axis is logarithmic. By default it is for stacks whose bins differ by over 100 times.
    pulls
        Whether a new figure gets pull panels.
    band
        Whether to draw the error of the total, propagated linearly from the fit's covariance.
    ax
        Axes to draw one panel on, or a pair of which the second takes the pulls.
    """
    if not isinstance(result, FitResult):
        raise DataError(f"plot.fit draws the result of model.fit(data), not a {type(result).__name__}")
    shown = spectra(result, channel=channel, observable=observable, bins=bins, band=band)
    order = _order(shown)
    if ax is None:
        plot = new_panels([len(each.categories) for each in shown], lower=pulls, labels=order)
    elif len(shown) > 1:
        raise DataError(f"`ax` holds one panel, and these channels need {len(shown)}; pick one with `channel`")
    else:
        plot = given_panel(ax)

    entries: dict[tuple[type, str], tuple[Any, str]] = {}
    for index, (spectrum, main) in enumerate(zip(shown, plot.axes, strict=True)):
        logarithmic = _needs_log(spectrum) if log is None else log
        drawn = [*panels.draw_data(main, spectrum)]
        if spectrum.curves:
            drawn += panels.draw_curves(main, spectrum, order)
        else:
            drawn += panels.draw_stack(main, spectrum, order, log=logarithmic)
        drawn += [*panels.draw_errors(main, spectrum, _band_label(result)), *panels.shade_blinded(main, spectrum)]
        entries |= {(type(artist), label): (artist, label) for artist, label in drawn}
        panels.set_events_axis(main, spectrum, log=logarithmic)
        if plot.lower_axes:
            panels.draw_pulls(plot.lower_axes[index], spectrum)
            panels.shade_blinded(plot.lower_axes[index], spectrum)
            main.set_xlim(spectrum.edges[0], spectrum.edges[-1])
            main.tick_params(labelbottom=False)
        panels.set_bins_axis((plot.lower_axes or plot.axes)[index], spectrum)
        if len(result.model.channels) > 1:
            main.set_title(spectrum.title, loc="left", fontsize=style.font_size(), **style.VERBATIM)
    if not result.valid:
        plot.ax.set_title("INVALID fit", loc="right", fontsize=style.font_size(), color=style.THRESHOLD)
    if len(shown) > 1:
        # Data and total first, then the components from the smallest, as they are stacked.
        listed = sorted(entries.values(), key=lambda entry: -order.get(entry[1], len(order)))
        style.legend(plot.figure, listed, loc="outside right upper")
    else:
        style.clear_legend(plot.ax, list(entries.values()), *panels.outline(shown[0]))
    return plot


def _band_label(result: FitResult) -> str:
    """The band leaves out parameters at a bound, and has to say so."""
    held = result.at_bound
    if not held:
        return "Fit \u00b1 1\u03c3"
    return f"Fit \u00b1 1\u03c3 ({held[0] if len(held) == 1 else f'{len(held)} parameters'} held at bound)"


def _order(shown: Sequence[Spectrum]) -> dict[str, int]:
    """Components numbered from the largest, so that each has one look in all panels."""
    totals: dict[str, float] = {}
    for spectrum in shown:
        for label, events in spectrum.expected.items():
            totals[label] = totals.get(label, 0.0) + events.sum()
    return {label: index for index, label in enumerate(sorted(totals, key=lambda label: -totals[label]))}


def _needs_log(spectrum: Spectrum) -> bool:
    heights = (spectrum.total * spectrum.scale)[spectrum.total > 1e-6]
    return bool(not spectrum.curves and heights.size and heights.max() > _WIDEST_LINEAR_RANGE * heights.min())
