"""The distribution of a statistic by toys or by exact summation, as the calculators ask for it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from hepfit.calculators.batch import statistic_of_each
from hepfit.calculators.checkpoint import Checkpoint, seed_of_run
from hepfit.calculators.ensemble import Ensemble
from hepfit.calculators.fits import Question
from hepfit.calculators.importance import proposals_for
from hepfit.calculators.origin import Fingerprint, Origin
from hepfit.calculators.protocol import StatisticalModel
from hepfit.calculators.running import run_ensembles
from hepfit.calculators.sampled import SampledDistribution
from hepfit.calculators.statistics import ALL_STATISTICS, FIXED_RATIO, Q0, RATIO, Statistic, statistic_named
from hepfit.core.checks import finite_number, whole_number
from hepfit.core.errors import FitError, ModelError, quoted, unknown
from hepfit.core.typing import Array, Seed
from hepfit.core.variables import Parameter
from hepfit.engine.progress import Tally

Toys = int | Literal["exact"]

_MOST_NAMES = 5


class ToyOptions(TypedDict, total=False):
    """The keywords that go with `toys`.

    Attributes
    ----------
    rng
        A seed. It gives the same result for any number of workers.
    nuisance
        "conditional" generates at the fit to the observed data under each hypothesis, and fluctuates the
        auxiliary measurements. "prior" draws the constrained parameters from their priors instead.
    importance
        Put most toys near the observed value and weight them, for tails that plain toys cannot reach.
    n_jobs, client
        The number of processes on this machine, -1 for all cores; or a Dask client.
    checkpoint
        A folder in which progress is saved, and from which a run that was stopped goes on, with its seed.
    """

    rng: Seed
    nuisance: Literal["conditional", "prior"]
    importance: bool
    n_jobs: int
    client: Any
    checkpoint: str | os.PathLike[str] | None


def split_nuisances(question: Question, *, from_priors: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The free nuisance parameters that are averaged over their priors, and the other free ones."""
    likelihood, task = question.likelihood, question.task(0.0)
    free = task.lower[0] < task.upper[0]
    free[question.position] = False
    if not from_priors:
        return (), likelihood.names(free)
    points = likelihood.prior_points(likelihood.start, question.position, np.random.default_rng(0))[0]
    averaged = np.ptp(points, axis=0) > 0
    if not averaged.any():
        raise ModelError(
            'nuisance="prior" needs a free nuisance parameter with a constraint on itself, and there is none'
        )
    return likelihood.names(averaged), likelihood.names(free & ~averaged)


def nuisance_flags(text: str, names: tuple[str, ...]) -> tuple[str, ...]:
    """A flag that says `text` about the parameters, if there are any."""
    listed = quoted(names) if len(names) <= _MOST_NAMES else f"{len(names)} nuisance parameters"
    return (f"{text}: {listed}",) * bool(names)


class Sampler:
    """Makes and runs the ensembles for one question."""

    def __init__(self, question: Question, toys: Toys, options: ToyOptions) -> None:
        self.question, self._options = question, options
        self.count = None if toys == "exact" else whole_number(toys, '`toys`, unless it is "exact",', 1)
        nuisance, rng = options.get("nuisance", "conditional"), options.get("rng")
        if nuisance not in ("conditional", "prior"):
            raise ModelError(unknown("treatment of nuisance parameters", nuisance, ("conditional", "prior")))
        self._from_priors, self._importance = nuisance == "prior", options.get("importance", False)
        if self._importance and (self._from_priors or self.count is None):
            raise ModelError("importance sampling goes neither with priors nor with an exact sum")
        if question.likelihood.score_variance(question.likelihood.start) is not None:
            raise ModelError("toys cannot imitate weighted data, because the model does not predict their weights")
        held = split_nuisances(question, from_priors=True)[1] if self._from_priors else ()
        self._flags = nuisance_flags("without a prior, so generated at the fit to the data", held)
        folder = options.get("checkpoint")
        self.entropy = seed_of_run(rng, folder)
        self._checkpoint = None if folder is None else Checkpoint(folder, self._fingerprint)
        self._tally = Tally("toys")

    @classmethod
    def of(cls, question: Question, toys: Toys | None, options: ToyOptions) -> Sampler | None:
        """A sampler if toys are asked for."""
        for name in options.keys() - ToyOptions.__optional_keys__:
            raise TypeError(unknown("keyword", name, ToyOptions.__optional_keys__))
        if toys is None and (
            needing := [name for name in ("nuisance", "importance", "checkpoint") if options.get(name)]
        ):
            raise ModelError(f"{quoted(needing)} has no meaning without `toys`")
        return None if toys is None else cls(question, toys, options)

    @property
    def label(self) -> str:
        """The method, in a few words."""
        source = "exact sum" if self.count is None else f"{self.count} {'importance-sampled ' * self._importance}toys"
        return source + " over priors" * self._from_priors

    def observed(self, statistic: Statistic, tested: float, start: Array) -> float:
        """The statistic of the observed data, computed just as that of a toy is, so that they can tie."""
        (q,) = statistic_of_each(self.question, statistic, tested, self.question.likelihood, start)
        if np.isnan(q):
            raise FitError(f"the fit of the observed data for {self.question.poi} = {tested:g} did not converge")
        return float(q)

    def ensemble(self, statistic: Statistic, tested: float, truth: Array, anchor: float, repeat: int = 0) -> Ensemble:
        """The toys at `truth`. Their random numbers differ for each hypothesis, tested value and `repeat`."""
        if self._importance and statistic in (RATIO, FIXED_RATIO):
            raise ModelError("importance sampling does not go with L(s+b) / L(b); the FFT gives its far tails")
        true_value = truth[self.question.position]
        stream = (*np.array([tested + 0.0, true_value + 0.0]).view(np.uint32).tolist(), repeat)
        far = self._importance and true_value == tested and 0 < anchor < np.inf
        proposals = proposals_for(self.question, statistic, truth, anchor) if far else None
        return Ensemble(
            self.question,
            statistic,
            tested,
            truth,
            anchor,
            self.count,
            self.entropy,
            stream,
            self._from_priors,
            proposals,
        )

    def run(self, ensembles: Sequence[Ensemble]) -> list[SampledDistribution]:
        """The distribution over each ensemble."""
        options = self._options
        distributions = run_ensembles(
            ensembles, options.get("n_jobs", 1), options.get("client"), self._checkpoint, self._tally
        )
        if not all(len(distribution.cells) for distribution in distributions):
            raise FitError("the fit of every toy failed")
        sampling = "priors" if self._from_priors else "importance" if self._importance else "conditional"
        origin = Origin(self._fingerprint, sampling, () if self.count is None else (self.entropy,), self._flags)
        return [replace(distribution, origin=origin) for distribution in distributions]

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.question)


def sample_statistic(
    model: StatisticalModel,
    statistic: str,
    *,
    toys: Toys,
    mu: float = 0.0,
    mu_true: float | None = None,
    data: Any = None,
    threshold: float = 0.0,
    poi: str | Parameter | None = None,
    **options: Unpack[ToyOptions],
) -> SampledDistribution:
    """The distribution of a statistic that tests `mu`, when the truth is `mu_true` (by default `mu` too).

    The other parameters have their declared values, or those that fit `data`. `threshold` is the value whose
    tail matters: ties with it are exact, and importance sampling aims at it.

    >>> import hepfit as hf
    >>> model = hf.Model(hf.Parameter("s", 1.0) + 3, poi="s")
    >>> round(sample_statistic(model, "q0", toys="exact").tail(1e-6).p, 4)  # P(n >= 4)
    0.3528
    """
    question, chosen = Question(model, data, poi, "newton"), statistic_named(statistic, ALL_STATISTICS)
    mu = finite_number(mu, "mu")
    mu_true = mu if mu_true is None else finite_number(mu_true, "mu_true")
    if (chosen is Q0 and mu != 0) or (chosen.bounded and mu < 0):
        raise ModelError(f"{statistic} cannot test the value {mu:g}; give the true value as mu_true")
    sampler = Sampler.of(question, toys, options) or Sampler(question, toys, options)
    return sampler.run([sampler.ensemble(chosen, mu, question.truth(mu_true), finite_number(threshold, "threshold"))])[
        0
    ]
