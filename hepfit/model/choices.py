"""The part of a likelihood that comes from envelopes: their penalties, and the options to try."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.engine.expansion import Scope
from hepfit.pdfs.envelope import Choice


class ChoiceTerm:
    """A choice has no derivative, so Newton's method leaves it alone; other options are tried as other starts."""

    def __init__(self, parameters: Mapping[str, Parameter], scope: Scope, size: int) -> None:
        choices = [parameter for parameter in parameters.values() if isinstance(parameter, Choice)]
        self.positions = np.array([scope.positions[choice.name] for choice in choices], dtype=int)
        self._penalties, self._uses = [], []
        for choice in choices:
            uses = np.zeros((len(choice.options), size), dtype=bool)
            for number, names in enumerate(choice.options):
                uses[
                    number,
                    [scope.positions[name] for name in names if name in parameters and not parameters[name].fixed],
                ] = True
            self._penalties.append(0.5 * choice.penalty * uses.sum(axis=1))
            self._uses.append(uses)
        self._size = size

    def penalty(self, x: Array) -> Array | float:
        """The penalty of each row's choices."""
        return sum(
            (penalties[numbers] for penalties, numbers in zip(self._penalties, self._numbers(x), strict=True)), 0.0
        )

    def starts(self, x: Array, free: Array) -> tuple[Array, Array]:
        """Each row with one choice changed to each other option, after the row that it comes from."""
        owners, starts = [], []
        for position, penalties, numbers in zip(self.positions, self._penalties, self._numbers(x), strict=True):
            rows, options = np.nonzero(free[:, position, None] & (numbers[:, None] != np.arange(len(penalties))))
            owners.append(rows)
            starts.append(x[rows])
            starts[-1][:, position] = options
        return np.concatenate(owners), np.concatenate(starts)

    def dormant(self, x: Array) -> Array:
        """The choices themselves, and the parameters that only the options not chosen at `x` have."""
        optional, used = np.zeros((2, self._size), dtype=bool)
        for uses, numbers in zip(self._uses, self._numbers(x[None]), strict=True):
            optional |= uses.any(axis=0)
            used |= uses[numbers[0]]
        optional[self.positions] = True
        return optional & ~used

    def _numbers(self, x: Array) -> Array:
        return np.rint(x.T[self.positions]).astype(int)
