"""Rules that turn the tail probabilities under signal and under background into the one that excludes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hepfit.core.errors import ModelError, unknown


@dataclass(frozen=True)
class Rule:
    """`log_p(log CLs+b, log CLb)` excludes when it is below log(1 - cl). Some rules can exclude every signal."""

    label: str
    log_p: Callable[[Any, Any], Any]
    can_be_empty: bool


RULES = {
    "cls": Rule("CLs", lambda log_clsb, log_clb: log_clsb - log_clb, can_be_empty=False),
    "clsb": Rule("CLs+b", lambda log_clsb, log_clb: log_clsb, can_be_empty=True),
}


def rule_named(name: str) -> Rule:
    """One of `RULES`."""
    if name not in RULES:
        raise ModelError(unknown("rule", name, RULES))
    return RULES[name]
