"""The events of one channel in a batch of data sets, served in cache-sized chunks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hepfit.core.typing import Array

CHUNK = 8192
_MOST_CACHED_VALUES = 2**22


@dataclass(slots=True)
class Chunk:
    """Some events for some rows. The arrays have one row for each, or a single one for all."""

    rows: slice
    size: int
    fixed: list[Array]
    weights: Array | None


class EventBatch:
    """Columns of shape (data sets, events). A shorter set is padded with its first event, at weight zero."""

    def __init__(
        self, columns: Sequence[Array], weights: Array | None, sizes: Array, variances: Array | None = None
    ) -> None:
        self.columns, self.weights, self.sizes, self.variances = list(columns), weights, sizes, variances
        self.totals = sizes.astype(float) if weights is None else weights.sum(axis=1)
        self._fixed: list[Array] | None = None

    @classmethod
    def ragged(cls, columns: Sequence[Array], weights: Array | None, sizes: Array) -> EventBatch:
        """A batch from flat columns that hold the events of one set after another."""
        if (sizes == sizes[0]).all():
            shape = (len(sizes), sizes[0])
            return cls(
                [column.reshape(shape) for column in columns],
                None if weights is None else weights.reshape(shape),
                sizes,
            )
        within = np.arange(sizes.max())
        real = within < sizes[:, None]
        index = np.minimum((np.cumsum(sizes) - sizes)[:, None] + within * real, len(columns[0]) - 1)
        return cls([column[index] for column in columns], real * (1.0 if weights is None else weights[index]), sizes)

    @classmethod
    def concatenate(cls, batches: Sequence[EventBatch]) -> EventBatch:
        """The sets of several batches, in order."""
        sets = [batch.dataset(index) for batch in batches for index in range(len(batch.sizes))]
        columns = [np.concatenate(parts) for parts in zip(*(columns for columns, _ in sets), strict=True)]
        weights = np.concatenate([np.ones(len(columns[0])) if w is None else w for columns, w in sets])
        return cls.ragged(columns, weights, np.concatenate([batch.sizes for batch in batches]))

    def dataset(self, index: int) -> tuple[list[Array], Array | None]:
        """The columns and weights of one set, without padding."""
        size = self.sizes[index]
        weights = (
            None if self.weights is None or (self.weights[index, :size] == 1).all() else self.weights[index, :size]
        )
        return [column[index, :size] for column in self.columns], weights

    def chunks(
        self,
        datasets: Array,
        prepare: Callable[[Sequence[Array]], list[Array]],
        width: int,
        weights: Array | None,
    ) -> Iterator[Chunk]:
        """The events for rows that use `datasets`. `prepare` makes `width` arrays of them, once if memory allows."""
        if self._fixed is None and width * self.columns[0].size <= _MOST_CACHED_VALUES:
            self._fixed = prepare(self.columns)
        single = len(self.sizes) == 1
        together = max(1, 2 * CHUNK // max(self.columns[0].shape[1], 1))
        for first in range(0, len(datasets), together):
            rows = slice(first, min(first + together, len(datasets)))
            sets = slice(None) if single else datasets[rows]
            longest = int(self.sizes[0] if single else self.sizes[sets].max())
            for start in range(0, longest, CHUNK):
                part = (sets, slice(start, min(start + CHUNK, longest)))
                fixed = (
                    prepare([c[part] for c in self.columns]) if self._fixed is None else [c[part] for c in self._fixed]
                )
                yield Chunk(rows, part[1].stop - start, fixed, None if weights is None else weights[part])
