"""The signal hypotheses of a search, and q0 at each of them for a batch of data sets."""

from __future__ import annotations

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepfit.calculators.excursions import mismatch
from hepfit.calculators.fits import ObservedFits, Question
from hepfit.calculators.protocol import Likelihood, StatisticalModel
from hepfit.core.checks import finite_array, points
from hepfit.core.errors import DataError, FitError, ModelError, located, quoted, unknown
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.engine.minimize import minimize
from hepfit.engine.objective import Minimum, Task

# Neighbours this alike miss about 1% of the upcrossings between them.
_RESOLVED = 0.03
_MOST_POINTS = 20_000
# A signal with sharp edges makes q0 jump, and no number of refinements smooths that.
_MOST_REFINEMENTS = 12
# Where toys hardly ever show an excess, one that does must not look like a change of the whole field.
_LEAST_POWER = 0.1
# In -2 ln L. Errors that signal and background share move the fit without signal by about 0.2 in published patchsets.
_SAME_BACKGROUND = 1.0


@dataclass(frozen=True)
class Field:
    """q0 and the best-fit signal as (data sets, points); NaN where a fit failed."""

    q0: Array
    best_fit: Array


class Grid(ABC):
    """`points` has one row for each hypothesis. Toys and Asimov data come from `question`, at `background`."""

    names: tuple[str, ...]
    points: Array
    shape: tuple[int, ...]
    question: Question
    flags: tuple[str, ...] = ()

    @property
    def dimensions(self) -> int:
        """In how many directions the signal varies continuously."""
        return 0

    @cached_property
    def background(self) -> Array:
        """The parameters that describe the observed data without signal."""
        null = self.question.conditional(0.0)
        if not null.converged[0]:
            self.question.likelihood.check(null.x[0])
            raise FitError("the fit without signal did not converge")
        return null.x[0]

    @cached_property
    def unscanned(self) -> tuple[str, ...]:
        """Free parameters that only the signal has, and that the grid does not cover."""
        return tuple(name for name in _signal_only(self.question) if name not in self.names)

    @abstractmethod
    def field(self, sets: Likelihood) -> Field:
        """q0 at every point for each of `sets`."""

    @abstractmethod
    def expected(self) -> Array:
        """The median significance at each point if it holds a signal of the declared size."""

    def peaks(self, sets: Likelihood, field: Field) -> tuple[Array, Array, Array]:
        """The highest q0 of each data set, where it is, and the signal there."""
        rows, best = np.arange(len(sets)), np.nan_to_num(field.q0, nan=-1).argmax(axis=1)
        return field.q0[rows, best], self.points[best], field.best_fit[rows, best]


class ParameterGrid(Grid):
    """All combinations of the values of one or two parameters that only the signal has."""

    def __init__(
        self, model: StatisticalModel, data: Any, scan: Mapping[Any, Any], poi: str | Parameter | None
    ) -> None:
        self.names, axes = scan_axes(model, scan, poi)
        self.question = _question(model, data, poi, self.names)
        self._positions = np.array([self.question.likelihood.positions[name] for name in self.names])
        self._set_axes(axes)
        self._require_signal_only()

    @property
    def dimensions(self) -> int:
        return int(np.count_nonzero(np.ptp(self.points, axis=0)))

    def field(self, sets: Likelihood) -> Field:
        task = self.question.task(0.0, sets)
        null = minimize(sets, task.starting(self.background[None]).fixing(self.question.position, 0.0), warm=True)
        return _field(sets, task, null, self.question.position, self._positions, self.points)

    def expected(self) -> Array:
        return _expected(self.question, self.background, self._positions, self.points)

    def peaks(self, sets: Likelihood, field: Field) -> tuple[Array, Array, Array]:
        """The scanned parameters float within the grid's range, from the best point."""
        q0, places, signal = super().peaks(sets, field)
        rows, position = np.flatnonzero((q0 > 0) & np.isfinite(q0)), self.question.position
        if not len(rows):
            return q0, places, signal
        floating = self._floating.likelihood.adopt(sets)
        task = self._floating.task(0.0, floating).take(rows).starting(self.background[None])
        null = minimize(floating, task.fixing(self._positions, places[rows]).fixing(position, 0.0), warm=True)
        task.lower[:, self._positions], task.upper[:, self._positions] = (
            self.points.min(axis=0),
            self.points.max(axis=0),
        )
        start = null.x.copy()
        start[:, position] = signal[rows]
        found = minimize(floating, task.starting(start))
        higher = found.converged & (2 * (null.value - found.value) > q0[rows])
        rows, x = rows[higher], found.x[higher]
        q0[rows], places[rows], signal[rows] = (
            2 * (null.value - found.value)[higher],
            x[:, self._positions],
            x[:, position],
        )
        return q0, places, signal

    def resolved(self, pilot: Likelihood) -> ParameterGrid:
        """A grid over the same range, sorted and so fine that the scans of the `pilot` toys are smooth on it."""
        grid = copy.copy(self)
        grid._set_axes([np.unique(axis) for axis in self.axes])
        for _ in range(_MOST_REFINEMENTS):
            z = np.sqrt(np.nan_to_num(grid.field(pilot).q0, posinf=0)).reshape(len(pilot), *grid.shape)
            axes = [_subdivided(axis, np.moveaxis(z, 1 + index, -1)) for index, axis in enumerate(grid.axes)]
            if all(len(new) == len(old) for new, old in zip(axes, grid.axes, strict=True)):
                break
            if np.prod([len(axis) for axis in axes]) > _MOST_POINTS:
                raise ModelError(
                    f"resolving the signal in {quoted(self.names)} takes over {_MOST_POINTS} points; narrow the range"
                )
            grid._set_axes(axes)
        return grid

    @cached_property
    def _floating(self) -> Question:
        question = self.question
        return Question(question.model, question.data, question.poi, "newton", varying=self.names)

    def _set_axes(self, axes: Sequence[Array]) -> None:
        self.axes, self.shape = list(axes), tuple(map(len, axes))
        self.points = np.array(list(itertools.product(*axes)))

    def _require_signal_only(self) -> None:
        x = np.tile(self.background, (3, 1))
        x[1:, self._positions] = self.points.min(axis=0), self.points.max(axis=0)
        with np.errstate(all="ignore"):
            values = self.question.likelihood.value(x, np.zeros(3, dtype=int))
        if not np.isfinite(values).all():
            self.question.likelihood.check(x[np.argmin(np.isfinite(values))])
        if not np.allclose(values, values[0], rtol=1e-12, atol=1e-9):
            raise ModelError(
                f"the background or a constraint depends on {quoted(self.names)}; scan only what the signal alone has"
            )


class Family(Grid):
    """Separate models with the same background, by the coordinates of their signals."""

    def __init__(
        self,
        models: Mapping[Any, StatisticalModel],
        data: Any,
        names: Sequence[str] | None,
        poi: str | Parameter | None,
    ) -> None:
        require_family(models, poi)
        self.points, self.names = family_coordinates(models, names, getattr(models, "labels", ()))
        self.shape = (len(models),)
        self._questions, self._backgrounds, minima = [], [], {}
        for key, model in models.items():
            with located(f"signal {key}"):
                self._questions.append(question := _question(model, data, poi))
                null = question.conditional(0.0)
            self._backgrounds.append(null.x[0])
            minima[key] = 2 * float(null.value[0])
        self.question = self._questions[0]
        best, worst = min(minima, key=minima.__getitem__), max(minima, key=minima.__getitem__)
        if (gap := minima[worst] - minima[best]) > _SAME_BACKGROUND:
            self.flags = (
                f"the backgrounds of the signals {best} and {worst} differ, by {gap:.3g} in -2 ln L without signal; "
                "a global significance holds only if all models have the same",
            )

    @cached_property
    def unscanned(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for question in self._questions for name in _signal_only(question)))

    def field(self, sets: Likelihood) -> Field:
        parts, nothing = [], np.empty((1, 0))
        for question, background in zip(self._questions, self._backgrounds, strict=True):
            own = question.likelihood if sets is self.question.likelihood else question.likelihood.adopt(sets)
            task = question.task(0.0, own)
            null = minimize(own, task.starting(background[None]).fixing(question.position, 0.0))
            parts.append(_field(own, task, null, question.position, np.empty(0, dtype=int), nothing))
        return Field(np.hstack([part.q0 for part in parts]), np.hstack([part.best_fit for part in parts]))

    def expected(self) -> Array:
        pairs = zip(self._questions, self._backgrounds, strict=True)
        return np.concatenate(
            [_expected(question, x, np.empty(0, dtype=int), np.empty((1, 0))) for question, x in pairs]
        )


def require_family(models: Mapping[Any, Any], poi: str | Parameter | None) -> None:
    """Refuse what is no model, and models whose results would be for different parameters under one name."""
    if not all(hasattr(model, "likelihood") for model in models.values()):
        raise ModelError("a family must be a dictionary of models; `signal_family` makes one from templates")
    declared = dict.fromkeys(model.poi for model in models.values() if model.poi is not None)
    if poi is None and len(declared) > 1:
        raise ModelError(f"the models of a family need the same parameter of interest, but have {quoted(declared)}")


def scan_axes(
    model: StatisticalModel, scan: Mapping[Any, Any], poi: str | Parameter | None
) -> tuple[tuple[str, ...], list[Array]]:
    """The names of the scanned parameters, and the values of each."""
    names = tuple(key.name if isinstance(key, Parameter) else key for key in scan)
    if len(names) not in (1, 2):
        raise ModelError(f"`scan` takes one or two parameters, not {len(names)}")
    for name in names:
        if name not in model.parameters:
            raise ModelError(unknown("parameter", name, model.parameters))
        if name == (poi.name if isinstance(poi, Parameter) else poi or model.poi):
            raise ModelError(f"{name!r} is the size of the signal, and cannot also be scanned")
    return names, [points(values, f"value of {name}") for name, values in zip(names, scan.values(), strict=True)]


def family_coordinates(
    keys: Iterable[Any], names: Sequence[str] | None, labels: Sequence[str]
) -> tuple[Array, tuple[str, ...]]:
    """A row of coordinates for each key of a family of models, and the names of the columns.

    `labels` are the names that the family itself has for them, if any.
    """
    rows = finite_array([np.ravel(key) for key in keys], "coordinate", item="entry", error=ModelError)
    if rows.ndim != 2 or not rows.size:
        raise ModelError("a family of models needs at least one, each under a number or a tuple of numbers")
    count = rows.shape[1]
    names = tuple(names or labels or (["signal"] if count == 1 else [f"signal[{i}]" for i in range(count)]))
    if len(set(names)) != count or len(names) != count:
        raise ModelError(f"the models have {count} coordinates, but the names are {quoted(names)}")
    if any(name in labels and name != label for name, label in zip(names, labels, strict=False)):
        raise ModelError(
            f"the coordinates are {quoted(labels)}, in that order, and `scan` only renames them; "
            f"for another order, load the family with `models({list(names)})`"
        )
    return rows, names


def _question(model: StatisticalModel, data: Any, poi: str | Parameter | None, scanned: Sequence[str] = ()) -> Question:
    question = Question(model, data, poi, "newton", scanned=scanned)
    if question.likelihood.score_variance(question.likelihood.start) is not None:
        raise DataError("weighted data cannot be scanned; ProfileCalculator gives the local significance at one point")
    return question


def _signal_only(question: Question) -> tuple[str, ...]:
    null = question.conditional(0.0)
    return question.signal_only(ObservedFits(question.task(0.0), null, null, 1.0, ()))


def _field(sets: Likelihood, task: Task, null: Minimum, poi: int, positions: Array, places: Array) -> Field:
    """Each fit starts at its data set's `null`, where a deficit shows at once."""
    rows = np.arange(len(sets)).repeat(len(places))
    scan = task.starting(null.x).take(rows).fixing(positions, np.tile(places, (len(sets), 1)))
    found = minimize(sets, scan, warm=True)
    good = found.converged & (null.converged | np.isinf(null.value))[rows]
    with np.errstate(invalid="ignore"):
        q0 = np.where(found.x[:, poi] > 0, 2 * np.maximum(null.value[rows] - found.value, 0), 0)
    return Field(*(np.where(good, values, np.nan).reshape(len(sets), -1) for values in (q0, found.x[:, poi])))


def _expected(question: Question, background: Array, positions: Array, places: Array) -> Array:
    if question.parameter.value <= 0:
        return np.full(len(places), np.nan)
    truths = np.tile(background, (len(places), 1))
    truths[:, question.position], truths[:, positions] = question.parameter.value, places
    first, *others = map(question.likelihood.asimov, truths)
    sets = first.joined(*others)
    task = question.task(0.0, sets).fixing(positions, places).starting(truths)
    null = minimize(sets, task.fixing(question.position, 0.0))
    with np.errstate(all="ignore"):
        rise = null.value - sets.value(truths, task.datasets)
    return np.where(null.converged | np.isinf(null.value), np.sqrt(2 * np.maximum(rise, 0)), np.nan)


def _subdivided(axis: Array, z: Array) -> Array:
    """`axis` with more points where neighbours in `z`, whose last axis it is, are not alike."""
    z = z.reshape(-1, len(axis))
    excess = mismatch(z[:, :-1], z[:, 1:], _LEAST_POWER) / _RESOLVED
    # The pilot's noise alone must not split an interval.
    pieces = np.where(excess > 2, np.ceil(np.sqrt(excess)), 1).astype(int)
    # Two points without any excess say nothing about what lies between them.
    widths, blind = np.diff(axis), ~(z[:, :-1] + z[:, 1:]).any(axis=0)
    pieces[blind & (widths > 2 * widths[~blind].max(initial=0))] = 3
    starts = [
        np.linspace(low, high, count, endpoint=False) for low, high, count in zip(axis, axis[1:], pieces, strict=False)
    ]
    return np.concatenate([*starts, axis[-1:]])
