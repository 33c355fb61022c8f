"""The large-sample distributions of the statistics, in which the estimate is Gaussian."""

from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr

from hepfit.calculators.statistics import Q0, Statistic, statistic_named
from hepfit.core.checks import finite_number, positive_number
from hepfit.core.errors import ModelError


def deficit_depth(statistic: Statistic, q: Any, reach: Any) -> Any:
    """How many sigma the estimate lies below the tested value, which is `reach` sigma above zero, to give `q`."""
    if not statistic.bounded:
        return np.sqrt(q)
    return np.where(q > reach * reach, (q + reach * reach) / np.maximum(2 * reach, 1e-150), np.sqrt(q))


def log_tail(statistic: Statistic, q: Any, reach: Any, offset: Any) -> Any:
    """log P(Q > q), for a tested value `reach` sigma above zero and `offset` sigma above the truth."""
    excess = log_ndtr(-np.sqrt(q) - offset) if statistic.excess else None
    deficit = log_ndtr(offset - deficit_depth(statistic, q, reach)) if statistic.deficit else None
    return excess if deficit is None else deficit if excess is None else np.logaddexp(excess, deficit)


class AsymptoticDistribution:
    """The distribution of a statistic that tests `mu`, when the estimate is Normal(`mu_true`, `sigma`).

    `statistic` is "q0", "q_mu", "qtilde_mu", "t_mu" or "ttilde_mu". The formulae are those of Cowan,
    Cranmer, Gross and Vitells, arXiv:1007.1727.

    >>> f"{AsymptoticDistribution('q0').sf(25.0):.3g}"
    '2.87e-07'
    """

    def __init__(self, statistic: str, *, mu: float = 0.0, mu_true: float = 0.0, sigma: float = 1.0) -> None:
        self._statistic = statistic_named(statistic)
        mu, sigma = finite_number(mu, "mu"), positive_number(sigma, "sigma")
        if self._statistic is Q0 and mu != 0:
            raise ModelError("q0 tests mu = 0; give the true value as mu_true")
        if self._statistic.bounded and self._statistic is not Q0 and mu <= 0:
            raise ModelError(f"{statistic} tests a positive mu, not {mu:g}")
        self._reach, self._offset = mu / sigma, (mu - finite_number(mu_true, "mu_true")) / sigma

    @property
    def atom(self) -> float:
        """The probability that the statistic is exactly zero."""
        return float(self.cdf(0.0))

    def logsf(self, q: Any) -> Any:
        """log P(Q > q), accurate far into the tail."""
        return np.where(np.less(q, 0), 0.0, log_tail(self._statistic, np.maximum(q, 0), self._reach, self._offset))[()]

    def sf(self, q: Any) -> Any:
        """P(Q > q)."""
        return np.exp(self.logsf(q))

    def cdf(self, q: Any) -> Any:
        """P(Q <= q), with the atom at zero."""
        highest = np.sqrt(np.maximum(q, 0)) + self._offset if self._statistic.excess else np.inf
        lowest = (
            self._offset - deficit_depth(self._statistic, np.maximum(q, 0), self._reach)
            if self._statistic.deficit
            else -np.inf
        )
        between = np.where(lowest > 0, ndtr(-lowest) - ndtr(-highest), ndtr(highest) - ndtr(lowest))
        return np.where(np.less(q, 0), 0.0, between)[()]

    def pdf(self, q: Any) -> Any:
        """The density of the continuous part."""
        with np.errstate(all="ignore"):
            root, density = np.sqrt(q), 0.0
            if self._statistic.excess:
                density += np.exp(-0.5 * (root + self._offset) ** 2) / (2 * root)
            if self._statistic.deficit:
                depth = deficit_depth(self._statistic, np.asarray(q), self._reach)
                density += np.exp(-0.5 * (depth - self._offset) ** 2) / (
                    2 * (np.minimum(root, self._reach) if self._statistic.bounded else root)
                )
        return np.where(np.less(q, 0), 0.0, density / np.sqrt(2 * np.pi))[()]
