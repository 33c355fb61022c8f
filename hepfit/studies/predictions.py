"""What a fit predicts in each bin or along a curve, with its derivatives by the free parameters."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from hepfit.core.data import Dataset, Histogram
from hepfit.core.errors import FitError, quoted
from hepfit.core.expression import Expression
from hepfit.core.typing import Array
from hepfit.engine.expansion import PointwiseExpansion
from hepfit.model.fit import FitResult
from hepfit.model.model import Model
from hepfit.studies.components import require_converged
from hepfit.studies.propagation import best_point, scope_of


def whole_range(fit: FitResult) -> tuple[Model, Dataset]:
    """The fit's model without its restrictions, and data that give it the fit's bins and totals."""
    data = dict(fit.data)
    for name, channel in fit.model.channels.items():
        if channel.least_squares:
            # Blinded bins are empty, which least squares refuses unless they have a variance.
            data[name] = Histogram(data[name].counts, *data[name].edges, variances=np.ones(data[name].counts.shape))
    return fit.model.restrict(None), Dataset(data, auxiliary=fit.data.auxiliary)


def bin_slopes(fit: FitResult) -> dict[str, Array]:
    """For each binned channel, the derivatives of its expected counts, blinded or not, as (bins, free)."""
    model, data = whole_range(fit)
    likelihood = model.likelihood(data)
    binned, layout = likelihood.structure.binned, likelihood.structure.layout
    if binned is None:
        return {}
    free, x = [likelihood.positions[name] for name in fit.free], likelihood.start.copy()
    x[free] = [fit.values[name] for name in fit.free]
    slopes = np.zeros((layout.bins, len(x)))
    with np.errstate(all="ignore"):
        prediction = binned.predict(x[None], likelihood.counts, 1)
        slopes[:, : layout.shared] = binned.jacobian(prediction)[0, 0]
    by_slot = prediction.yields.sums[0, 1:].ravel()
    np.add.at(slopes, (np.tile(np.arange(layout.bins), layout.slots), layout.slot_sources), by_slot)
    found = {}
    for name, bins in layout.bin_ranges.items():
        channel, own, expected = fit.model.channels[name], slopes[bins][:, free], prediction.expected[0, bins]
        if channel.region is not None and not channel.extended:
            # The events seen in the region set the scale, so the share outside it moves every bin.
            seen = channel.region.bin_mask(fit.data[name].edges).ravel()
            inside = expected[seen].sum()
            own = (own - np.outer(expected, own[seen].sum(axis=0)) / inside) * expected.sum() / inside
        found[name] = own
    return found


def curve_slopes(fit: FitResult, curve: Expression, points: Mapping[str, Array]) -> Array:
    """The derivatives of a function of observables at `points`, as (points, free)."""
    scope, size = scope_of(fit, [curve]), len(next(iter(points.values())))
    expansion, slopes = PointwiseExpansion(curve, scope, list(points)), np.zeros((size, len(fit.free)))
    with np.errstate(all="ignore"):
        coefficients = expansion.coefficients(best_point(fit, scope), 1)
        basis = expansion.points(coefficients, expansion.fixed_columns(list(points.values())), (1, size))[1:, 0]
        slopes[:, [fit.free.index(name) for name in scope.positions]] = (expansion.first(coefficients)[0] @ basis).T
    return slopes


def errors_of(fit: FitResult, slopes: Array) -> Array:
    """The error of each quantity whose derivatives are a row of `slopes`, with parameters at a bound held there."""
    require_converged(fit, "an error band")
    moving = [name for name in fit.undetermined if np.nan_to_num(slopes[:, fit.free.index(name)]).any()]
    if moving:
        raise FitError(f"the prediction has no error, because the data do not determine {quoted(moving)}")
    if np.isnan(fit.covariance).any():
        raise FitError("the prediction has no error, because the fit's Hessian is not positive definite")
    with np.errstate(invalid="ignore"):
        return np.asarray(np.sqrt(np.maximum(np.vecdot(slopes @ fit.covariance, slopes), 0)))
