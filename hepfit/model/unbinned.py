"""The part of a likelihood that comes from one unbinned channel."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from hepfit.core.errors import DataError, ModelError, located
from hepfit.core.typing import Array
from hepfit.engine.expansion import Coefficients, PointwiseExpansion, ScalarExpansion, Scope
from hepfit.engine.indexing import some, square
from hepfit.engine.objective import Point
from hepfit.engine.primitives import held
from hepfit.model.events import CHUNK, EventBatch
from hepfit.model.plan import ChannelPlan
from hepfit.model.walls import DensityWall
from hepfit.pdfs.sampling import quadrature_points, resolve, sample_by_rejection
from hepfit.pdfs.sums import Sum

_ONES = np.ones(CHUNK)
_FEW = 10


class UnbinnedTerm:
    """yield - sum of weight * log(yield * density) over the events, as in RooFit; without a yield, only the sum."""

    def __init__(self, plan: ChannelPlan, scope: Scope) -> None:
        self.channel, self._components = plan.channel, plan.components
        self.pdf = Sum([component.shape * component.weight for component in plan.components], name=plan.channel.name)
        self._names = [observable.name for observable in self.channel.observables]
        self._intensity = self.pdf.intensity({}) * plan.share
        region = self.channel.region
        self._observable = (
            self._intensity if region is None else self._intensity * region.indicator(self.channel.observables)
        )
        self._log_density = PointwiseExpansion(self._intensity, scope, self._names, logarithmic=True)
        self._yield = plan.in_region
        proofs = [component.shape.witnesses for component in plan.components]
        witnesses = [*self.pdf.weights, *(witness for proof in proofs for witness in proof or ())]
        self._weights = ScalarExpansion([self._yield, *map(held, witnesses)], scope)
        self._provable = all(proof is not None for proof in proofs)
        self._wall = DensityWall(self._intensity, self.channel.observables, scope)
        self._volume = math.prod(observable.high - observable.low for observable in self.channel.observables)

    def value(self, x: Array, events: EventBatch, datasets: Array, stiffness: float) -> Array:
        """The term alone."""
        sums, _ = self._sum(self._log_density.coefficients(x, 0), events, datasets, events.weights)
        weights = self._weights.values(self._weights.table(x, 0))
        value = weights[:, 0] * self.channel.extended - sums[:, 0]
        if self._may_be_negative(weights):
            value += self._wall.penalty(x, self._wall_scale(events, datasets), stiffness)
        return value  # type: ignore[no-any-return]

    def add(self, point: Point, x: Array, events: EventBatch, datasets: Array, exact: Array, stiffness: float) -> None:
        """Add the term and its derivatives to `point`."""
        expansion, hessian, chosen = self._log_density, point.curvature.shared, np.count_nonzero(exact)
        order = 2 if chosen else 1
        coefficients = expansion.coefficients(x, order)
        sums, gram = self._sum(coefficients, events, datasets, events.weights)
        first = expansion.first(coefficients)
        outer = first @ gram @ first.mT
        point.value -= sums[:, 0]
        point.gradient[:, expansion.selector] -= np.vecdot(first, sums[:, None, 1 : 1 + expansion.first_size])
        if chosen:
            expansion.add_second(
                hessian, coefficients, sums[:, 1:] * (-1.0 if chosen == len(x) else -1.0 * exact[:, None])
            )

        table = self._weights.table(x, order)
        weights = self._weights.values(table)
        if self.channel.extended:
            point.value += weights[:, 0]
            point.gradient[:, self._weights.selector] += self._weights.jacobian(table)[:, :, 0]
            if chosen and self._weights.curved:
                self._weights.add_second(hessian, table, exact[:, None] * np.eye(1, weights.shape[1]))
            if chosen < len(exact):
                # The events stand in for the Fisher integral once they are scaled to the expected number.
                ratio = weights[:, 0] / events.totals[datasets]
                outer *= np.where(exact | ~(ratio > 0) | np.isinf(ratio), 1, ratio)[:, None, None]
        hessian[square(expansion.selector)] += outer
        if self._may_be_negative(weights):
            self._wall.add(point, x, self._wall_scale(events, datasets), exact, stiffness)

    def add_score_variance(self, matrix: Array, x: Array, events: EventBatch, gain: float) -> None:
        """Add the variance of the gradient for the first data set, estimated from its events."""
        expansion = self._log_density
        coefficients = expansion.coefficients(x, 1)
        _, gram = self._sum(
            coefficients,
            events,
            np.zeros(1, dtype=int),
            events.weights if events.variances is None else events.variances,
        )
        first = expansion.first(coefficients)
        matrix[square(expansion.selector)] += gain**2 * first @ gram @ first.mT

    def expected_events(self, values: Mapping[str, float], observed: float) -> float:
        """The yield; a channel without one keeps its `observed` number of events."""
        events = self._yield.evaluate(values) if self.channel.extended else observed
        if not events >= 0:
            self.pdf.check(values)
            raise ModelError(f"the expected number of events is {events:g}")
        return events  # type: ignore[no-any-return]

    def asimov(self, values: Mapping[str, float], observed: float) -> EventBatch:
        """Weighted events at quadrature nodes, over which a sum is the expectation of that over random events."""
        self._check_density(values)
        points, weights = quadrature_points(self._observable, self.channel.observables, values)
        weights = weights if self.channel.extended else weights * observed
        return EventBatch([points[name][None] for name in self._names], weights[None], np.array([len(weights)]))

    def sample(self, values: Mapping[str, float], observed: float, count: int, rng: np.random.Generator) -> EventBatch:
        """`count` random data sets."""
        events = self.expected_events(values, observed)
        self._check_density(values)
        sizes = rng.poisson(events, count) if self.channel.extended else np.full(count, round(events))
        if not sizes.any():
            drawn = dict.fromkeys(self._names, np.empty(0))
        elif self.channel.region is None:
            drawn = self.pdf.draw(int(sizes.sum()), values, rng)
        else:
            drawn = sample_by_rejection(self._observable, self.channel.observables, int(sizes.sum()), values, rng)
        return EventBatch.ragged([drawn[name] for name in self._names], None, sizes)

    def check(self, values: Mapping[str, float], events: EventBatch) -> None:
        """Raise an error that says why the term is undefined at `values`, if it is."""
        self._check_density(values)
        columns = dict(zip(self._names, events.dataset(0)[0], strict=True))
        impossible = np.broadcast_to(
            ~(np.asarray(self._intensity.evaluate({**values, **columns})) > 0), events.sizes[0]
        )
        if impossible.any():
            at = ", ".join(f"{name} = {column[np.argmax(impossible)]:g}" for name, column in columns.items())
            raise DataError(f"the density is zero at {impossible.sum()} events, the first at {at}")

    def _check_density(self, values: Mapping[str, float]) -> None:
        self.pdf.check(values)
        if len(self._names) == 1 and (culprits := self._culprits(values)):
            with located(culprits):
                resolve(self._intensity, self.channel.observables[0], values)

    def _culprits(self, values: Mapping[str, float]) -> str:
        """The terms that may be negative at `values`."""
        names = []
        for part in self._components:
            proof = part.shape.witnesses
            if proof is None or any(witness.evaluate(values) < 0 for witness in (part.weight, *proof)):
                names.append(part.shape.name if part.label == part.shape.name else f"{part.label} ({part.shape.name})")
        return ", ".join(names)

    def _may_be_negative(self, weights: Array) -> bool:
        return not self._provable or some(weights < 0)

    def _wall_scale(self, events: EventBatch, datasets: Array) -> Array:
        """Turns the density into the number of events that it would give if it were the same everywhere."""
        return self._volume * (
            np.ones(len(datasets)) if self.channel.extended else np.maximum(events.totals[datasets], 1)
        )

    def _sum(
        self, coefficients: Coefficients, events: EventBatch, datasets: Array, weights: Array | None
    ) -> tuple[Array, Array]:
        """Sums over the events: of the log density and each basis member, and of products of first-order members."""
        expansion, rows = self._log_density, len(datasets)
        size = expansion.first_size if coefficients.order else 0
        sums, gram = np.zeros((rows, expansion.stack_sizes[coefficients.order])), np.zeros((rows, size, size))
        for chunk in events.chunks(datasets, expansion.fixed_columns, expansion.fixed_size, weights):
            count = chunk.rows.stop - chunk.rows.start
            stack = expansion.points(
                coefficients, chunk.fixed, (count, chunk.size), chunk.rows if count < rows else None
            )
            basis = stack[1 : 1 + size].transpose(1, 0, 2)
            sums[chunk.rows] += np.vecdot(stack, _ONES[: chunk.size] if chunk.weights is None else chunk.weights).T
            left = basis if chunk.weights is None else basis * chunk.weights[:, None]
            # BLAS is slow to multiply matrices as flat as these; separate dot products take half the time.
            gram[chunk.rows] += np.vecdot(left[:, :, None], basis[:, None]) if size <= _FEW else left @ basis.mT
        if len(events.sizes) > 1:
            empty = events.sizes[datasets] == 0
            sums[empty], gram[empty] = 0, 0
        return sums, gram
