"""The five profile-likelihood statistics of Cowan, Cranmer, Gross and Vitells (arXiv:1007.1727)."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.core.errors import ModelError, unknown


@dataclass(frozen=True)
class Statistic:
    """A likelihood ratio that counts an `excess` of the estimate over the tested value, a `deficit`, or both.

    A `bounded` one refers the likelihood to the best fit with the parameter at zero or above.
    """

    name: str
    bounded: bool
    excess: bool
    deficit: bool

    @property
    def lower_bound(self) -> float:
        """The bound on the parameter of interest in the free fit."""
        return 0.0 if self.bounded else -np.inf

    def counts(self, estimate: Any, tested: Any) -> Any:
        """Whether the ratio counts against `tested`; otherwise the statistic is zero."""
        return np.where(estimate > tested, self.excess, self.deficit)


Q0 = Statistic("q0", bounded=True, excess=True, deficit=False)
STATISTICS = {
    statistic.name: statistic
    for statistic in (
        Q0,
        Statistic("q_mu", bounded=False, excess=False, deficit=True),
        Statistic("qtilde_mu", bounded=True, excess=False, deficit=True),
        Statistic("t_mu", bounded=False, excess=True, deficit=True),
        Statistic("ttilde_mu", bounded=True, excess=True, deficit=True),
    )
}
# -2 ln(L(mu) / L(0)), with the nuisance parameters profiled in each or fixed at their declared values.
RATIO = Statistic("ratio", bounded=True, excess=False, deficit=True)
FIXED_RATIO = Statistic("fixed_ratio", bounded=True, excess=False, deficit=True)
ALL_STATISTICS = STATISTICS | {statistic.name: statistic for statistic in (RATIO, FIXED_RATIO)}
FOR_UPPER_LIMITS = ("qtilde_mu", "q_mu")
FOR_INTERVALS = ("t_mu", "ttilde_mu")


def statistic_named(name: str, allowed: Collection[str] = STATISTICS) -> Statistic:
    """One of the `allowed` statistics."""
    if name not in allowed:
        raise ModelError(unknown("suitable statistic", name, allowed))
    return ALL_STATISTICS[name]
