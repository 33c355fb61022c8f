"""The part of a likelihood that comes from its constraints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepfit.core.errors import ModelError
from hepfit.core.expression import Variable
from hepfit.core.typing import Array, Selector
from hepfit.engine.expansion import ScalarExpansion, Scope
from hepfit.engine.indexing import as_selector, diagonal, square
from hepfit.engine.objective import Point
from hepfit.model.constraints import Constraint
from hepfit.model.poisson import PoissonTerms, poisson_terms, random_counts, saturated


@dataclass(frozen=True)
class _Group:
    """Constraints of one family: on the parameters `selector`, or on the expressions of `expansion`."""

    normal: bool
    columns: slice
    scale: Array
    selector: Selector
    expansion: ScalarExpansion | None

    @cached_property
    def precision(self) -> Array:
        return self.scale**-2

    def means(self, x: Array) -> Array:
        return x[:, self.selector] if self.expansion is None else self.expansion.values(self.expansion.table(x, 0))

    def terms(self, means: Array, measured: Array, exact: Array | None, stiffness: float) -> PoissonTerms:
        """The value, and derivatives by the means."""
        if self.normal:
            weight, residual = self.precision, means - measured[:, self.columns]
            slope = residual * weight
            return PoissonTerms(0.5 * np.vecdot(residual, slope), slope, weight, None)
        terms = poisson_terms(means * self.scale, measured[:, self.columns], exact, stiffness)
        return PoissonTerms(terms.value, terms.slope * self.scale, terms.weight * self.scale**2, terms.violation)


class AuxiliaryTerm:
    """All constraints. Their measurements are the columns of one array, in the order of `constraints`."""

    def __init__(self, constraints: Sequence[Constraint], scope: Scope, size: int) -> None:
        sorted_in: dict[tuple[bool, bool], list[Constraint]] = {}
        for constraint in constraints:
            direct = isinstance(constraint.mean, Variable) and constraint.mean.name == constraint.name
            sorted_in.setdefault((constraint.family == "normal", direct), []).append(constraint)
        self.constraints: list[Constraint] = []
        self._groups = []
        self.constrained, self.precision, self.column = (
            np.zeros(size, dtype=bool),
            np.zeros(size),
            np.zeros(size, dtype=int),
        )
        for (normal, direct), members in sorted_in.items():
            if direct:
                members.sort(key=lambda constraint: scope.positions[constraint.name])
            expansion = None if direct else ScalarExpansion([constraint.mean for constraint in members], scope)
            positions = (
                np.array([scope.positions[c.name] for c in members]) if expansion is None else expansion.positions
            )
            columns = slice(len(self.constraints), len(self.constraints) + len(members))
            scale = np.array([constraint.scale for constraint in members])
            self._groups.append(_Group(normal, columns, scale, as_selector(positions), expansion))
            self.constraints += members
            self.constrained[positions] = direct or self.constrained[positions]
            if normal and direct:
                self.precision[positions], self.column[positions] = (
                    scale**-2,
                    np.arange(columns.start, columns.stop),
                )
        self._columns = {constraint.name: column for column, constraint in enumerate(self.constraints)}
        self._stated = np.array([[constraint.measured(constraint.observed) for constraint in self.constraints]])
        self._decorrelation = np.eye(len(self.constraints)) if any(c.explained for c in self.constraints) else None
        for column, constraint in enumerate(self.constraints):
            for multiple, other in constraint.explained:
                if other.name not in self._columns or self.constraints[self._columns[other.name]] is not other:
                    raise ModelError(
                        f"the constraint on {other.name!r} is correlated with others; replace them together"
                    )
                self._decorrelation[column, self._columns[other.name]] = -multiple  # type: ignore[index]
        self.informative = np.array(
            [bool(scope.varying([constraint.mean])) for constraint in self.constraints], dtype=bool
        )

    def measured(self, observed: Mapping[str, float]) -> Array:
        """The row for a data set's auxiliary measurements."""
        row = self._stated.copy()
        for name, value in observed.items():
            if name in self._columns:
                row[0, self._columns[name]] = self.constraints[self._columns[name]].measured(value)
        return row if self._decorrelation is None else row @ self._decorrelation.T

    def reported(self, row: Array) -> dict[str, float]:
        """The inverse of `measured`."""
        return dict(zip(self._columns, self.in_target_units(row[None])[0].tolist(), strict=True))

    def in_target_units(self, rows: Array) -> Array:
        """Rows of measurements, back in the units of their targets."""
        rows = rows.copy() if self._decorrelation is None else np.linalg.solve(self._decorrelation, rows.T).T
        for column, constraint in enumerate(self.constraints):
            rows[:, column] = constraint.reported(rows[:, column])
        return rows

    def constant(self, row: Array) -> float:
        """What must be added to the term to make it the normalised negative log-likelihood."""
        return sum(
            float(np.log(np.sqrt(2 * np.pi) * g.scale).sum()) if g.normal else saturated(row[g.columns])
            for g in self._groups
        )

    def expected(self, x: Array) -> Array:
        """The Asimov measurements."""
        parts = [group.means(x) * (1 if group.normal else group.scale) for group in self._groups]
        return np.concatenate([np.empty((len(x), 0)), *parts], axis=1)

    def sample(self, x: Array, count: int, rng: np.random.Generator) -> Array:
        """Random measurements. Those of fixed parameters stay put: they would only make equal toys differ."""
        expected = np.broadcast_to(self.expected(x), (count, len(self.constraints)))
        drawn = np.empty(expected.shape)
        for group in self._groups:
            means = expected[:, group.columns]
            drawn[:, group.columns] = rng.normal(means, group.scale) if group.normal else random_counts(means, rng)
        return np.where(self.informative, drawn, expected)

    def value(self, x: Array, measured: Array, stiffness: float) -> Array | float:
        """The term alone."""
        return sum((group.terms(group.means(x), measured, None, stiffness).value for group in self._groups), 0.0)

    def add(self, point: Point, x: Array, measured: Array, exact: Array, stiffness: float) -> None:
        """Add the term and its derivatives to `point`."""
        curvature, own = point.curvature, None
        for group in self._groups:
            if (expansion := group.expansion) is None:
                terms = group.terms(x[:, group.selector], measured, exact, stiffness)
                own = np.zeros(x.shape) if own is None else own
                own[:, group.selector] = terms.weight
                point.gradient[:, group.selector] += terms.slope
            else:
                table = expansion.table(x, 2)
                terms, slopes = (
                    group.terms(expansion.values(table), measured, exact, stiffness),
                    expansion.jacobian(table),
                )
                point.gradient[:, group.selector] += np.vecdot(slopes, terms.slope[:, None])
                curvature.shared[square(group.selector)] += (slopes * terms.weight[..., None, :]) @ slopes.mT
                expansion.add_second(curvature.shared, table, terms.slope * exact[:, None])
            point.value += terms.value
            if terms.violation is not None:
                point.violation = terms.violation + (0 if point.violation is None else point.violation)
        if own is not None:
            shared = curvature.shared.shape[1]
            diagonal(curvature.shared)[:] += own[:, :shared]
            if curvature.local is not None:
                rows, slots, _, bins = curvature.local.shape
                curvature.local.reshape(rows, slots * slots, bins)[:, :: slots + 1] += own[:, shared:].reshape(
                    rows, slots, bins
                )
