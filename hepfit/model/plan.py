"""A channel's prediction, sorted into fixed templates and formulae."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hepfit.core.expression import Constant, Expression, as_expression, total, variables_in
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.model.channel import Channel, Sample
from hepfit.model.declarations import Declarations
from hepfit.model.interpolation import factor_expression
from hepfit.model.modifiers import HistoSys, Lumi, NormFactor, NormSys, PerBinModifier
from hepfit.pdfs.interface import PDF, Box


@dataclass(frozen=True)
class TemplateRow:
    """Fixed yields in each bin, times `scale`, changed by modifiers. `per_bin` names a parameter for each bin."""

    label: str
    nominal: Array
    scale: Expression
    factors: Sequence[NormSys]
    shifts: Sequence[HistoSys]
    per_bin: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Component:
    """A PDF, and the number of events (or the fraction) that it stands for."""

    label: str
    weight: Expression
    shape: PDF


@dataclass
class ChannelPlan:
    """What a likelihood needs of a channel. An unbinned one has no `bins`, and only `components`."""

    channel: Channel
    bins: int | None
    edges: tuple[Array, ...]
    rows: list[TemplateRow] = field(default_factory=list)
    components: list[Component] = field(default_factory=list)

    @property
    def share(self) -> Expression:
        """What scales the components of a channel without a yield, so that they fill its region."""
        region = self.channel.region
        return as_expression(1.0) if self.channel.extended or region is None else 1 / self.in_region

    @property
    def in_region(self) -> Expression:
        """The sum of the components over the channel's region."""
        region, observables = self.channel.region, self.channel.observables
        return total(
            c.weight if region is None else region.content(c.weight, c.shape, observables) for c in self.components
        )

    @property
    def box(self) -> Box:
        """The limits of each bin, flattened."""
        lows = np.meshgrid(*(axis[:-1] for axis in self.edges), indexing="ij")
        highs = np.meshgrid(*(axis[1:] for axis in self.edges), indexing="ij")
        limits = zip(self.channel.observables, lows, highs, strict=True)
        return {o.name: (Constant(low.ravel()), Constant(high.ravel())) for o, low, high in limits}


def plan_channel(
    channel: Channel, edges: tuple[Array, ...], declared: Declarations, constants: Mapping[str, float]
) -> ChannelPlan:
    """The plan for data binned in `edges`. A PDF whose shape cannot change is integrated once, into a template."""
    bins = channel.bins or (math.prod(len(axis) - 1 for axis in edges) if edges else None)
    plan, labels = ChannelPlan(channel, bins, edges), set[str]()
    for sample in channel.samples:
        scale = _scale(sample, declared.parameters)
        factors = [modifier for modifier in sample.modifiers if isinstance(modifier, NormSys)]
        if sample.pdf is None:
            shifts = [modifier for modifier in sample.modifiers if isinstance(modifier, HistoSys)]
            per_bin = [declared.per_bin[channel.name, m] for m in sample.modifiers if isinstance(m, PerBinModifier)]
            plan.rows.append(
                TemplateRow(_unique(sample.name, labels), np.asarray(sample.nominal), scale, factors, shifts, per_bin)
            )
            continue
        for weight, shape in sample.pdf.components:
            label = _unique(_label(channel, sample, weight, shape), labels)
            if bins and channel.extended and shape.parameters.keys() <= constants.keys():
                shape.check(constants)
                contents = np.broadcast_to(shape.marginal(plan.box).evaluate(constants), bins)
                plan.rows.append(TemplateRow(label, contents, scale * weight, factors, (), ()))
                continue
            varied = [factor_expression(declared.parameters[m.name], m.up, m.down, m.interpolation) for m in factors]
            plan.components.append(Component(label, math.prod(varied, start=scale * weight), shape))
    return plan


def _scale(sample: Sample, parameters: Mapping[str, Parameter]) -> Expression:
    scale = as_expression(1.0)
    for modifier in sample.modifiers:
        if isinstance(modifier, NormFactor | Lumi):
            scale = scale * (parameters[modifier.name] if modifier.explicit is None else modifier.explicit)
    return scale


def _label(channel: Channel, sample: Sample, weight: Expression, shape: PDF) -> str:
    """A sample's own name; within a bare PDF, the shape's name if it was given one, or else its yield's."""
    if sample.name != channel.name and sample.pdf is not None:
        return sample.name if len(sample.pdf.components) == 1 else f"{sample.name}: {shape.name}"
    names = {variable.name for variable in variables_in([weight])}
    return names.pop() if len(names) == 1 and channel.extended and not shape.named else shape.name


def _unique(label: str, taken: set[str]) -> str:
    found, count = label, 1
    while found in taken:
        count += 1
        found = f"{label} ({count})"
    taken.add(found)
    return found
