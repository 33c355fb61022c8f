"""The parameters and constraints of a model: those written out, and those that modifiers and measurements imply."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepfit.core.checks import require_unique
from hepfit.core.errors import ModelError, located, unknown
from hepfit.core.expression import Expression, variables_in
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter, by_name
from hepfit.model.channel import Channel, Sample
from hepfit.model.constraints import Constraint, GaussianConstraint, PoissonConstraint
from hepfit.model.modifiers import (
    HistoSys,
    Lumi,
    Modifier,
    NormFactor,
    NormSys,
    PerBinModifier,
    ShapeFactor,
    ShapeSys,
    StatError,
)
from hepfit.pdfs.measured import MeasuredParameter

# HistFactory's lower bound: a constrained factor must stay positive.
_SMALLEST_FACTOR = 1e-10
_NEGLIGIBLE_ERROR = 1e-12


class Declarations:
    """Collects and reconciles declarations.

    Attributes
    ----------
    parameters, constraints
        By name, with `overrides` and `constraints` in place of what modifiers imply.
    groups
        The parameters of each per-bin modifier.
    per_bin
        The parameter for each bin, by channel name and per-bin modifier.
    """

    def __init__(
        self, channels: Sequence[Channel], constraints: Sequence[Constraint], overrides: Sequence[Parameter]
    ) -> None:
        self.groups: dict[str, list[str]] = {}
        self.per_bin: dict[tuple[str, Modifier], Sequence[str]] = {}
        self._written: list[Expression] = []
        self._implied: dict[str, Parameter] = {}
        self._implied_constraints: dict[str, Constraint] = {}
        self._first_use: dict[str, tuple[Modifier, str]] = {}
        for channel in channels:
            with located(f"channel {channel.name!r}"):
                self._declare_channel(channel)

        written = by_name(variables_in([*self._written, *(constraint.target for constraint in constraints)]))
        for name in written.keys() & (self._implied.keys() | self.groups.keys()):
            if name in self.groups or not isinstance(written[name], Parameter):
                raise ModelError(f"the name {name!r} is used both for {self._describe(name)} and for {written[name]!r}")
        self.parameters = {name: v for name, v in written.items() if isinstance(v, Parameter)}
        self.parameters |= {name: p for name, p in self._implied.items() if name not in written}
        require_unique((parameter.name for parameter in overrides), "parameter")
        for parameter in overrides:
            if parameter.name not in self.parameters:
                raise ModelError(unknown("parameter", parameter.name, self.parameters))
            self.parameters[parameter.name] = parameter
        require_unique((constraint.name for constraint in constraints), "constraint")
        given = {constraint.name: constraint for constraint in constraints}
        for variable in (*written.values(), *overrides):
            if isinstance(variable, MeasuredParameter) and variable.name not in given:
                self._declare_measurement(variable, overriding=any(variable is other for other in overrides))
        self.constraints = self._implied_constraints | given

    def new_measurements(self, parameters: Sequence[Parameter]) -> dict[str, Constraint]:
        """The constraints of those `parameters` that bring another measurement than their declared namesakes."""

        def measurement(parameter: Parameter) -> tuple[float, float] | None:
            return (parameter.observed, parameter.sigma) if isinstance(parameter, MeasuredParameter) else None

        return {
            parameter.name: GaussianConstraint(parameter, *new)
            for parameter in parameters
            if (new := measurement(parameter)) and new != measurement(self.parameters[parameter.name])
        }

    def _declare_measurement(self, parameter: MeasuredParameter, *, overriding: bool) -> None:
        name, implied = parameter.name, self._implied_constraints.get(parameter.name)
        if implied and not overriding and (implied.observed, implied.scale) != (parameter.observed, parameter.sigma):
            raise ModelError(
                f"{name!r} is measured as {parameter.observed:g} +- {parameter.sigma:g}, "
                f"but as {implied.observed:g} +- {implied.scale:g} by {self._describe(name)}"
            )
        self._implied_constraints[name] = GaussianConstraint(parameter, parameter.observed, parameter.sigma)

    def _declare_channel(self, channel: Channel) -> None:
        pooled: dict[str, list[tuple[Sample, StatError]]] = {}
        for sample in channel.samples:
            if sample.pdf is not None:
                self._written.append(sample.pdf.intensity({}))
            with located(f"sample {sample.name!r}"):
                for modifier in sample.modifiers:
                    name = modifier.name or f"staterror_{channel.name}"
                    if modifier.explicit is not None:
                        self._written.append(modifier.explicit)
                        if isinstance(modifier, NormFactor):
                            continue
                    is_new = self._claim(name, modifier, channel, sample)
                    if isinstance(modifier, StatError):
                        pooled.setdefault(name, []).append((sample, modifier))
                    elif isinstance(modifier, PerBinModifier):
                        self.per_bin[channel.name, modifier] = self._declare_bins(modifier, sample, is_new)
                    elif is_new:
                        self._declare_scalar(modifier)
        for name, members in pooled.items():
            nominal = np.sum([sample.nominal for sample, _ in members], axis=0)  # type: ignore[arg-type]
            errors = np.linalg.norm([modifier.errors for _, modifier in members], axis=0)  # type: ignore[arg-type]
            names = self._constrained_bins(name, nominal, errors, members[0][1].constraint)
            self.per_bin |= {(channel.name, modifier): names for _, modifier in members}

    def _claim(self, name: str, modifier: Modifier, channel: Channel, sample: Sample) -> bool:
        """Record a use of `name`, and say whether it is the first."""
        if name not in self._first_use:
            self._first_use[name] = modifier, f"channel {channel.name!r}, sample {sample.name!r}"
            return True
        first = self._first_use[name][0]
        if isinstance(first, NormSys | HistoSys) and isinstance(modifier, NormSys | HistoSys):
            return False
        if type(first) is not type(modifier):
            raise ModelError(
                f"the name {name!r} is used for a {type(modifier).__name__} here and for {self._describe(name)}; "
                "these modifier types are incompatible and cannot share a parameter"
            )
        if isinstance(modifier, ShapeSys):
            raise ModelError(
                f"the name {name!r} is already used for {self._describe(name)}; each ShapeSys needs its own"
            )
        for setting in ("uncertainty", "constraint"):
            if vars(first).get(setting) != vars(modifier).get(setting):
                raise ModelError(f"{name!r} has another {setting} here than {self._describe(name)}")
        return False

    def _describe(self, name: str) -> str:
        modifier, place = self._first_use[name if name in self._first_use else name.rpartition("[")[0]]
        return f"a {type(modifier).__name__} in {place}"

    def _imply(self, name: str, value: float, **settings: Any) -> Parameter:
        if name in self._implied:
            raise ModelError(f"the name {name!r} is used both for a parameter and for a bin of a per-bin modifier")
        self._implied[name] = Parameter(name, value, **settings)
        return self._implied[name]

    def _declare_scalar(self, modifier: Modifier) -> None:
        name = modifier.name
        if isinstance(modifier, NormSys | HistoSys):
            self._implied_constraints[name] = GaussianConstraint(self._imply(name, 0.0), 0.0, 1.0)
            return
        factor = self._imply(name, 1.0, bounds=(0, None))
        if isinstance(modifier, Lumi):
            self._implied_constraints[name] = GaussianConstraint(factor, 1.0, modifier.uncertainty)

    def _declare_bins(self, modifier: PerBinModifier, sample: Sample, is_new: bool) -> Sequence[str]:
        nominal = np.asarray(sample.nominal)
        if isinstance(modifier, ShapeSys):
            return self._constrained_bins(modifier.name, nominal, modifier.errors, modifier.constraint)
        if is_new and isinstance(modifier, ShapeFactor):
            self.groups[modifier.name] = [
                self._imply(f"{modifier.name}[{i}]", 1.0, bounds=(0, None)).name for i in range(len(nominal))
            ]
        if len(self.groups[modifier.name]) != len(nominal):
            raise ModelError(
                f"{modifier.name!r} has {len(nominal)} bins here "
                f"but {len(self.groups[modifier.name])} as {self._describe(modifier.name)}"
            )
        return self.groups[modifier.name]

    def _constrained_bins(self, name: str, nominal: Array, errors: Array, family: str) -> Sequence[str]:
        group = self.groups.setdefault(name, [])
        for content, error in zip(nominal.tolist(), errors.tolist(), strict=True):
            active = 0 < _NEGLIGIBLE_ERROR * content < error
            factor = self._imply(f"{name}[{len(group)}]", 1.0, bounds=(_SMALLEST_FACTOR, None), fixed=not active)
            relative = error / content if active else 1.0
            self._implied_constraints[factor.name] = (
                GaussianConstraint(factor, 1.0, relative)
                if family == "gaussian"
                else PoissonConstraint(factor, relative**-2, tau=relative**-2)
            )
            group.append(factor.name)
        return group[-len(nominal) :]
