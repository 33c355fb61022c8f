"""Pseudo-experiments under one hypothesis, made and fitted in blocks that do not depend on who runs them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from hepfit.calculators.batch import statistic_of_each
from hepfit.calculators.fits import Question
from hepfit.calculators.protocol import Likelihood
from hepfit.calculators.sampled import SampledDistribution
from hepfit.calculators.statistics import Statistic
from hepfit.core.typing import Array


@dataclass(frozen=True, eq=False)
class Ensemble:
    """`count` toys at the parameters `truth`, or all possible outcomes if `count` is `None`.

    Block i draws from the seed sequence (`entropy`, `stream`, i), so the result depends on nothing else.

    Attributes
    ----------
    anchor
        The observed value of the statistic, with which ties are counted exactly.
    from_priors
        Draw the constrained parameters from their priors, instead of fluctuating their measurements.
    proposals
        For importance sampling: parameter vectors, the first of them `truth`, that share the toys equally.
    """

    question: Question
    statistic: Statistic
    tested: float
    truth: Array
    anchor: float
    count: int | None
    entropy: int = 0
    stream: tuple[int, ...] = ()
    from_priors: bool = False
    proposals: Array | None = None

    @property
    def blocks(self) -> int:
        """The number of blocks."""
        return 1 if self.count is None else -(-self.count // self.question.likelihood.toy_block)

    def size(self, block: int) -> int:
        """The number of toys in one block."""
        full = self.question.likelihood.toy_block
        return min(full, (self.count or 0) - block * full)

    @cached_property
    def empty(self) -> SampledDistribution:
        """The distribution before any block has run."""
        true_value, nothing = float(self.truth[self.question.position]), np.empty(0)
        toys = None if self.count is None else 0
        return SampledDistribution(
            self.statistic.name,
            self.tested,
            true_value,
            toys,
            0,
            self.anchor,
            nothing.astype(np.int64),
            nothing,
            nothing,
            nothing,
        )

    def run(self, block: int) -> SampledDistribution:
        """The distribution over one block."""
        if self.count is None:
            outcomes, probability = self.question.likelihood.outcomes(
                self.truth, self.question.position if self.from_priors else None
            )
            q = self._statistic(outcomes)
            good = ~np.isnan(q)
            return self.empty.filled(q[good], probability[good], probability[good] ** 2, None, int((~good).sum()))
        rng = np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=(*self.stream, block)))
        toys, copies = self._toys(self.size(block), rng).distinct()
        q, weights = self._statistic(toys), self._weights(toys)
        good = ~np.isnan(q)
        sums = (copies * weights)[good], (copies * weights**2)[good]
        return self.empty.filled(q[good], *sums, int(copies[good].sum()), int(copies[~good].sum()))

    def _toys(self, size: int, rng: np.random.Generator) -> Likelihood:
        likelihood = self.question.likelihood
        if self.from_priors:
            return likelihood.sample_from_priors(self.truth, self.question.position, size, rng)
        if self.proposals is None:
            return likelihood.sample(self.truth, size, rng)
        sizes = rng.multinomial(size, np.full(len(self.proposals), 1 / len(self.proposals)))
        first, *others = (likelihood.sample(x, n, rng) for x, n in zip(self.proposals, sizes, strict=True) if n)
        return first.joined(*others)

    def _weights(self, toys: Likelihood) -> Array:
        """The probability of each toy under the truth, over that under the mixture of proposals."""
        if self.proposals is None:
            return np.ones(len(toys))
        with np.errstate(all="ignore"):
            rows = np.arange(len(toys))
            log_likelihoods = np.array([-toys.value(np.tile(x, (len(toys), 1)), rows, 0.0) for x in self.proposals])
        log_likelihoods = np.nan_to_num(log_likelihoods, nan=-np.inf, neginf=-np.inf)
        return len(self.proposals) * np.exp(log_likelihoods[0] - logsumexp(log_likelihoods, axis=0))

    def _statistic(self, toys: Likelihood) -> Array:
        return statistic_of_each(self.question, self.statistic, self.tested, toys, self.truth)
