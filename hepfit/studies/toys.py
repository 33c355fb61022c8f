"""Random data sets, generated and refitted as batches."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from hepfit.calculators.checkpoint import drawn_seed
from hepfit.core.data import Dataset
from hepfit.core.typing import Array, Seed
from hepfit.engine.minimize import minimize
from hepfit.engine.objective import Minimum, Task
from hepfit.engine.workers import map_blocks
from hepfit.model.events import EventBatch
from hepfit.model.fit import FitResult
from hepfit.model.likelihood import Likelihood
from hepfit.model.model import Model


def over_toys(
    source: Likelihood,
    x: Array,
    count: int,
    rng: Seed,
    measure: Callable[[Likelihood], Array],
    *,
    n_jobs: int = 1,
    client: Any = None,
) -> Array:
    """`measure`, which gives a row for each data set of a batch, of `count` toys at `x`.

    Each block has a seed of its own, so the result does not depend on the workers.
    """
    entropy, size = drawn_seed(rng), source.toy_block

    def run(block: int) -> Array:
        generator = np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(block,)))
        return measure(source.sample(x, min(size, count - block * size), generator))

    return np.concatenate(list(map_blocks(run, range(-(-count // size)), n_jobs=n_jobs, client=client, label="toys")))


def refit(fit: FitResult, toys: Likelihood, start: Array | None = None) -> Minimum:
    """`fit` repeated on each data set of `toys`, from its own minimum or from the rows of `start`."""
    task = fit.task
    start = task.start if start is None else start
    return minimize(toys, Task.of(start, task.lower, task.upper, np.arange(len(toys))), minimizer=fit.minimizer)


def as_batch(fit: FitResult, datasets: Iterable[Dataset]) -> Likelihood:
    """The likelihood of `fit` for data sets from another model. Least-squares bins keep the fit's variances."""
    parts = [fit.model.likelihood(data) for data in datasets]
    return replace(
        fit.likelihood,
        counts=np.vstack([part.counts for part in parts]),
        auxiliary=np.vstack([part.auxiliary for part in parts]),
        events=[EventBatch.concatenate(batches) for batches in zip(*(part.events for part in parts), strict=True)],
    )


def known_to(model: Model, data: Dataset) -> Dataset:
    """`data` from another model, without the auxiliary measurements that `model` has no constraint for."""
    return Dataset(data, auxiliary={name: v for name, v in data.auxiliary.items() if name in model.constraints})
