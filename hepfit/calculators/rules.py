"""Rules that turn the tail probabilities under signal and under background into an exclusion."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from hepfit.calculators.results import BAND_SIGMAS
from hepfit.core.checks import finite_number
from hepfit.core.errors import ModelError, unknown
from hepfit.core.typing import Array


@dataclass(frozen=True)
class Rule:
    """A signal is excluded if CLs+b, divided by CLb if the rule is `relative`, is below 1 - cl.

    With a `min_power`, background alone must also exclude it with at least that probability.
    """

    label: str
    relative: bool
    min_power: float | None = None

    def log_p(self, log_clsb: Any, log_clb: Any) -> Any:
        """The logarithm of what is compared with 1 - cl."""
        return log_clsb - log_clb if self.relative else log_clsb

    @property
    def sigmas(self) -> Array:
        """The fluctuations of the background whose limits are needed: the band's, then the power constraint's."""
        return BAND_SIGMAS if self.min_power is None else np.append(BAND_SIGMAS, ndtri(self.min_power))

    def constrained(self, limits: Array) -> Array:
        """Given the limits for `sigmas` and then any observed one: which of them stand for the band and for that."""
        own = np.delete(np.arange(len(limits)), range(len(BAND_SIGMAS), len(self.sigmas)))
        return (
            own if self.min_power is None else np.where(limits[own] < limits[len(BAND_SIGMAS)], len(BAND_SIGMAS), own)
        )


RULES = {
    "cls": Rule("CLs", relative=True),
    "clsb": Rule("CLs+b", relative=False),
    "pcl": Rule("power-constrained", relative=False, min_power=float(ndtr(-1))),
    "both": Rule("observed and median expected CLs+b", relative=False, min_power=0.5),
}


def rule_named(name: str, min_power: float | None = None) -> Rule:
    """One of `RULES`; `min_power` goes with "pcl"."""
    if name not in RULES:
        raise ModelError(unknown("rule", name, RULES))
    if min_power is None:
        return RULES[name]
    if name != "pcl" or not 0 < finite_number(min_power, "min_power") < 1:
        raise ModelError("`min_power` is a probability, and goes with rule='pcl'")
    return replace(RULES[name], label=f"power-constrained at {min_power:g}", min_power=min_power)
