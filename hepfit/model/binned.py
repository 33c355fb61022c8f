"""The part of a likelihood that comes from all its binned channels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepfit.core.expression import total
from hepfit.core.typing import Array
from hepfit.engine.curvature import Curvature
from hepfit.engine.expansion import Coefficients, PointwiseExpansion, Scope
from hepfit.engine.objective import Point
from hepfit.model.counts import BinErrors, CountLaw
from hepfit.model.layout import Layout
from hepfit.model.plan import ChannelPlan
from hepfit.model.templates import TemplateBlock, Yields


@dataclass(frozen=True)
class _Formula:
    """The bin contents of a channel's PDFs whose shapes vary. Without a yield they take the observed total."""

    bins: slice
    extended: bool
    expansion: PointwiseExpansion
    fixed: list[Array]


@dataclass(slots=True)
class Prediction:
    """Expected counts as (rows, bins), with what their derivatives are made from."""

    expected: Array
    yields: Yields
    formulae: list[tuple[Coefficients, Array]]


class BinnedTerm:
    """The terms of every bin."""

    def __init__(self, plans: Sequence[ChannelPlan], layout: Layout, scope: Scope) -> None:
        self.layout = layout
        self.law = CountLaw(plans, layout)
        self.templates = TemplateBlock(plans, layout, scope)
        self.always_empty = self.templates.always_empty & ~layout.padding & self.law.poisson
        self._formulae = []
        for plan in plans:
            if plan.components:
                box, bins = plan.box, layout.bin_ranges[plan.channel.name]
                expansion = PointwiseExpansion(
                    plan.share * total(c.weight * c.shape.marginal(box) for c in plan.components), scope
                )
                self._formulae.append(_Formula(bins, plan.channel.extended, expansion, expansion.fixed_columns([])))
                self.always_empty[bins] = False
        self._padding = layout.padding.astype(float)
        copies = np.flatnonzero(layout.slot_sources < layout.shared)
        self._copies = None
        if len(copies):
            self._copies = np.zeros((len(layout.slot_sources), layout.shared))
            self._copies[copies, layout.slot_sources[copies]] = 1

    def predict(self, x: Array, counts: Array, order: int = 0) -> Prediction:
        """The expected counts, prepared for derivatives up to `order`."""
        yields = self.templates.yields(x, order)
        expected, formulae = yields.sums[:, 0] + self._padding, []
        for formula in self._formulae:
            coefficients = formula.expansion.coefficients(x, order)
            stack = formula.expansion.points(coefficients, formula.fixed, expected[:, formula.bins].shape)
            if not formula.extended:
                stack *= counts[:, formula.bins].sum(axis=1, keepdims=True)
            expected[:, formula.bins] += stack[0]
            formulae.append((coefficients, stack[1:]))
        return Prediction(expected, yields, formulae)

    def jacobian(self, prediction: Prediction) -> Array:
        """As (rows, 1 + slots, bins, shared): the counts' derivatives, then theirs by each per-bin factor."""
        jacobian = self.templates.jacobian(prediction.yields)
        for formula, (coefficients, basis) in zip(self._formulae, prediction.formulae, strict=True):
            expansion = formula.expansion
            slopes = basis[: expansion.first_size].transpose(1, 2, 0) @ expansion.first(coefficients).mT
            jacobian[:, 0, formula.bins][..., expansion.selector] += slopes
        return jacobian

    def value(self, x: Array, counts: Array, errors: BinErrors | None, stiffness: float) -> Array:
        """Half the deviance."""
        return self.law.terms(self.predict(x, counts).expected, counts, errors, None, stiffness).value

    def evaluate(
        self, x: Array, counts: Array, errors: BinErrors | None, exact: Array, stiffness: float, *, score: bool = False
    ) -> Point:
        """Half the deviance with its derivatives. With `score`, the matrix is the variance of the gradient."""
        rows, second_order = len(x), bool(np.count_nonzero(exact))
        prediction = self.predict(x, counts, 1 + second_order)
        terms = self.law.terms(prediction.expected, counts, errors, exact, stiffness)
        weight = terms.weight
        if score and errors is not None:
            weight = np.where(np.isnan(errors.variances), weight, errors.variances * weight**2)
        derivatives = self.jacobian(prediction)
        jacobian = derivatives[:, 0]
        weighted = jacobian * weight[:, :, None]
        gradient = (terms.slope[:, None] @ jacobian)[:, 0]
        curvature = Curvature(jacobian.mT @ weighted)
        residual = terms.slope * exact[:, None] if second_order else None
        if residual is not None:
            self.templates.add_second(curvature.shared, prediction.yields, residual)
            for formula, (coefficients, basis) in zip(self._formulae, prediction.formulae, strict=True):
                formula.expansion.add_second(
                    curvature.shared, coefficients, np.vecdot(basis, residual[:, formula.bins]).T
                )
        if self.layout.slots:
            by_slot = prediction.yields.sums[:, 1:]
            gradient = np.concatenate([gradient, (by_slot * terms.slope[:, None]).reshape(rows, -1)], axis=1)
            curvature.cross = by_slot[..., None] * weighted[:, None]
            curvature.local = (by_slot * weight[:, None])[:, :, None] * by_slot[:, None]
            if residual is not None:
                curvature.cross += derivatives[:, 1:] * residual[:, None, :, None]
                if self.templates.slots_overlap:
                    curvature.local += self.templates.slot_pairs(prediction.yields) * residual[:, None, None]
            if self._copies is not None:
                _credit_copies(self._copies, gradient, curvature.shared, curvature.cross, curvature.local)
        return Point(terms.value, gradient, curvature, terms.violation, (x, prediction, terms.slope))


def _credit_copies(copies: Array, gradient: Array, shared: Array, cross: Array, local: Array) -> None:
    """Hand the derivatives by slots that are copies of shared parameters on to those parameters."""
    rows, slots, bins, size = cross.shape
    gradient[:, :size] += gradient[:, size:] @ copies
    shared += cross.reshape(rows, slots * bins, size).mT @ copies
    cross += np.einsum("rlmb,mbp->rlbp", local, copies.reshape(slots, bins, size))
    shared += copies.T @ cross.reshape(rows, slots * bins, size)
