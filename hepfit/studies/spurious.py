"""The signal that a model finds in data which come from another one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.core.checks import finite_number, points, whole_number
from hepfit.core.data import Dataset, Events, Histogram
from hepfit.core.errors import FitError, ModelError, located, unknown
from hepfit.core.frozen import FrozenMap, read_only
from hepfit.core.result import Result
from hepfit.core.table import Table, number, with_error
from hepfit.core.typing import Array, Seed
from hepfit.model.fit import FitResult
from hepfit.model.likelihood import Likelihood
from hepfit.model.model import Model, Params
from hepfit.pdfs.interface import PDF
from hepfit.studies.compatibility import with_free_signal
from hepfit.studies.components import require_converged
from hepfit.studies.toys import as_batch, known_to, over_toys, refit


@dataclass(frozen=True, repr=False, eq=False)
class SpuriousSignal(Result):
    """The bias of the fitted signal. Each array has an entry for each point of `scan`, or just one.

    Attributes
    ----------
    fitted, bias
        The fitted signal (its mean, with toys), and that less the `injected` one.
    error, ratio
        The error of a fit to data of this size, and `bias` over it.
    bias_error
        How well the bias is known: from the number of toys or the fluctuations of given data; 0 for Asimov data.
    failed
        The toys that are left out because their fit failed.
    """

    poi: str
    injected: float
    scan: Mapping[str, Array]
    fitted: Array
    bias: Array
    bias_error: Array
    error: Array
    ratio: Array
    failed: Array
    method: str
    flags: tuple[str, ...]

    def table(self) -> Table:
        rows = [
            (
                *(number(values[i], 6) for values in self.scan.values()),
                number(self.fitted[i]),
                *(with_error(self.bias[i], self.bias_error[i]) if self.bias_error[i] else (number(self.bias[i]), "-")),
                number(self.error[i]),
                f"{self.ratio[i]:z.3f}",
            )
            for i in range(len(self.bias))
        ]
        title = f"Spurious signal with {self.poi} = {self.injected:g} ({self.method})"
        return Table(title, (*self.scan, "fitted", "bias", "+-", "error", "bias / error"), rows, self.flags)


def spurious_signal(
    model: Model,
    truth: Any,
    *,
    params: Params = None,
    injected: float = 0.0,
    scan: Mapping[str, Any] | None = None,
    size: int | Mapping[str, int] | None = None,
    toys: int = 0,
    rng: Seed = None,
) -> SpuriousSignal:
    """Fit `model` to data from `truth`, with a signal strength that may go negative.

    Parameters
    ----------
    truth
        A model or PDF, which is taken at `params`, with `size` events in channels without a yield; or data, such
        as a simulated background scaled to the expected number of events.
    injected
        The true signal. A model `truth` that has the parameter of interest is set to it.
    scan
        Values of one other parameter, as in `{"mh": masses}`. It is fixed at each, in `truth` too.
    toys
        The number of random data sets at each point. By default the Asimov data are fitted.

    >>> import hepfit as hf
    >>> model = hf.Model(hf.Parameter("s", 1.0) + 100, poi="s")
    >>> result = spurious_signal(model, hf.Model({"main": 121}))
    >>> result.bias.round(3), result.error.round(3)
    (array([21.]), array([11.]))
    """
    model, poi = with_free_signal(model)
    injected, toys = finite_number(injected, "injected"), whole_number(toys, "toys")
    truth, grid = Model(truth) if isinstance(truth, PDF) else truth, _grid(model, scan)
    if not isinstance(truth, Model):
        if toys or params is not None or size is not None:
            raise ModelError("toys, params and size need a model as the truth; make one of a histogram with Template")
    elif injected and poi not in truth.parameters:
        raise ModelError(f"the truth has no parameter {poi!r} to inject a signal with")
    if toys == 1:
        raise ModelError("the error of a mean needs at least 2 toys")
    generator, rows, flags = np.random.default_rng(rng), [], list[str]()
    for point in [{name: value} for name, values in grid.items() for value in values.tolist()] or [{}]:
        place = ", ".join(f"{name} = {value:g}" for name, value in point.items())
        with located(place):
            if isinstance(truth, Model):
                settings = {name: v for name, v in {**point, poi: injected}.items() if name in truth.parameters}
                fit, *row = _from_model(model.fix(point), poi, truth.fix(params).fix(settings), size, toys, generator)
            else:
                fit, *row = _from_data(model.fix(point), poi, truth)
        rows.append([*row, fit.errors[poi]])
        notes = [*fit.flags, *[f"the fits of {row[2]} of {toys} toys failed and are left out"] * bool(row[2])]
        flags += [f"{place}: {note}" if place else note for note in notes]
    fitted, bias_error, failed, error = np.array(rows).T
    arrays = (fitted, fitted - injected, bias_error, error, (fitted - injected) / error, failed.astype(int))
    method = f"{toys} toys" if toys else "Asimov data" if isinstance(truth, Model) else "given data"
    fitted, bias, bias_error, error, ratio, failed = map(read_only, arrays)
    return SpuriousSignal(
        poi, injected, FrozenMap(grid), fitted, bias, bias_error, error, ratio, failed, method, tuple(flags)
    )


def _grid(model: Model, scan: Mapping[str, Any] | None) -> dict[str, Array]:
    if scan is None:
        return {}
    if not isinstance(scan, Mapping) or len(scan) != 1 or model.poi in scan:
        raise ModelError("scan takes the values of one parameter other than the signal, as in {'mh': [120, 125]}")
    for name in scan.keys() - model.parameters.keys():
        raise ModelError(unknown("parameter", name, model.parameters))
    return {name: points(values, f"value of {name!r}") for name, values in scan.items()}


def _fitted(model: Model, data: Any) -> FitResult:
    fit = model.fit(data)
    require_converged(fit, "a spurious signal")
    if model.poi in fit.undetermined:
        raise FitError(f"the data do not determine {model.poi!r}")
    return fit


def _from_model(
    model: Model, poi: str, truth: Model, size: Any, toys: int, rng: np.random.Generator
) -> tuple[FitResult, float, float, int]:
    """The Asimov fit; the signal, its Monte Carlo error and the number of failed toys."""

    # Auxiliary measurements fluctuate in toys only if their parameters are free.
    truth = truth.release(*(name for name, p in model.parameters.items() if name in truth.parameters and not p.fixed))
    asimov = truth.asimov(size=size)
    fit = _fitted(model, known_to(model, asimov))
    if not toys:
        return fit, fit.values[poi], 0.0, 0

    def measure(batch: Likelihood) -> Array:
        found = refit(fit, as_batch(fit, (known_to(model, batch.dataset(row)) for row in range(len(batch)))))
        return np.where(found.converged, found.x[:, fit.likelihood.positions[poi]], np.nan)

    source = truth.likelihood(asimov)
    signals = over_toys(source, source.start, toys, rng, measure)
    good = signals[~np.isnan(signals)]
    if 2 * len(good) <= toys:
        raise FitError(f"the fits of {toys - len(good)} of {toys} toys failed")
    return fit, float(good.mean()), float(good.std(ddof=1) / np.sqrt(len(good))), toys - len(good)


def _from_data(model: Model, poi: str, data: Any) -> tuple[FitResult, float, float, int]:
    """As `_from_model`. Weights describe the simulation's precision, and their sums that of the real data."""
    given = _fitted(model, data)
    if not given.likelihood.gains:
        return given, given.values[poi], given.errors[poi], 0
    expected = dict(given.data)
    for name in given.likelihood.gains:
        entry = expected[name]
        if isinstance(entry, Histogram):
            expected[name] = Histogram(entry.counts, *entry.edges)
        elif entry.weights.min() < 0:
            raise ModelError(f"channel {name!r}: events with negative weights are no expectation; pass a histogram")
        else:
            expected[name] = Events(entry.columns, weights=entry.weights, variances=entry.weights)
    fit = _fitted(model, Dataset(expected, auxiliary=given.data.auxiliary))
    return fit, fit.values[poi], given.errors[poi], 0
