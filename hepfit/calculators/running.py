"""Running ensembles block by block, here or on workers."""

import contextlib
import functools
import time
from collections.abc import Sequence
from typing import Any

from hepfit.calculators.checkpoint import Checkpoint
from hepfit.calculators.ensemble import Ensemble
from hepfit.calculators.sampled import SampledDistribution
from hepfit.engine.progress import Tally
from hepfit.engine.workers import map_blocks

_SECONDS_BETWEEN_SAVES = 3.0


class _Sum:
    """The blocks of one ensemble so far.

    Each cell is summed in the order of the blocks, so the result does not depend on when they are merged.
    """

    def __init__(self, ensemble: Ensemble, checkpoint: Checkpoint | None) -> None:
        self._ensemble, self._checkpoint = ensemble, checkpoint
        self._saved, total = checkpoint.load(ensemble) if checkpoint else (0, ensemble.empty)
        # One value, so that an interrupt cannot part the count of merged blocks from their sum.
        self._state = self._saved, [total]
        self._waiting_cells = 0
        self.to_do = range(self._saved, ensemble.blocks)
        self.toys_to_do = ensemble.count - (total.toys or 0) - total.failed if ensemble.count else 0

    def add(self, block: SampledDistribution) -> None:
        parts = self._state[1]
        parts.append(block)
        self._waiting_cells += len(block.cells) + 1
        # Waiting until the blocks outweigh the total keeps the cost of merging linear.
        if self._waiting_cells > len(parts[0].cells):
            self.total()

    def total(self) -> SampledDistribution:
        merged, parts = self._state
        if len(parts) > 1:
            self._state, self._waiting_cells = (merged + len(parts) - 1, [SampledDistribution.merged(parts)]), 0
        return self._state[1][0]

    def save(self) -> None:
        total, blocks = self.total(), self._state[0]
        if self._checkpoint and blocks > self._saved:
            self._checkpoint.save(self._ensemble, blocks, total)
            self._saved = blocks


def run_ensembles(
    ensembles: Sequence[Ensemble], n_jobs: int, client: Any, checkpoint: Checkpoint | None, tally: Tally
) -> list[SampledDistribution]:
    """The distribution over each ensemble. Blocks are added in order, so the workers leave no trace in it."""
    sums = [_Sum(ensemble, checkpoint) for ensemble in ensembles]
    work = ((index, block) for index, part in enumerate(sums) for block in part.to_do)
    # A list lets a lone block be done without starting workers; a long run is never listed.
    items = list(work) if sum(len(part.to_do) for part in sums) < 2 else work
    results = map_blocks(functools.partial(_run, ensembles), items, n_jobs=n_jobs, client=client, label=None)
    planned = sum(ensemble.count or 0 for ensemble in ensembles)
    saved_at = time.monotonic()
    with contextlib.closing(results), tally.stage(planned, planned - sum(part.toys_to_do for part in sums)) as count:
        try:
            for index, block in results:
                sums[index].add(block)
                count(0 if block.toys is None else block.toys + block.failed)
                if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                    _save(sums)
                    saved_at = time.monotonic()
        finally:
            _save(sums)
    return [part.total() for part in sums]


def _save(sums: Sequence[_Sum]) -> None:
    for part in sums:
        part.save()


def _run(ensembles: Sequence[Ensemble], item: tuple[int, int]) -> tuple[int, SampledDistribution]:
    return item[0], ensembles[item[0]].run(item[1])
