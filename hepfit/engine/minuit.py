"""MIGRAD, as the fallback for Newton's method and as an independent check on it."""

import numpy as np

from hepfit.core.typing import Array
from hepfit.engine.objective import SOFT, Objective, Task

_MOST_CALLS = 20_000


def migrad(objective: Objective, task: Task, stiffness: float = SOFT) -> tuple[Array, Array]:
    """Where MIGRAD ends for each row of `task`, and how many evaluations it took."""
    ends = [_migrad_one(objective, task.take(slice(row, row + 1)), stiffness) for row in range(len(task))]
    return np.array([x for x, _ in ends]), np.array([calls for _, calls in ends])


def _migrad_one(objective: Objective, task: Task, stiffness: float) -> tuple[Array, int]:
    from iminuit import Minuit

    # Minuit sees only the free parameters: its errors go wrong when a leading one is fixed.
    free, x, fisher = task.lower[0] < task.upper[0], task.start.copy(), np.array([False])
    free[objective.discrete] = False
    first = objective.evaluate(x, task.datasets, fisher, stiffness)
    if not free.any() or not np.isfinite(first.value[0]):
        return x[0], 1

    def value(free_values: Array) -> float:
        x[0, free] = free_values
        result = float(objective.value(x, task.datasets, stiffness)[0])
        return result if np.isfinite(result) else float(first.value[0]) + 1e6

    def gradient(free_values: Array) -> Array:
        x[0, free] = free_values
        return np.nan_to_num(objective.evaluate(x, task.datasets, fisher, stiffness).gradient[0, free])  # type: ignore[no-any-return]

    information = first.curvature.diagonal()[0, free]
    steps = np.where(information > 0, information**-0.5, 0.1)
    lower, upper = task.lower[0, free], task.upper[0, free]
    # On a bound, Minuit's change of variables has no slope and the parameter could never leave.
    margin = np.minimum(0.01 * steps, 0.01 * (upper - lower))
    minuit = Minuit(value, np.clip(x[0, free], lower + margin, upper - margin), grad=gradient)
    minuit.errordef, minuit.tol, minuit.strategy = Minuit.LIKELIHOOD, 1e-4, 1
    minuit.errors, minuit.limits = steps, list(zip(lower, upper, strict=True))
    minuit.migrad(_MOST_CALLS)
    # For the same reason it only approaches a bound that it is pressed against.
    end = np.array(minuit.values)
    push = gradient(end)
    bound = np.where(push > 0, lower, upper)
    x[0, free] = np.where((abs((end - bound) * push) < 1e-4) & (abs(end - bound) < margin), bound, end)
    return x[0], minuit.nfcn + minuit.ngrad
