"""The search for a lower minimum on the other side of a one-sided systematic."""

from __future__ import annotations

import numpy as np

from hepfit.core.typing import Array
from hepfit.model.auxiliary import AuxiliaryTerm
from hepfit.model.binned import BinnedTerm


class SecondMinima:
    def __init__(self, binned: BinnedTerm, auxiliary: AuxiliaryTerm) -> None:
        pass

    def starts(self, x: Array, counts: Array, measured: Array, free: Array) -> tuple[Array, Array]:
        return np.zeros(0, int), x[:0]
