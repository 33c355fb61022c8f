"""Whether a fitted model describes its data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol, get_args

import numpy as np

from hepfit.core.errors import DataError, ModelError, quoted, unknown
from hepfit.core.frozen import FrozenMap
from hepfit.core.table import Table, number
from hepfit.core.typing import Array, Seed
from hepfit.model.fit import FitResult
from hepfit.model.likelihood import Likelihood
from hepfit.studies.components import require_converged
from hepfit.studies.discrepancies import (
    FEW_EVENTS,
    Cells,
    EventBins,
    binned_cells,
    constraint_cells,
    cumulative_distances,
)
from hepfit.studies.pvalues import TestResult, chi2_log_p, p_value_fields
from hepfit.studies.toys import over_toys, refit

Test = Literal["saturated", "pearson", "ks", "ad"]

_TITLES = {
    "saturated": "Saturated likelihood ratio",
    "pearson": "Pearson chi-square",
    "ks": "Kolmogorov-Smirnov sqrt(n) D",
    "ad": "Anderson-Darling A^2",
}
# In standard deviations of the chi-square law: how far small counts may move the mean of the statistic.
_TOLERATED_SHIFT = 0.1
_SINGULAR = 1e-10


@dataclass(frozen=True, repr=False, eq=False)
class GoodnessOfFit(TestResult):
    """A test of a fit against its data. See `TestResult` for the p-value.

    Attributes
    ----------
    channels
        Each channel's own statistic at the common fit. With `constraints` they add up to `statistic`; for the
        Kolmogorov-Smirnov test it is their largest.
    bins
        The number of bins that count in each channel, for the chi-square tests.
    constraints
        The part of the statistic that comes from auxiliary measurements.
    """

    test: str
    channels: Mapping[str, float]
    bins: Mapping[str, int]
    constraints: float

    def table(self) -> Table:
        rows = [(name, number(value), str(self.bins.get(name, "-"))) for name, value in self.channels.items()]
        rows += [("(constraints)", number(self.constraints), "-")] * bool(self.constraints)
        return Table(f"{_TITLES[self.test]}: {self.summary}", ("channel", "statistic", "bins"), rows, self.flags)


def goodness_of_fit(
    fit: FitResult, test: Test = "saturated", *, toys: int | None = None, rng: Seed = None
) -> GoodnessOfFit:
    """The probability that the fitted model gives data which it describes as badly as these, or worse.

    Parameters
    ----------
    test
        "saturated" is 2 sum(nu - n + n ln(n / nu)) and "pearson" is sum((n - nu)^2 / nu), over all bins and
        auxiliary measurements; unbinned channels are counted in equally probable bins. "ks" (Kolmogorov-Smirnov)
        and "ad" (Anderson-Darling) compare only the shape of each channel, in one observable.
    toys
        How many data sets to generate at the best fit and refit. By default, 1000 if no formula for the
        p-value holds, and otherwise none. 0 insists on the formula.

    >>> import hepfit as hf
    >>> fit = hf.Model({"a": 100 * hf.Parameter("mu", 1.0), "b": 100}).fit({"a": 80, "b": 121})
    >>> result = goodness_of_fit(fit, "pearson")
    >>> round(result.statistic, 2), result.dof, round(result.p, 4)
    (4.41, 1, 0.0357)
    """
    if test not in get_args(Test):
        raise ModelError(unknown("test", test, get_args(Test)))
    require_converged(fit, "a goodness of fit")
    require_unweighted(fit)
    if any(events.dataset(0)[1] is not None for events in fit.likelihood.events):
        raise DataError("events with weights, such as Asimov events, are no random sample to test; fit a histogram")
    chosen: _Measure = _Shapes(fit, test == "ad") if test in ("ks", "ad") else _Counts(fit, test == "pearson")

    def combined(channels: Mapping[str, Array], constraints: Array) -> Array:
        return np.asarray((np.max if test == "ks" else np.sum)([*channels.values(), constraints], axis=0))

    def measure(batch: Likelihood) -> Array:
        found = refit(fit, batch)
        x = np.where(found.converged[:, None], found.x, fit.task.start)
        return np.where(found.converged, combined(*chosen.parts(batch, x)), np.nan)

    def simulate(count: int) -> Array:
        return over_toys(fit.likelihood, fit.task.start[0], count, rng, measure)

    channels, constraints = chosen.parts(fit.likelihood, fit.task.start)
    statistic = float(combined(channels, constraints)[0])
    return GoodnessOfFit(
        **p_value_fields(statistic, chosen.law(statistic), chosen.doubts, toys, simulate, [*fit.flags, *chosen.notes]),
        dof=chosen.dof,
        test=test,
        channels=FrozenMap({name: float(channels[name][0]) for name in fit.model.channels if name in channels}),
        bins=FrozenMap(chosen.bins),
        constraints=float(constraints[0]),
    )


def require_unweighted(fit: FitResult) -> None:
    """Refuse weighted data in a likelihood: its ratios have no chi-square law, and toys cannot imitate them."""
    if fit.likelihood.gains:
        raise DataError(
            f"channel {quoted(fit.likelihood.gains)} has weighted data, whose likelihood gives no p-value; "
            "fit a histogram with its variances by model.least_squares()"
        )


def independent_parameters(fit: FitResult) -> int:
    """The number of free parameters, less the combinations of them that change no prediction."""
    if not fit.undetermined:
        return len(fit.free)
    likelihood, task = fit.likelihood, fit.task
    units = np.zeros((len(fit.undetermined), task.start.shape[1]))
    units[np.arange(len(units)), [likelihood.positions[name] for name in fit.undetermined]] = 1
    with np.errstate(all="ignore"):
        fisher = likelihood.evaluate(task.start, task.datasets, np.array([False]), 0.0).curvature
    block = fisher.times(units[None])[0] @ units.T
    scale = np.sqrt(np.where(block.diagonal() > 0, block.diagonal(), 1))
    return len(fit.free) - int((np.linalg.eigvalsh(block / np.outer(scale, scale)) < _SINGULAR).sum())


def irregularities(fit: FitResult) -> list[str]:
    """What in a fit's parameters breaks Wilks' theorem."""
    reasons = {
        "some parameters are not determined": bool(fit.undetermined),
        "the fit chooses among functions": bool((fit.task.lower < fit.task.upper)[0, fit.likelihood.discrete].any()),
    }
    return [reason for reason, applies in reasons.items() if applies]


class _Measure(Protocol):
    """A statistic for one fit. `doubts` say why its `law` does not hold, or why it has none."""

    dof: int | None
    bins: dict[str, int]
    doubts: list[str]
    notes: list[str]

    def parts(self, data: Likelihood, x: Array) -> tuple[dict[str, Array], Array]:
        """The statistic of each data set: for each channel, and for the constraints."""

    def law(self, statistic: float) -> tuple[str, float] | None:
        """The name of the formula for the p-value, and the logarithm of that."""


class _Counts:
    """The tests with a chi-square law."""

    dof: int | None

    def __init__(self, fit: FitResult, pearson: bool) -> None:
        self._fit, self._pearson = fit, pearson
        data, x = fit.likelihood, fit.task.start
        self._event_bins = [EventBins(fit, index) for index in range(len(data.events))]
        cells, constraints = self._cells(data, x), constraint_cells(fit, data, x)
        self.bins = {name: own.informative for name, own in cells.items()}
        sizeless = [name for name, channel in fit.model.channels.items() if not channel.extended]
        measurements = sum(self.bins.values()) + constraints.observed.size - len(sizeless)
        # Given that a parameter ended at its bound, it has absorbed nothing.
        fitted = independent_parameters(fit) - len(fit.at_bound)
        if measurements <= fitted and not data.events:
            raise ModelError(
                f"there is nothing left to test: {measurements} independent measurements fix {fitted} parameters"
            )
        self.dof = measurements - fitted if measurements > fitted else None
        allowed = _TOLERATED_SHIFT * math.sqrt(2 * (self.dof or 1))

        means = np.concatenate([own.expected[0, np.isnan(own.variances)] for own in (*cells.values(), constraints)])
        few = int((means < FEW_EVENTS).sum())
        squares = [name for name, channel in fit.model.channels.items() if channel.least_squares]
        reasons = {
            f"{few} of {len(means)} counts expect fewer than {FEW_EVENTS} events": few,
            # The mean deviance of a count is 1 + 1 / (6 nu), which adds up over many bins.
            "there are many bins with few events": not (few or pearson) and (1 / (6 * means)).sum() > allowed,
            "the parameters were fitted to unbinned events": data.events and (fit.free or self.dof is None),
            "a least-squares channel is scaled to its own total": any(
                fit.data[name].weighted for name in squares if name in sizeless
            ),
        }
        self.doubts = [reason for reason, applies in reasons.items() if applies] + irregularities(fit)

        # With a count as its own variance, the mean of its term is about 1 + 2 / nu.
        counted = [name for name in squares if not fit.data[name].weighted]
        shift = sum((2 / cells[name].observed).sum() for name in counted)
        held = constraint_cells(fit, data, x, of_fixed=True).distance(pearson=pearson)[0]
        notes = {
            "these counts are too small to serve as their own variances, so p is unreliable; "
            "fit by likelihood in place of least squares": shift > allowed,
            f"constraints on fixed parameters are left out; they would add {held:.3g}": held > 1e-3,
        }
        self.notes = [note for note, applies in notes.items() if applies]

    def _cells(self, data: Likelihood, x: Array) -> dict[str, Cells]:
        return dict(binned_cells(data, x)) | {bins.channel.name: bins.cells(data, x) for bins in self._event_bins}

    def parts(self, data: Likelihood, x: Array) -> tuple[dict[str, Array], Array]:
        channels = {name: cells.distance(pearson=self._pearson) for name, cells in self._cells(data, x).items()}
        return channels, constraint_cells(self._fit, data, x).distance(pearson=self._pearson)

    def law(self, statistic: float) -> tuple[str, float] | None:
        return None if self.dof is None else ("chi-square law", chi2_log_p(statistic, self.dof))


class _Shapes:
    """The tests on cumulative distributions."""

    dof: int | None = None

    def __init__(self, fit: FitResult, anderson: bool) -> None:
        for name, channel in fit.model.channels.items():
            if max(len(channel.observables), len(channel.edges)) > 1 or channel.least_squares:
                raise ModelError(
                    f"channel {name!r}: this test needs events or counts in one observable, without least squares; "
                    "use the saturated test"
                )
        self._anderson, self._events = anderson, fit.likelihood.events
        self.bins, self.notes = dict[str, int](), list[str]()
        reasons = {
            "parameters were fitted": bool(fit.free),
            "the data are binned": fit.likelihood.structure.binned is not None,
            "there are several channels": len(fit.model.channels) > 1,
            "the statistic has no closed law": anderson,
        }
        self.doubts = [reason for reason, applies in reasons.items() if applies][:1]
        if not any(data.total for data in fit.data.values()):
            raise DataError("this test compares shapes, and there are no events; use the saturated test")

    def parts(self, data: Likelihood, x: Array) -> tuple[dict[str, Array], Array]:
        return cumulative_distances(data, x, anderson=self._anderson), np.zeros(len(x))

    def law(self, statistic: float) -> tuple[str, float] | None:
        if self.doubts:
            return None
        from scipy.stats import kstwo

        size = int(self._events[0].sizes[0])
        if (p := kstwo.sf(statistic / math.sqrt(size), size)) > 0:
            return "Kolmogorov law", math.log(p)
        return "Dvoretzky-Kiefer-Wolfowitz upper bound", math.log(2) - 2 * statistic**2
