"""Refits with one nuisance parameter after another held away from its best value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.core.errors import FitError, quoted
from hepfit.core.typing import Array
from hepfit.engine.minimize import Minimizer, minimize
from hepfit.engine.objective import Task
from hepfit.engine.profile import CLEARLY_LOWER
from hepfit.engine.workers import map_blocks
from hepfit.model.fit import FitResult
from hepfit.model.likelihood import Likelihood

# In units of the move that was seen, how far its departure from a straight line is trusted to be quadratic.
_FURTHEST_BEND = 2.0


@dataclass(frozen=True)
class Shifts:
    """The `changes` of the parameter of interest. `lower` is a point below the fit's minimum, if a refit met one."""

    changes: Array
    flags: tuple[str, ...]
    lower: Array | None


def nuisances(fit: FitResult, poi: str) -> tuple[str, ...]:
    """The free, continuous parameters other than `poi`."""
    positions, discrete = fit.likelihood.positions, set(fit.likelihood.discrete.tolist())
    return tuple(name for name in fit.free if name != poi and positions[name] not in discrete)


def require_error(fit: FitResult, poi: str) -> None:
    """Refuse a fit that gives `poi` no error, since nothing can then be said to contribute to it."""
    if not fit.errors[poi] > 0:
        raise FitError(f"{poi!r} has no error in this fit: {'; '.join(fit.flags) or 'it is fixed'}")


def shift_each(
    fit: FitResult, poi: str, names: Sequence[str], targets: Array, *, n_jobs: int = 1, client: Any = None
) -> Shifts:
    """Refit with each of `names` held at its `targets`, of shape (names, sizes of shift, up and down).

    `poi` is unbounded in the refits. A target beyond a bound is moved onto it. The change is NaN where the target
    is NaN, where there is no room to move, and where the refit fails.
    """
    likelihood, best = fit.likelihood, fit.task.start[0]
    position, positions = likelihood.positions[poi], np.array([likelihood.positions[n] for n in names], dtype=int)
    task = fit.task.take(np.zeros(1, dtype=int))
    task.lower[0, position], task.upper[0, position] = -np.inf, np.inf
    held = np.clip(targets, task.lower[0, positions, None, None], task.upper[0, positions, None, None])
    shortened = (held != targets) & ~np.isnan(targets)
    held[held == best[positions, None, None]] = np.nan

    index = {name: row for row, name in enumerate(fit.free)}
    covariances = np.zeros((len(names), len(best)))
    covariances[:, [likelihood.positions[name] for name in fit.free]] = fit.covariance[[index[n] for n in names]]
    variances = covariances[np.arange(len(names)), positions, None]
    slopes = np.divide(covariances, variances, out=np.zeros(covariances.shape), where=variances > 0)

    size = max(likelihood.batch_size // 2, 1)
    parts = [slice(first, first + size) for first in range(0, len(names), size)]
    blocks = [(positions[part], slopes[part], held[part]) for part in parts]
    refitter = _Refitter(likelihood, task, position, fit.minimizer)
    changes, failed = np.full(held.shape, np.nan), np.zeros(held.shape, dtype=bool)
    with np.errstate(all="ignore"):
        least, lower = likelihood.value(task.start, task.datasets)[0] - CLEARLY_LOWER, None
    outcomes = map_blocks(refitter, blocks, n_jobs=n_jobs, client=client, label="refits")
    for part, (estimates, value, point) in zip(parts, outcomes, strict=True):
        changes[part], failed[part] = estimates - best[position], np.isnan(estimates) & ~np.isnan(held[part])
        if value < least:
            least, lower = value, point
    remarks = {"shifted only as far as a bound": shortened, "a refit FAILED, so an impact is missing": failed}
    flags = tuple(
        f"{text}: {quoted(names[row] for row in np.flatnonzero(where.any(axis=(1, 2))).tolist())}"
        for text, where in remarks.items()
        if where.any()
    )
    return Shifts(changes, flags, lower)


@dataclass(frozen=True)
class _Refitter:
    """Does the refits of a block of parameters. `task` starts at the best fit."""

    likelihood: Likelihood
    task: Task
    poi: int
    minimizer: Minimizer

    def __call__(self, block: tuple[Array, Array, Array]) -> tuple[Array, float, Array]:
        """The estimates at the held values, and the lowest value and point among all refits."""
        positions, slopes, held = block
        best = self.task.start[0]
        estimates, least, lowest = np.full(held.shape, np.nan), np.inf, best
        # Each size of shift learns from the one before how the path bends away from the covariance's line.
        bends, seen = np.zeros((len(held), 2, len(best))), np.full((len(held), 2), np.inf)
        for size in range(held.shape[1]):
            rows, sides = np.nonzero(~np.isnan(held[:, size]))
            if not len(rows):
                continue
            values, own = held[rows, size, sides], (np.arange(len(rows)), positions[rows])
            moves = values - best[positions[rows]]
            line = best + slopes[rows] * moves[:, None]
            start = line + bends[rows, sides] * np.minimum(moves / seen[rows, sides], _FURTHEST_BEND)[:, None] ** 2
            task = self.task.take(np.zeros(len(rows), dtype=int))
            task.lower[own] = task.upper[own] = values
            found = minimize(self.likelihood, task.starting(start), warm=True, minimizer=self.minimizer)
            good = np.flatnonzero(found.converged & np.isfinite(found.value))
            rows, sides = rows[good], sides[good]
            estimates[rows, size, sides] = found.x[good, self.poi]
            bends[rows, sides], seen[rows, sides] = (found.x - line)[good], moves[good]
            if len(good) and found.value[row := good[np.argmin(found.value[good])]] < least:
                least, lowest = found.value[row], found.x[row]
        return estimates, least, lowest
