"""Another view of any PDF: with fewer observables, or with other parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hepfit.core.errors import ModelError, located, unknown
from hepfit.core.expression import Expression, Operand, as_expression, substitute
from hepfit.core.frozen import FrozenMap
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.engine.landmarks import seamless
from hepfit.pdfs.interface import PDF, Box, Columns, Values, observables_in, parameter_expression, whole_range


class Projection(PDF):
    """What `pdf.project` makes."""

    joint: PDF

    def __init__(self, joint: PDF, observables: Sequence[Observable | str]) -> None:
        own = {o.name: o for o in joint.observables}
        names = [o.name if isinstance(o, Observable) else o for o in observables]
        if not names:
            raise ModelError(f"{joint.name}: name at least one observable to project on")
        for name in names:
            if not isinstance(name, str) or name not in own:
                raise ModelError(f"{joint.name}: {unknown('observable', name, own)}")
        kept = [own[name] for name in dict.fromkeys(names)]
        self._freeze(kept, joint.name, joint=joint, events=joint.events, non_negative=joint.non_negative)

    @property
    def named(self) -> bool:
        return self.joint.named

    def marginal(self, box: Box) -> Expression:
        kept = {o.name for o in self.observables}
        others = whole_range(o for o in self.joint.observables if o.name not in kept)
        return self.joint.marginal({**others, **{name: box[name] for name in box if name in kept}})

    @cached_property
    def components(self) -> tuple[tuple[Expression, PDF], ...]:
        if len(self.joint.components) == 1:
            return ((self.joint.components[0][0], self),)
        return tuple((weight, Projection(shape, self.observables)) for weight, shape in self.joint.components)

    @property
    def binning(self) -> Mapping[str, Array] | None:
        edges = self.joint.binning
        return {o.name: edges[o.name] for o in self.observables} if edges else super().binning

    def check(self, values: Values) -> None:
        self.joint.check(values)

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        drawn = self.joint.draw(size, values, rng)
        return {o.name: drawn[o.name] for o in self.observables}


class Substituted(PDF):
    """What `pdf.substitute` makes."""

    original: PDF
    replacements: Mapping[str, Expression]

    def __init__(self, original: PDF, replacements: Mapping[str, Operand]) -> None:
        with located(original.name):
            checked = _checked(original, replacements)
            events = original.events
            if events is not None:
                events = parameter_expression(substitute(events, checked), "the yield")
        self._freeze(
            original.observables,
            original.name,
            original=original,
            replacements=FrozenMap(checked),
            events=events,
            non_negative=original.non_negative,
        )

    @property
    def named(self) -> bool:
        return self.original.named

    def marginal(self, box: Box) -> Expression:
        return self._replaced(self.original.marginal(box) if box else self.original.density)

    def intensity(self, box: Box) -> Expression:
        return self._replaced(self.original.intensity(box))

    def _replaced(self, expression: Expression) -> Expression:
        if any(map(observables_in, self.replacements.values())):
            expression = seamless(expression, expression, observables_in(expression), ())
        return substitute(expression, self.replacements)

    @cached_property
    def components(self) -> tuple[tuple[Expression, PDF], ...]:
        parts = [(substitute(weight, self.replacements), shape) for weight, shape in self.original.components]
        if any(observables_in(weight) for weight, _ in parts):
            return ((as_expression(1.0) if self.events is None else self.events, self),)
        for k, (weight, shape) in enumerate(parts):
            if own := {name: new for name, new in self.replacements.items() if name in shape.parameters}:
                parts[k] = weight, self if shape is self.original else Substituted(shape, own)
        return tuple(parts)

    @property
    def binning(self) -> Mapping[str, Array] | None:
        return self.original.binning

    def check(self, values: Values) -> None:
        self.original.check(self._translated({**values, **{o.name: (o.low + o.high) / 2 for o in self.conditions}}))

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        if any(map(observables_in, self.replacements.values())):
            return super().draw(size, values, rng)
        return self.original.draw(size, self._translated(values), rng)

    def _translated(self, values: Values) -> Values:
        used = {
            name: new for name, new in self.replacements.items() if all(o.name in values for o in observables_in(new))
        }
        return {**values, **{name: new.evaluate(values) for name, new in used.items()}}


def _checked(pdf: PDF, replacements: Any) -> dict[str, Expression]:
    if not isinstance(replacements, Mapping):
        raise ModelError(f"the replacements must be a dictionary by parameter name, not {replacements!r}")
    checked, own = {}, {o.name for o in pdf.observables}
    for key, value in replacements.items():
        if (name := str(getattr(key, "name", key))) not in pdf.parameters:
            raise ModelError(unknown("parameter", name, pdf.parameters))
        checked[name] = as_expression(value, f"the replacement of {name!r}")
        for x in observables_in(checked[name]):
            if x.name in own:
                raise ModelError(f"{name!r} cannot depend on the PDF's own observable {x.name!r}")
    return checked
