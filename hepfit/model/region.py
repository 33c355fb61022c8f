"""The part of a channel's range that enters the fit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.core.checks import finite_array
from hepfit.core.errors import DataError, ModelError, unknown
from hepfit.core.expression import Expression, total
from hepfit.core.frozen import read_only
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.pdfs.interface import PDF


@dataclass(frozen=True, eq=False)
class Region:
    """A union of boxes that do not overlap, ends included. `boxes` has the shape (boxes, axes, 2)."""

    boxes: Array

    @classmethod
    def of(
        cls, ranges: Any, axes: Sequence[Observable], *, outside: bool = False, within: Region | None = None
    ) -> Region:
        """What lies within any of `ranges`, or `outside` all of them; and `within` an earlier region.

        A range is a pair (low, high) or, for several axes, a dictionary of pairs by observable name.
        """
        single = (
            isinstance(ranges, Mapping)
            or not isinstance(ranges, Sequence | np.ndarray)
            or (len(ranges) and np.isscalar(ranges[0]))
        )
        given = cls(
            np.array([_box(entry, axes) for entry in ([ranges] if single else ranges)]).reshape(-1, len(axes), 2)
        )
        boxes = given.boxes if within is None else np.concatenate([given.boxes, within.boxes])
        cuts = [np.unique([axis.low, axis.high, *boxes[:, index].ravel()]) for index, axis in enumerate(axes)]
        cells = np.array(list(itertools.product(*(list(itertools.pairwise(axis)) for axis in cuts))))
        centres = list(cells.mean(axis=2).T)
        kept = cells[(given.contains(centres) != outside) & (within is None or within.contains(centres))]
        if not len(kept):
            raise ModelError("the fit range is empty")
        return cls(read_only(kept))

    def contains(self, columns: Sequence[Array]) -> Array:
        """Which points lie inside."""
        inside = np.zeros(np.broadcast_shapes(*map(np.shape, columns)), dtype=bool)
        for box in self.boxes:
            inside |= (
                math.prod((low <= column) & (column <= high) for column, (low, high) in zip(columns, box, strict=True))
                > 0
            )
        return inside

    def bin_mask(self, edges: Sequence[Array]) -> Array:
        """Which bins lie inside. An end that cuts through a bin is an error."""
        for index, axis in enumerate(edges):
            for end in np.unique(self.boxes[:, index]):
                if abs(axis - end).min() > 1e-6 * np.diff(axis).min():
                    raise DataError(
                        f"the fit range ends at {end:g}, inside a bin; "
                        f"the nearest edge is {axis[abs(axis - end).argmin()]:g}"
                    )
        return self.contains(np.meshgrid(*((axis[1:] + axis[:-1]) / 2 for axis in edges), indexing="ij"))

    def indicator(self, observables: Sequence[Observable]) -> Expression:
        """One inside and zero outside."""
        return total(
            math.prod((o > low) * (o <= high) for o, (low, high) in zip(observables, box, strict=True))
            for box in self.boxes.tolist()
        )

    def content(self, weight: Expression, shape: PDF, observables: Sequence[Observable]) -> Expression:
        """`weight` times the probability that `shape` has inside."""
        boxes = (
            {o.name: (low, high) for o, (low, high) in zip(observables, box, strict=True)}
            for box in self.boxes.tolist()
        )
        return weight * total(map(shape.marginal, boxes))


def _box(entry: Any, axes: Sequence[Observable]) -> list[tuple[float, float]]:
    names = [axis.name for axis in axes]
    if not isinstance(entry, Mapping) and len(axes) > 1:
        raise ModelError("with several observables, a range is a dictionary of (low, high) by observable name")
    limits = entry if isinstance(entry, Mapping) else {names[0]: entry}
    for name in limits.keys() - set(names):
        raise ModelError(unknown("observable", name, names))
    box = []
    for axis in axes:
        ends = finite_array(
            limits.get(axis.name, (axis.low, axis.high)), "end of a range", item="end", error=ModelError
        )
        if ends.shape != (2,) or not ends[0] < ends[1]:
            raise ModelError(f"the range {ends.tolist()} of {axis.name} is empty, or not a pair (low, high)")
        if ends[0] < axis.low or ends[1] > axis.high:
            raise ModelError(
                f"the range {ends.tolist()} reaches beyond that of {axis.name}, [{axis.low:g}, {axis.high:g}]"
            )
        box.append((ends[0], ends[1]))
    return box
