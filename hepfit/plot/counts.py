"""Error bars and pulls of observed counts. A variance of NaN marks a count that is not weighted."""

import numpy as np
from scipy.special import gammainccinv, gammaincinv, kl_div

from hepfit.core.result import ONE_SIGMA
from hepfit.core.typing import Array


def error_bars(counts: Array, variances: Array) -> Array:
    """The lengths below and above: Garwood's central 68.27% interval, or the root of the variance.

    >>> error_bars(np.array([0.0, 1.0, 5.0]), np.array([np.nan, np.nan, 4.0])).round(3).tolist()
    [[0.0, 0.827, 2.0], [1.841, 2.3, 2.0]]
    """
    tail = (1 - ONE_SIGMA) / 2
    lower, upper = np.where(counts > 0, gammaincinv(counts, tail), 0.0), gammainccinv(counts + 1, tail)
    # The interval of a small fractional count, as in Asimov data, still has to hold that count.
    return np.where(np.isnan(variances), np.maximum([counts - lower, upper - counts], 0), np.sqrt(variances))


def pulls(counts: Array, expected: Array, variances: Array) -> Array:
    """The signed root of each bin's Poisson deviance, 2 (m - n + n ln(n / m)), for n seen and m expected.

    Weighted data give (n - m) / sqrt(variance). An empty bin has no variance of its own, and takes that
    of m events with the typical weight.
    """
    expected, weighted = np.maximum(expected, 0), ~np.isnan(variances)
    typical_weight = variances[weighted].sum() / (np.abs(counts[weighted]).sum() or 1)
    errors = np.sqrt(np.where(variances > 0, variances, typical_weight * expected))
    sizes = np.where(
        weighted,
        abs(counts - expected) / np.where(errors > 0, errors, np.inf),
        np.sqrt(2 * np.maximum(kl_div(counts, expected), 0)),
    )
    return np.copysign(sizes, counts - expected)
