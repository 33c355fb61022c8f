"""Constraints read as priors: each is its measurement's posterior under a prior that is flat in its mean."""

from __future__ import annotations

import itertools
import math

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.special import gammainccinv, gammaincinv, xlogy

from hepfit.core.errors import ModelError, quoted
from hepfit.core.expression import variables_in
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.model.structure import Structure

_MOST_REDRAWS = 1000
_NODES = {0: 1, 1: 128, 2: 40}
_SIGMAS = 8.0
_NEGLECTED = 1e-15


class Priors:
    """The priors of the free, constrained parameters other than the one at `poi`, cut off at their bounds.

    A Gaussian constraint gives a Gaussian, a log-normal one a log-normal, and a count m a Gamma(m + 1).
    """

    def __init__(self, structure: Structure, measured: Array, poi: int) -> None:
        self._auxiliary, self._measured, positions = structure.auxiliary, measured, structure.layout.positions
        self._columns, found = [], []
        for column, constraint in enumerate(structure.auxiliary.constraints):
            own = [positions[variable.name] for variable in variables_in([constraint.target])]
            if all(position == poi or structure.lower[position] == structure.upper[position] for position in own):
                continue
            if not isinstance(constraint.target, Parameter) or own[0] in found:
                raise ModelError(
                    f"the constraint {constraint.name!r} is no prior: a parameter needs exactly one, on itself"
                )
            self._columns.append(column)
            found.append(own[0])
        self.positions = np.array(found, dtype=int)
        self._constraints = [structure.auxiliary.constraints[column] for column in self._columns]
        self._lower, self._upper = structure.lower[self.positions], structure.upper[self.positions]
        self._correlated = any(constraint.explained for constraint in self._constraints)

    def draw(self, x: Array, count: int, rng: np.random.Generator) -> Array:
        """`count` copies of `x`, with random values of the constrained parameters."""
        values, missing = np.empty((count, len(self._columns))), np.ones((count, len(self._columns)), dtype=bool)
        for _ in range(_MOST_REDRAWS):
            rows = missing.any(axis=1)
            if not rows.any():
                return self._placed(x, values)
            size = int(rows.sum())
            means = [
                rng.normal(m, c.scale, size) if c.family == "normal" else rng.gamma(m + 1, 1 / c.scale, size)
                for c, m in zip(self._constraints, self._measured[self._columns], strict=True)
            ]
            values[rows] = np.where(missing[rows], self._parameters(np.transpose(means)), values[rows])
            missing = (values < self._lower) | (values > self._upper)
            missing |= self._correlated & missing.any(axis=1, keepdims=True)
        names = (constraint.name for constraint, bad in zip(self._constraints, missing.T, strict=True) if bad.any())
        raise ModelError(f"the priors of {quoted(names)} lie almost wholly outside their bounds")

    def nodes(self, x: Array) -> tuple[Array, Array]:
        """Copies of `x` and their weights, over which a sum is the average over the priors."""
        if len(self._columns) not in _NODES or self._correlated:
            raise ModelError("an exact sum can average over two independent priors at most; use toys")
        points, shares = leggauss(_NODES[len(self._columns)])
        axes, weights = [], []
        for c, m, lower, upper in zip(
            self._constraints, self._measured[self._columns], self._lower, self._upper, strict=True
        ):
            if c.family == "normal":
                low, high = m - _SIGMAS * c.scale, m + _SIGMAS * c.scale
            else:
                low, high = gammaincinv(m + 1, _NEGLECTED) / c.scale, gammainccinv(m + 1, _NEGLECTED) / c.scale
            low, high = (c.measured(min(max(c.reported(end), lower), upper)) for end in (low, high))
            axes.append(mean := low + (high - low) * (points + 1) / 2)
            log = -0.5 * ((mean - m) / c.scale) ** 2 if c.family == "normal" else xlogy(m, mean) - c.scale * mean
            weights.append(shares * np.exp(log - log.max()))
        weight = np.array([math.prod(entries) for entries in itertools.product(*weights)])
        return self._placed(x, self._parameters(np.array(list(itertools.product(*axes))))), weight / weight.sum()

    def _parameters(self, means: Array) -> Array:
        rows = np.tile(self._measured, (len(means), 1))
        rows[:, self._columns] = means
        return self._auxiliary.in_target_units(rows)[:, self._columns]

    def _placed(self, x: Array, values: Array) -> Array:
        placed = np.tile(x, (len(values), 1))
        placed[:, self.positions] = values
        return placed
