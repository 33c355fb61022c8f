"""A model compiled for one binning of its data."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from hepfit.core.errors import located
from hepfit.core.expression import variables_in
from hepfit.core.typing import Array
from hepfit.engine.expansion import ScalarExpansion, Scope
from hepfit.engine.primitives import Positive, Rough, marked
from hepfit.model.auxiliary import AuxiliaryTerm
from hepfit.model.binned import BinnedTerm
from hepfit.model.channel import Channel
from hepfit.model.choices import ChoiceTerm
from hepfit.model.declarations import Declarations
from hepfit.model.interpolation import KINKED_CODES
from hepfit.model.layout import Layout
from hepfit.model.modifiers import HistoSys, NormSys
from hepfit.model.plan import plan_channel
from hepfit.model.second_minima import SecondMinima
from hepfit.model.unbinned import UnbinnedTerm

# The number of values in the largest arrays of one batch: enough to hide Python, few enough to stay in cache.
_BATCH_VALUES = 2**17


class Structure:
    """The terms of a likelihood, without data.

    Fixed parameters become constants of the formulae, unless they are named in `varying`. Those that
    are `scanned` can be set to any value, but not fitted.
    """

    def __init__(
        self,
        channels: Sequence[Channel],
        declared: Declarations,
        binnings: Sequence[tuple[Array, ...]],
        varying: Collection[str],
        scanned: Collection[str],
    ) -> None:
        parameters = declared.parameters
        constants = {name: p.value for name, p in parameters.items() if p.fixed and name not in (*varying, *scanned)}
        self.plans = []
        for channel, edges in zip(channels, binnings, strict=True):
            with located(f"channel {channel.name!r}"):
                self.plans.append(plan_channel(channel, edges, declared, constants))
        self.layout = layout = Layout(self.plans, declared)
        scope = Scope(layout.positions, constants, scanned)
        binned = [plan for plan in self.plans if plan.bins]
        self.binned = BinnedTerm(binned, layout, scope) if binned else None
        self.unbinned = [UnbinnedTerm(plan, scope) for plan in self.plans if not plan.bins]
        self.auxiliary = AuxiliaryTerm(list(declared.constraints.values()), scope, len(layout.names))
        self.choices = ChoiceTerm(parameters, scope, len(layout.names))

        self.names = tuple(parameters)
        self.order = np.array([layout.positions[name] for name in parameters], dtype=int)
        self.start, self.lower, self.upper = np.ones((3, len(layout.names)))
        settings = [(p.value, *((p.value, p.value) if p.fixed else p.bounds)) for p in parameters.values()]
        self.start[self.order], self.lower[self.order], self.upper[self.order] = np.reshape(settings, (-1, 3)).T
        modifiers = (m for channel in channels for sample in channel.samples for m in sample.modifiers)
        kinked = {m.name for m in modifiers if isinstance(m, NormSys | HistoSys) and m.interpolation in KINKED_CODES}
        self.kinks = np.array(sorted(layout.positions[name] for name in kinked), dtype=int)
        self.second_minima = SecondMinima(self.binned, self.auxiliary, self.kinks) if self.binned else None

        components = [component for plan in self.plans for component in plan.components]
        shapes = [component.shape.density for component in components]
        self.magnitudes, self.rough = (
            np.array(
                sorted(layout.positions[name] for name in marked(shapes, mark) - {*constants, *scanned}), dtype=int
            )
            for mark in (Positive, Rough)
        )
        self.bending = ScalarExpansion([*layout.scales, *(component.weight for component in components)], scope).bending
        couplings = self.bending - {variable.name for variable in variables_in(shapes)} - declared.constraints.keys()
        self.couplings = sorted(layout.positions[name] for name in couplings)

        depth = self.binned.templates.shape[0] if self.binned else 0
        values = (layout.shared + 1) * (layout.shared + depth * layout.tiles) + (1 + layout.slots) * layout.bins * (
            depth + layout.shared
        )
        self.batch_size = int(np.clip(_BATCH_VALUES // max(values, 1), 1, 4096))

    def named(self, x: Array) -> Mapping[str, float]:
        """One parameter vector, by name."""
        return dict(zip(self.names, x[self.order].tolist(), strict=True))
