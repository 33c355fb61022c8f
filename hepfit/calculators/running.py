"""Running ensembles block by block, here or on workers."""

import functools
import os
from collections.abc import Sequence
from typing import Any

from hepfit.calculators.ensemble import Ensemble
from hepfit.calculators.sampled import SampledDistribution
from hepfit.engine.workers import map_blocks


def run_ensembles(
    ensembles: Sequence[Ensemble], n_jobs: int, client: Any, checkpoint: str | os.PathLike[str] | None
) -> list[SampledDistribution]:
    """The distribution over each ensemble. Blocks are added in order, so the workers leave no trace in it."""
    totals = [ensemble.empty for ensemble in ensembles]
    work = [(index, block) for index, ensemble in enumerate(ensembles) for block in range(ensemble.blocks)]
    results = map_blocks(functools.partial(_run, ensembles), work, n_jobs=n_jobs, client=client, label="toys")
    for (index, _), part in zip(work, results, strict=True):
        totals[index] = SampledDistribution.merged([totals[index], part])
    return totals


def _run(ensembles: Sequence[Ensemble], item: tuple[int, int]) -> SampledDistribution:
    return ensembles[item[0]].run(item[1])
