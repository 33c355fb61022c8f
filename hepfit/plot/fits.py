"""A model before or after the fit, drawn over its data."""

from collections.abc import Sequence
from typing import Any, Literal

from hepfit.core.errors import DataError
from hepfit.model.fit import FitResult
from hepfit.model.model import Model
from hepfit.plot import panels, style
from hepfit.plot.canvas import Plot, given_panel, mark_invalid, new_panels
from hepfit.plot.spectra import Spectrum, spectra
from hepfit.studies.estimate import Estimate

Lower = Literal["pulls", "ratio"] | None

_WIDEST_LINEAR_RANGE = 100


def fit(
    result: FitResult,
    *,
    channel: str | Sequence[str] | None = None,
    observable: str | None = None,
    bins: Any = None,
    log: bool | None = None,
    lower: Lower = "pulls",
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
    lower
        What the lower panels show: "pulls", the "ratio" of data to model, or `None` for no such panels.
    band
        Whether to draw the error of the total, propagated linearly from the fit's covariance.
    ax
        Axes to draw one panel on, or a pair of which the second is the lower one.
    """
    if not isinstance(result, FitResult):
        raise DataError(f"plot.fit draws the result of model.fit(data), not a {type(result).__name__}")
    shown = spectra(result, channel=channel, observable=observable, bins=bins, band=band)
    plot = _draw(Estimate.after(result), shown, log, lower, ax)
    mark_invalid(plot.ax, result)
    return plot


def prediction(
    model: Model,
    data: Any,
    *,
    channel: str | Sequence[str] | None = None,
    observable: str | None = None,
    bins: Any = None,
    log: bool | None = None,
    lower: Lower = "ratio",
    band: bool = True,
    ax: Any = None,
) -> Plot:
    """The data with the model before the fit, at its declared values. The options are those of `fit`.

    The band is the error that the constraints alone give, with all other parameters held.
    """
    if not isinstance(model, Model):
        raise DataError(f"plot.prediction draws a Model and its data, not a {type(model).__name__}")
    estimate = Estimate.before(model, data)
    shown = spectra(estimate, channel=channel, observable=observable, bins=bins, band=band and bool(estimate.free))
    return _draw(estimate, shown, log, lower, ax)


def _draw(estimate: Estimate, shown: Sequence[Spectrum], log: bool | None, lower: Lower, ax: Any) -> Plot:
    if lower not in ("pulls", "ratio", None):
        raise DataError(f"`lower` must be 'pulls', 'ratio' or None, not {lower!r}")
    order, name = _order(shown, estimate), "Fit" if estimate.fit else "Pre-fit"
    if ax is None:
        plot = new_panels([len(each.categories) for each in shown], lower=lower is not None, labels=order)
    elif len(shown) > 1:
        raise DataError(f"`ax` holds one panel, and these channels need {len(shown)}; pick one with `channel`")
    else:
        plot = given_panel(ax)
        plot = plot if lower else Plot(plot.axes)

    band_label = _band_label(name, estimate.at_bound)
    entries: dict[tuple[type, str], tuple[Any, str]] = {}
    for index, (spectrum, main) in enumerate(zip(shown, plot.axes, strict=True)):
        logarithmic = _needs_log(spectrum) if log is None else log
        drawn = [*panels.draw_data(main, spectrum)]
        if spectrum.curves:
            drawn += panels.draw_curves(main, spectrum, order, name)
        else:
            drawn += panels.draw_stack(main, spectrum, order, name, log=logarithmic)
        drawn += [*panels.draw_errors(main, spectrum, band_label), *panels.shade_blinded(main, spectrum)]
        entries |= {(type(artist), label): (artist, label) for artist, label in drawn}
        panels.set_events_axis(main, spectrum, log=logarithmic)
        if plot.lower_axes:
            if lower == "ratio":
                panels.draw_ratio(plot.lower_axes[index], spectrum, f"Data / {name.lower()}")
            else:
                panels.draw_pulls(plot.lower_axes[index], spectrum)
            panels.shade_blinded(plot.lower_axes[index], spectrum)
            main.set_xlim(spectrum.edges[0], spectrum.edges[-1])
            main.tick_params(labelbottom=False)
        panels.set_bins_axis((plot.lower_axes or plot.axes)[index], spectrum)
        if len(estimate.model.channels) > 1:
            main.set_title(spectrum.title, loc="left", fontsize=style.font_size(), **style.VERBATIM)
    if len(shown) > 1:
        # Data and total first, then the components from the smallest, as they are stacked.
        listed = sorted(entries.values(), key=lambda entry: -order.get(entry[1], len(order)))
        style.legend(plot.figure, listed, loc="outside right upper")
    else:
        style.clear_legend(plot.ax, list(entries.values()), *panels.outline(shown[0]))
    return plot


def _band_label(name: str, held: Sequence[str]) -> str:
    """The band leaves out parameters at a bound, and has to say so."""
    if not held:
        return f"{name} \u00b1 1\u03c3"
    return f"{name} \u00b1 1\u03c3 ({held[0] if len(held) == 1 else f'{len(held)} parameters'} held at bound)"


def _order(shown: Sequence[Spectrum], estimate: Estimate) -> dict[str, int]:
    """Components numbered from the largest, so that each has one look in all panels.

    Histogram samples count with their nominal yields, and so keep their look through the fit.
    """
    channels, totals = estimate.model.channels, dict[str, float]()
    for spectrum in shown:
        samples = [s for name in spectrum.categories or [spectrum.title] for s in channels[name].samples]
        for label, events in spectrum.expected.items():
            nominal = [s.nominal.sum() for s in samples if s.name == label and s.nominal is not None]
            totals[label] = totals.get(label, 0.0) + (sum(nominal) if nominal else events.sum())
    return {label: index for index, label in enumerate(sorted(totals, key=lambda label: -totals[label]))}


def _needs_log(spectrum: Spectrum) -> bool:
    heights = (spectrum.total * spectrum.scale)[spectrum.total > 1e-6]
    return bool(not spectrum.curves and heights.size and heights.max() > _WIDEST_LINEAR_RANGE * heights.min())
