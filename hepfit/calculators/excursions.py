"""How often a scanned statistic exceeds a high level, from how often it crosses a low one.

Gross and Vitells, arXiv:1005.1891, for one dimension; Vitells and Gross, arXiv:1105.4355, for two.
"""

from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr, owens_t

from hepfit.core.typing import Array

_CORRELATIONS = np.cos(np.linspace(np.pi, 0, 2001))
# The mean square difference of the positive parts of two standard normal variables with those correlations.
_DIFFERENCES = 1 - (_CORRELATIONS * np.arccos(-_CORRELATIONS) + np.sqrt(1 - _CORRELATIONS**2)) / np.pi


def count_upcrossings(values: Any, level: float) -> Any:
    """How often `values` rise above `level` along their last axis.

    >>> int(count_upcrossings([2, 0, 1, 0, 3], 0.5))
    2
    """
    above = np.asarray(values) > level
    return np.count_nonzero(~above[..., :-1] & above[..., 1:], axis=-1)


def euler_characteristic(mask: Any) -> Any:
    """Vertices - edges + faces of the marked points of a grid, the last two axes: its islands less their lakes.

    >>> int(euler_characteristic([[1, 1, 1], [1, 0, 1], [1, 1, 1]]))
    0
    """
    vertices = np.asarray(mask, dtype=bool)
    across, down = vertices[..., :, 1:] & vertices[..., :, :-1], vertices[..., 1:, :] & vertices[..., :-1, :]
    faces = across[..., 1:, :] & across[..., :-1, :]
    return sum(
        sign * np.count_nonzero(part, axis=(-2, -1))
        for sign, part in ((1, vertices), (-1, across), (-1, down), (1, faces))
    )


def upcrossing_bound(q: Any, upcrossings: Any, level: float, *, dof: int = 1, one_sided: bool = True) -> Any:
    """An upper bound on the global p-value of `q`, from the mean number of `upcrossings` of `level`.

    It is tight for large `q`, and can exceed 1 for small.
    """
    local = chdtrc(dof, q) / (2 if one_sided else 1)
    return local + upcrossings * np.exp(-(q - level) / 2) * (1 if dof == 1 else (q / level) ** ((dof - 1) / 2))


def euler_coefficients(levels: Any, characteristics: Any) -> Array:
    """N1 and N2, along the first axis, from the Euler characteristic of q0 above each of `levels`.

    Two levels determine them. More are fitted, each with the weight of a Poisson count.
    """
    u = np.asarray(levels, dtype=float)
    design = np.exp(-u / 4)[:, None] * np.column_stack([np.ones_like(u), np.sqrt(u)])
    return np.linalg.lstsq(design, ((np.transpose(characteristics) - ndtr(-np.sqrt(u))) * np.exp(u / 4)).T, rcond=None)[
        0
    ]


def expected_euler(q: Any, coefficients: Any) -> Any:
    """The mean Euler characteristic of q0 above `q`, which for large `q` is the global p-value."""
    return ndtr(-np.sqrt(q)) + np.exp(-q / 2) * (coefficients[0] + coefficients[1] * np.sqrt(q))


def mismatch(first: Array, second: Array, least_power: float = 0.0) -> Array:
    """The mean square difference between the significances at two points, over the scans along the first axis.

    It is scaled so as to be about 1 - correlation for close points, and 0.68 for independent ones. The scale is
    the mean of the sum of both squares, which is 1 asymptotically, or `least_power` if that is more.
    """
    power = np.maximum((first**2 + second**2).sum(axis=0), least_power * len(first))
    return ((first - second) ** 2).sum(axis=0) / np.where(power > 0, power, 1)


def chain_bound(z: float, mismatches: Array) -> float:
    """An upper bound on the global p-value of `z` for separate points, given the mismatches along a tree of them.

    Each link adds the probability that one end is above `z` and the other below. For close points that is
    the number of upcrossings, and for independent ones a whole trial.
    """
    correlation = np.interp(mismatches, _DIFFERENCES[::-1], _CORRELATIONS[::-1])
    with np.errstate(divide="ignore"):
        return float(ndtr(-z) + 2 * owens_t(z, np.sqrt((1 - correlation) / (1 + correlation))).sum())
