"""The profile of an objective in one parameter, for one or several data sets."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from hepfit.core.errors import FitError
from hepfit.core.typing import Array
from hepfit.engine.curvature import RIGID, Factor
from hepfit.engine.minimize import Minimizer, minimize
from hepfit.engine.objective import Minimum, Objective, Task
from hepfit.engine.roots import find_crossings, find_outermost

T = TypeVar("T")

# A conditional fit that is lower than the free one by more than this is no rounding error.
CLEARLY_LOWER = 1e-6
_TRUSTED_SIGMAS = 4.0
_WARM_SIGMAS = 1.0


class Profile:
    """Conditional minima along the parameter at `position`.

    Row i of `task` is the free fit of data set i, and `best_x` and `best_value` are its minimum. Each
    conditional fit starts from the nearest one already done, moved along the valley's slope. For weighted
    data, rises are divided by the `inflation` of the parameter's variance, which restores Wilks's law.
    """

    def __init__(
        self,
        objective: Objective,
        task: Task,
        best_x: Array,
        best_value: Array,
        position: int,
        name: str,
        minimizer: Minimizer,
        inflation: float = 1.0,
    ) -> None:
        self.objective, self.task, self.position = objective, task, position
        self.best_x, self.best_value = best_x.copy(), best_value.copy()
        self._name, self._minimizer, self.inflation = name, minimizer, inflation
        self.revisions, self.several_valleys, self.gaps, self.undefined = 0, False, False, list[float]()
        self.sigma, self.slopes = self._tangents()
        self._known, self._known_sets = best_x.copy(), np.arange(len(task))

    @property
    def estimates(self) -> Array:
        """The best fit of the parameter in each data set."""
        return self.best_x[:, self.position]

    def fit(self, values: Array, datasets: Array) -> Minimum:
        """The minima with the parameter held at `values`. Their value is infinite where the data are impossible."""
        offsets = values[:, None] - self._known[:, self.position]
        nearest = np.where(datasets[:, None] == self._known_sets, abs(offsets), np.inf).argmin(axis=1)
        offset, sigma = values - self._known[nearest, self.position], self.sigma[datasets]
        reach = np.minimum(np.maximum(offset, -_TRUSTED_SIGMAS * sigma), _TRUSTED_SIGMAS * sigma)
        start = self._known[nearest] + self.slopes[nearest] * reach[:, None]
        task = self.task.take(datasets).starting(start).fixing(self.position, values)
        found = minimize(self.objective, task, warm=abs(offset) < _WARM_SIGMAS * sigma, minimizer=self._minimizer)
        if not found.converged.all():
            if (failed := ~found.converged & np.isfinite(found.value)).any():
                raise FitError(f"the fit with {self._name!r} fixed at {values[failed][0]:g} did not converge")
            found.value[~found.converged] = np.inf
            self.undefined += values[~found.converged].tolist()
        self._remember(found, datasets, nearest, offset)
        self._refit_if_lower(found, values, datasets)
        return found

    def rise(self, values: Array, datasets: Array) -> tuple[Array, Array]:
        """Twice the rise of the profile above its minimum, and the slope of that."""
        found = self.fit(values, datasets)
        scale = 2 / self.inflation
        return scale * np.maximum(found.value - self.best_value[datasets], 0), scale * found.gradient[:, self.position]

    def consistently(self, compute: Callable[[], T]) -> T:
        """The result of `compute`, repeated if a lower free minimum turned up on the way."""
        for _ in range(10):
            revisions = self.revisions
            result = compute()
            if self.revisions == revisions:
                return result
        raise FitError(f"the profile of {self._name!r} keeps falling; the likelihood may have no maximum")

    def crossings(
        self, function: Callable[[Array, Array], tuple[Array, Array]], guess: Array, limit: Array, nearest: float = 0
    ) -> Array:
        """As `find_crossings`; but the outermost ones if the profile may have `several_valleys`."""
        first = find_crossings(function, guess, limit, nearest)
        if not self.several_valleys:
            return first
        outermost = find_outermost(function, first, limit, np.maximum(guess, first))
        self.gaps = self.gaps or bool((outermost > first).any())
        return outermost

    def flags(self, ends: Iterable[float]) -> tuple[str, ...]:
        """What to say about the ends of an interval that were found on this profile."""
        edges = [end for end in ends if np.isclose(self.undefined, end, rtol=1e-6, atol=1e-6 * self.sigma[0]).any()]
        return (
            *(f"the data do not limit the end at {end:g}; the model is undefined beyond it" for end in edges),
            *["the allowed values have gaps; these are their outermost ends"] * self.gaps,
        )

    def interval(self, excess: Callable[[Array], tuple[Array, Array]], sigmas: float) -> tuple[float, float]:
        """Where `excess(values)`, given with its slope, turns positive on either side of the first best fit."""
        direction = np.array([-1.0, 1.0])
        bounds = np.array([self.task.lower[0, self.position], self.task.upper[0, self.position]])

        def ends() -> tuple[float, float]:
            centre = self.estimates[0]

            def outwards(distance: Array, which: Array) -> tuple[Array, Array]:
                value, slope = excess(np.clip(centre + direction[which] * distance, *bounds))
                return value, slope * direction[which]

            limit = abs(bounds - centre)
            distance = self.crossings(outwards, np.full(2, sigmas * self.sigma[0]), limit)
            lower, upper = np.where(distance == limit, bounds, centre + direction * distance).tolist()
            return lower, upper

        return self.consistently(ends)

    def likelihood_interval(self, sigmas: float) -> tuple[float, float]:
        """Where twice the rise of the first data set's profile reaches `sigmas` squared."""

        def excess(values: Array) -> tuple[Array, Array]:
            rise, slope = self.rise(values, np.zeros(len(values), dtype=int))
            root = np.sqrt(rise)
            with np.errstate(all="ignore"):
                return root - sigmas, slope / (2 * root)

        return self.interval(excess, sigmas)

    def _tangents(self) -> tuple[Array, Array]:
        """A first estimate of the parameter's error, and of how the others follow it."""
        x, task = self.best_x, self.task
        with np.errstate(all="ignore"):
            fisher = self.objective.evaluate(x, task.datasets, np.zeros(len(x), dtype=bool)).curvature
            scale = fisher.diagonal()
            held = (x <= task.lower) | (x >= task.upper)
            held[:, self.position] = False
            unit = np.zeros((len(x), 1, x.shape[1]))
            unit[:, 0, self.position] = 1
            factor = Factor(fisher, np.where(held | ~(scale > 0), RIGID, 1e-10 * scale))
            column = factor.solve(unit)[:, 0]
            variance = column[:, self.position]
            # If the others can make up for the parameter entirely, only its own curvature gives a scale.
            degenerate = variance * scale[:, self.position] > 1e9
            usable = factor.ok & (scale[:, self.position] > 0) & np.isfinite(column).all(axis=1)
            sigma = np.where(
                usable,
                np.where(degenerate, scale[:, self.position] ** -0.5, np.sqrt(variance)),
                abs(self.estimates) + (self.estimates == 0),
            )
            return sigma, np.where(usable[:, None] & ~held, column / variance[:, None], 0)

    def _remember(self, found: Minimum, datasets: Array, nearest: Array, offset: Array) -> None:
        new = found.converged & (abs(offset) > 1e-3 * self.sigma[datasets])
        secants = (found.x[new] - self._known[nearest[new]]) / offset[new, None]
        discrete = self.objective.discrete
        if len(discrete):
            secants[(secants[:, discrete] != 0).any(axis=1)] = 0
        self._known = np.concatenate([self._known, found.x[new]])
        self.slopes = np.concatenate([self.slopes, secants])
        self._known_sets = np.concatenate([self._known_sets, datasets[new]])

    def _refit_if_lower(self, found: Minimum, values: Array, datasets: Array) -> None:
        lower = found.value < self.best_value[datasets] - CLEARLY_LOWER
        if not lower.any():
            return
        lower &= (values >= self.task.lower[datasets, self.position]) & (
            values <= self.task.upper[datasets, self.position]
        )
        for dataset in np.unique(datasets[lower]):
            row = np.argmin(np.where(lower & (datasets == dataset), found.value, np.inf))
            task = self.task.take(np.array([dataset])).starting(found.x[row])
            again = minimize(self.objective, task, minimizer=self._minimizer)
            if not again.converged[0]:
                raise FitError(
                    f"a lower minimum lies near {self._name} = {values[row]:g}, and its fit did not converge"
                )
            self.best_x[dataset], self.best_value[dataset] = again.x[0], again.value[0]
            self.revisions += 1
