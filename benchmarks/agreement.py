"""Whether a peer's answer is hepfit's."""

from enum import Enum

import numpy as np
from scipy import stats

DEPTH_TOLERANCE = 0.01
POI_TOLERANCE_IN_ERRORS = 0.1
ABSOLUTE_TOLERANCES = {"pulls": 0.01, "impacts": 0.005, "q0": 0.01}
# Limits allow for the peers that interpolate between 15 points.
RELATIVE_TOLERANCES = {"error": 0.03, "constraints": 0.03, "cls": 0.01, "limits": 0.02}
# Toys differ if chance would set them so far apart less often than this, which is 3.3 sigma.
LEAST_CHANCE = 1e-3


class Verdict(Enum):
    AGREES = "agrees"
    HIGHER = "did not converge to hepfit's minimum"
    LOWER = "found a lower minimum than hepfit"
    DIFFERS = "differs"


def compare(ours, theirs):
    """The verdict on a peer's answer, and the numbers behind it."""
    if "tails" in ours:
        return _compare_toys(ours, theirs)
    for key, value in ours.items():
        if key == "error" and np.isnan(value):
            continue  # A parameter at its bound has no symmetric error.
        if np.all(np.abs(np.subtract(theirs[key], value)) <= _tolerance(key, ours, theirs)):
            continue
        if key == "depth" and np.isfinite(gap := value - theirs[key]):
            return Verdict.HIGHER if gap > 0 else Verdict.LOWER, f"by {abs(gap):.3g} in -2 ln L"
        return Verdict.DIFFERS, f"{key} {np.round(theirs[key], 5)}, hepfit {np.round(value, 5)}"
    return Verdict.AGREES, ""


def _compare_toys(ours, theirs):
    # An exact test, because a slow peer has too few toys for a Gaussian error.
    for our_counts, their_counts in zip(_counts(ours), _counts(theirs), strict=True):
        if stats.fisher_exact([our_counts, their_counts]).pvalue < LEAST_CHANCE:
            shown = (f"{np.round(answer['tails'], 4)} from {answer['toys']:,} toys" for answer in (theirs, ours))
            return Verdict.DIFFERS, "CLs+b and CLb {}, hepfit {}".format(*shown)
    return Verdict.AGREES, ""


def _counts(answer):
    """For each hypothesis, the toys in the tail and outside it."""
    return [[round(answer["toys"] * share) for share in (p, 1 - p)] for p in answer["tails"]]


def _tolerance(key, ours, theirs):
    if key == "depth":
        return DEPTH_TOLERANCE
    if key in ABSOLUTE_TOLERANCES:
        return ABSOLUTE_TOLERANCES[key]
    if key == "poi":
        return POI_TOLERANCE_IN_ERRORS * np.nan_to_num(ours["error"], nan=theirs["error"])
    return RELATIVE_TOLERANCES[key] * np.abs(ours[key])
