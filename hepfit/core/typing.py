"""Type aliases shared by every layer."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Selector: TypeAlias = slice | Array
Seed: TypeAlias = int | np.random.SeedSequence | np.random.Generator | None
