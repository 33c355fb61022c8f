"""Random data sets, generated and refitted as batches."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from hepfit.core.data import Dataset
from hepfit.core.typing import Array, Seed
from hepfit.engine.minimize import minimize
from hepfit.engine.objective import Minimum, Task
from hepfit.model.events import EventBatch
from hepfit.model.fit import FitResult
from hepfit.model.likelihood import Likelihood


def over_toys(source: Likelihood, x: Array, count: int, rng: Seed, measure: Callable[[Likelihood], Array]) -> Array:
    """`measure`, which gives a row for each data set of a batch, of `count` toys at `x`, in blocks of bounded size."""
    generator, block = np.random.default_rng(rng), source.toy_block
    return np.concatenate(
        [measure(source.sample(x, min(block, count - done), generator)) for done in range(0, count, block)]
    )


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
