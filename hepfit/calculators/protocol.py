"""All that a calculator knows of a model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Protocol, Self

import numpy as np

from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.engine.curvature import Curvature
from hepfit.engine.objective import Objective, Task


class Likelihood(Objective, Protocol):
    """A negative log-likelihood for each of a batch of data sets, and ways to make more data."""

    @property
    def positions(self) -> Mapping[str, int]:
        """Where each parameter sits in a vector."""

    @property
    def unconstrained(self) -> Array:
        """Which parameters have no auxiliary measurement of their own."""

    @property
    def excluded(self) -> Mapping[str, float]:
        """The number of events that lay outside each channel's range."""

    def __len__(self) -> int: ...

    def names(self, chosen: Array) -> tuple[str, ...]:
        """The parameters that a mask over the vector picks."""

    def bends(self, name: str) -> bool:
        """Whether a yield depends on the parameter other than linearly."""

    def task(self) -> Task:
        """The fit of each data set, with the declared start and bounds."""

    def score_variance(self, x: Array) -> Curvature | None:
        """The variance of the gradient, if the first data set is weighted."""

    def asimov(self, x: Array) -> Self:
        """The data set in which every measurement has its expected value at `x`."""

    def sample(self, x: Array, count: int, rng: np.random.Generator) -> Self:
        """Random data sets at `x`."""

    @property
    def toy_block(self) -> int:
        """How many toys to make and fit at a time."""

    def sample_from_priors(self, x: Array, poi: int, count: int, rng: np.random.Generator) -> Self:
        """Random data sets, with the constrained parameters other than `poi` drawn from their priors."""

    def outcomes(self, x: Array, prior_poi: int | None) -> tuple[Self, Array]:
        """All likely data sets and their probabilities; averaged over the priors if `prior_poi` is given."""

    def ratio_terms(self, pair: Array, truths: Array) -> tuple[Array, Array, Array, Array]:
        """The log-likelihood ratio of the two rows of `pair`, as a sum over bins and quadrature nodes.

        Returns the weight of an event in each; their expected counts for each row of `pair` and then of
        `truths`; and the weights of the first data set's events, with the number that have each.
        """

    def prior_points(self, x: Array, poi: int, rng: np.random.Generator) -> tuple[Array, Array, bool]:
        """Copies of `x` and their shares, which average over the priors; and whether they are random."""

    def distinct(self) -> tuple[Self, Array]:
        """One of each kind of data set, and how many there are of it."""

    def adopt(self, sets: Self) -> Self:
        """The data sets of another model with the same channels, under this one."""

    def joined(self, *others: Self) -> Self:
        """This one's data sets followed by those of `others`."""

    def check(self, x: Array) -> None:
        """Raise an error that says why the first data set's likelihood is undefined at `x`, if it is."""


class StatisticalModel(Protocol):
    """Something that gives a likelihood for data."""

    @property
    def poi(self) -> str | None:
        """The name of the parameter of interest."""

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """All parameters, by name."""

    @property
    def channels(self) -> Mapping[str, Any]:
        """The independent parts of the data, by name."""

    def likelihood(
        self, data: Any = None, *, varying: Collection[str] = (), scanned: Collection[str] = ()
    ) -> Likelihood:
        """The likelihood of `data`, in which `varying` can be fitted and `scanned` set, even if they are fixed."""

    def select(self, *channels: str) -> StatisticalModel:
        """The model of some channels alone."""
