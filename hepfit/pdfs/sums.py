"""Yields and sums."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hepfit.core.checks import finite_array
from hepfit.core.errors import ModelError, located, quoted, unknown
from hepfit.core.expression import Expression, Operand, as_expression, total
from hepfit.core.typing import Array
from hepfit.core.variables import by_name
from hepfit.pdfs.interface import PDF, Box, Columns, Values, observables_in, parameter_expression
from hepfit.pdfs.rates import keeping_rates, rates_in


class Extended(PDF):
    """A shape with a yield: what `events * shape` makes.

    With `within`, `events` counts only those in a range `(low, high)` or in a list of ranges; for several
    observables, give these by name. The attribute `events` is always the yield on the whole range.
    If the shape has an uncertain rate, `events` is the yield at the nominal rate.

    >>> import hepfit as hf
    >>> Extended(hf.Uniform(hf.Observable("x", 0, 8)), 6, within=[(0, 1), (6, 8)]).events.evaluate()
    16.0
    """

    shape: PDF
    events: Expression

    def __init__(self, shape: PDF, events: Operand, *, within: Any = None) -> None:
        if not isinstance(shape, PDF):
            raise ModelError(f"Extended needs a PDF first and then its yield, not {shape!r}")
        if isinstance(events, Expression) and observables_in(events):
            raise ModelError(
                f"the yield of {shape.name} cannot depend on the observable {observables_in(events)[0].name!r}; "
                "to weight a PDF, write Efficiency(pdf, expression)"
            )
        events = parameter_expression(events, f"the yield of {shape.name}")
        if within is not None:
            shape.require_unconditional()
            with located(f"the yield of {shape.name}"):
                events = events / total(shape.marginal(box) for box in _boxes(shape, within))
        inner = shape.shape if isinstance(shape, Extended) else shape
        self._freeze(shape.observables, shape.name, shape=inner, events=self._yield(events, inner, shape))

    @staticmethod
    def _yield(events: Expression, *replaced: PDF) -> Expression:
        for pdf in replaced:
            events = keeping_rates(events, pdf.events)
        return events

    def marginal(self, box: Box) -> Expression:
        return self.shape.marginal(box) if box else self.shape.density

    @cached_property
    def components(self) -> tuple[tuple[Expression, PDF], ...]:
        if len(self.shape.components) == 1:
            return ((self.events, self.shape.components[0][1]),)
        scale = self.events if self.shape.events is None else self.events / self.shape.events
        return tuple((scale * weight, shape) for weight, shape in self.shape.components)

    @property
    def binning(self) -> Mapping[str, Array] | None:
        return self.shape.binning

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        return self.shape.draw(size, values, rng)


class Weighted(Extended):
    """A shape with exactly this yield, whatever its rate: a building block for compositions."""

    @staticmethod
    def _yield(events: Expression, *replaced: PDF) -> Expression:
        return events


class Sum(PDF):
    """A sum of PDFs that have yields, or a mixture with `fractions`.

    Parameters
    ----------
    pdfs
        PDFs of the same observables.
    fractions
        One for each PDF but the last, which takes the rest. The result has no yield.
    recursive
        Each fraction is a share of what the earlier ones left: f1, (1 - f1) f2, and so on. Any values
        between 0 and 1 then give a valid mixture.

    >>> import hepfit as hf
    >>> x = hf.Observable("x", 0, 2)
    >>> mixture = Sum([hf.Polynomial(x, coefficients=[1.0]), hf.Uniform(x)], fractions=[0.5])
    >>> float(mixture.pdf(0.0))
    0.375
    """

    parts: tuple[PDF, ...]
    fractions: tuple[Expression, ...] | None
    recursive: bool
    weights: tuple[Expression, ...]

    def __init__(
        self,
        pdfs: Sequence[PDF],
        *,
        fractions: Sequence[Operand] | None = None,
        recursive: bool = False,
        name: str | None = None,
    ) -> None:
        parts = tuple(pdfs)
        if not parts or not all(isinstance(part, PDF) for part in parts):
            raise ModelError("a Sum needs a list of PDFs")
        observables = by_name(o for part in parts for o in part.observables)
        for part in parts:
            if len(part.observables) != len(observables):
                raise ModelError(f"{part.name}, as part of a sum, must have all the observables {quoted(observables)}")
            if fractions is None and part.events is None:
                raise ModelError(
                    f"{part.name} has no yield; write n * pdf for each term of a sum, or Sum(pdfs, fractions=[...])"
                )
            if fractions is not None and rates_in(part.events):
                raise ModelError(
                    f"a fraction would replace the uncertain rate of {part.name}; write n * pdf for each term instead"
                )
        if fractions is None:
            given, weights = None, [part.events for part in parts if part.events is not None]
        else:
            given = tuple(parameter_expression(fraction, "a fraction") for fraction in fractions)
            if len(given) != len(parts) - 1:
                raise ModelError(f"a sum of {len(parts)} PDFs needs {len(parts) - 1} fractions, not {len(given)}")
            weights, rest = [], as_expression(1.0)
            for fraction in given:
                weights.append(rest * fraction if recursive else fraction)
                rest = rest * (1 - fraction) if recursive else rest - fraction
            weights.append(rest)
        events = total(weights) if fractions is None else None
        self._freeze(
            parts[0].observables,
            name,
            parts=parts,
            fractions=given,
            recursive=recursive,
            weights=tuple(weights),
            events=events,
        )

    def intensity(self, box: Box) -> Expression:
        if self.fractions is None:
            return total(part.intensity(box) for part in self.parts)
        shapes = (part.marginal(box) if box else part.density for part in self.parts)
        return total(weight * shape for weight, shape in zip(self.weights, shapes, strict=True))

    def marginal(self, box: Box) -> Expression:
        return self.intensity(box) if self.events is None else self.intensity(box) / self.events

    @cached_property
    def components(self) -> tuple[tuple[Expression, PDF], ...]:
        parts = self.parts if self.fractions is None else map(Weighted, self.parts, self.weights)
        return tuple(component for part in parts for component in part.components)

    @property
    def binning(self) -> Mapping[str, Array] | None:
        return next(filter(None, (part.binning for part in self.parts)), None)

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        weights = np.array([weight.evaluate(values) for weight in self.weights])
        if weights.min() < 0 or not weights.any():
            return super().draw(size, values, rng)
        sizes = rng.multinomial(size, weights / weights.sum())
        order = rng.permutation(size)
        # Event i is number order[i] of those drawn, so that is where its conditions must go.
        given = {o.name: np.split(values[o.name][np.argsort(order)], sizes.cumsum()) for o in self.conditions}  # type: ignore[index]
        drawn = [
            part.draw(n, {**values, **{name: columns[k] for name, columns in given.items()}}, rng)  # type: ignore[misc]
            for k, (part, n) in enumerate(zip(self.parts, sizes, strict=True))
            if n or not size
        ]
        return {name: np.concatenate([columns[name] for columns in drawn])[order] for name in drawn[0]}


def added(*pdfs: PDF) -> Sum:
    """The sum of `pdfs`, with the terms of nameless sums among them taken one by one."""
    parts: list[PDF] = []
    for pdf in pdfs:
        parts += pdf.parts if isinstance(pdf, Sum) and pdf.fractions is None and pdf.name == "Sum" else [pdf]
    return Sum(parts)


def _boxes(pdf: PDF, within: Any) -> list[Box]:
    """The boxes, which do not overlap, that make up a stated range."""
    own = {o.name: o for o in pdf.observables}
    if not isinstance(within, Mapping) and len(own) > 1:
        raise ModelError(f"`within` must give ranges by name, for any of {quoted(own)}")
    axes = {name: [(o.low, o.high)] for name, o in own.items()}
    for name, given in (within if isinstance(within, Mapping) else {pdf.observable.name: within}).items():
        if name not in own:
            raise ModelError(unknown("observable", name, own))
        ranges, x = np.atleast_2d(finite_array(given, "limit", item="limit", error=ModelError)), own[name]
        if ranges.shape[1:] != (2,) or not len(ranges):
            raise ModelError(f"`within` must be a pair (low, high) or a list of pairs, not {given!r}")
        axes[name] = sorted(map(tuple, ranges.tolist()))
        for low, high in axes[name]:
            if not x.low <= low < high <= x.high:
                raise ModelError(f"the range [{low:g}, {high:g}] is empty or leaves {name} in [{x.low:g}, {x.high:g}]")
        if any(first[1] > second[0] for first, second in itertools.pairwise(axes[name])):
            raise ModelError(f"the ranges of {name} overlap")
    return [dict(zip(axes, limits, strict=True)) for limits in itertools.product(*axes.values())]
