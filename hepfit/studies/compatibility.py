"""Whether channels agree on the parameter of interest."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepfit.core.checks import require_unique
from hepfit.core.errors import FitError, ModelError, quoted, unknown
from hepfit.core.expression import substitute, variables_in
from hepfit.core.frozen import FrozenMap
from hepfit.core.table import Table, with_error
from hepfit.core.typing import Array, Seed
from hepfit.core.variables import Parameter
from hepfit.model.channel import Channel, Sample
from hepfit.model.fit import FitResult
from hepfit.model.likelihood import Likelihood
from hepfit.model.model import Model
from hepfit.model.modifiers import Modifier, NormFactor
from hepfit.studies.components import require_converged
from hepfit.studies.goodness import independent_parameters, irregularities, require_unweighted
from hepfit.studies.pvalues import TestResult, chi2_log_p, p_value_fields
from hepfit.studies.toys import as_batch, over_toys, refit

# The difference in NLL between one error up and one down; a count of n events has 2 / (3 sqrt(n)), so this is n = 11.
_LOPSIDED = 0.2


@dataclass(frozen=True, repr=False, eq=False)
class Compatibility(TestResult):
    """A test of one parameter of interest against one for each group. See `TestResult` for the p-value.

    Attributes
    ----------
    values, errors
        The estimate of each group.
    common, separate
        The two fits. In the second, a group's parameter is named like `mu[group]`.
    """

    poi: str
    values: Mapping[str, float]
    errors: Mapping[str, float]
    common: FitResult = field(repr=False)
    separate: FitResult = field(repr=False)

    def table(self) -> Table:
        rows = [(name, *with_error(value, self.errors[name])) for name, value in self.values.items()]
        rows.append(("(all)", *with_error(self.common.values[self.poi], self.common.errors[self.poi])))
        return Table(f"Compatibility: {self.summary}", ("group", self.poi, "error"), rows, self.flags)


def compatibility(
    model: Model,
    data: Any,
    groups: Mapping[str, str | Sequence[str]] | None = None,
    *,
    toys: int | None = None,
    rng: Seed = None,
) -> Compatibility:
    """The likelihood ratio of one parameter of interest for all channels to one for each group of them.

    All other parameters stay shared. A signal strength loses its bounds in both fits, so that a deficit counts
    as much as an excess; a parameter of a shape keeps them.

    Parameters
    ----------
    groups
        Channel names, by the name of their group. By default, each channel that depends on the parameter of
        interest is a group. Channels that do not, such as control regions, are fitted without being listed.
    toys
        As in `goodness_of_fit`.

    >>> import hepfit as hf
    >>> mu = hf.Parameter("mu", 1.0)
    >>> model = hf.Model({"ee": 100 * mu, "mumu": 200 * mu}, poi="mu")
    >>> result = compatibility(model, {"ee": 120, "mumu": 180})
    >>> round(result.values["ee"], 3), result.dof, round(result.p, 3)
    (1.2, 1, 0.016)
    """
    model, poi = with_free_signal(model)
    members = _groups(model, poi, groups)
    own = {group: f"{poi}[{group}]" for group in members}
    common = model.fit(data)
    require_converged(common, "a compatibility test")
    require_unweighted(common)
    split = _split(model, poi, {channel: own[group] for group in members for channel in members[group]})
    source = {name: poi if name in own.values() else name for name in split.parameters}
    start = {name: common.values[source[name]] for name, p in split.parameters.items() if not p.fixed}
    separate = split.fit(common.data, start=start)
    require_converged(separate, "a compatibility test")
    dof = independent_parameters(separate) - independent_parameters(common)
    if dof < 1:
        raise FitError(f"the data do not determine {poi!r} in two groups separately, so there is nothing to compare")
    targets = [separate.likelihood.positions[name] for name in source]
    origins = [common.likelihood.positions[name] for name in source.values()]

    def measure(batch: Likelihood) -> Array:
        together, starts = refit(common, batch), separate.task.start.repeat(len(batch), axis=0)
        starts[:, targets] = together.x[:, origins]
        apart = refit(separate, as_batch(separate, map(batch.dataset, range(len(batch)))), starts)
        with np.errstate(invalid="ignore"):
            return np.where(together.converged & apart.converged, 2 * (together.value - apart.value), np.nan)

    def simulate(count: int) -> Array:
        return over_toys(common.likelihood, common.task.start[0], count, rng, measure)

    # The separate fit descends from the common one, so the ratio is negative only by rounding.
    statistic = max(2 * (common.nll - separate.nll), 0.0)
    doubts = irregularities(separate)
    if lopsided := [group for group, name in own.items() if _is_lopsided(separate, name)]:
        doubts.append(f"the likelihood is far from Gaussian in {quoted(lopsided)}")
    law, flags = ("chi-square law", chi2_log_p(statistic, dof)), dict.fromkeys(common.flags + separate.flags)
    return Compatibility(
        **p_value_fields(statistic, law, doubts, toys, simulate, list(flags)),
        dof=dof,
        poi=poi,
        values=FrozenMap({group: separate.values[name] for group, name in own.items()}),
        errors=FrozenMap({group: separate.errors[name] for group, name in own.items()}),
        common=common,
        separate=separate,
    )


def with_free_signal(model: Model) -> tuple[Model, str]:
    """The model with its parameter of interest free, and unbounded if it only scales yields; and that name."""
    if (poi := model.poi) is None:
        raise ModelError("the model has no parameter of interest; give it one with model.replace(poi=...)")
    model = model.release(poi)
    pdfs = [s.pdf for channel in model.channels.values() for s in channel.samples if s.pdf is not None]
    in_shape = any(poi in shape.parameters for pdf in pdfs for _, shape in pdf.components)
    sizes = {name: 1 for name, channel in model.channels.items() if not channel.extended}
    if in_shape or model.likelihood(model.asimov(size=sizes) if sizes else None).bends(poi):
        return model, poi
    return model.replace(model.parameters[poi].replace(bounds=(None, None))), poi


def _groups(model: Model, poi: str, groups: Mapping[str, str | Sequence[str]] | None) -> dict[str, list[str]]:
    if any(variable.name == poi for c in model.constraints.values() for variable in variables_in([c.mean])):
        raise ModelError(f"{poi!r} has a constraint, which cannot be divided among groups")
    sensitive = [name for name, channel in model.channels.items() if any(_uses(s, poi) for s in channel.samples)]
    if groups is not None and not isinstance(groups, Mapping):
        raise ModelError(f"groups must be a dictionary of lists of channel names, not {groups!r}")
    given = {name: name for name in sensitive} if groups is None else groups
    members = {group: [names] if isinstance(names, str) else list(names) for group, names in given.items()}
    listed = [name for names in members.values() for name in names]
    require_unique(listed, "channel")
    for name in listed:
        if name not in model.channels:
            raise ModelError(unknown("channel", name, model.channels))
    if missing := [name for name in sensitive if name not in listed]:
        raise ModelError(f"channel {quoted(missing)} depends on {poi!r} and is in no group; list it, or use `select`")
    if idle := [group for group, names in members.items() if not set(names) & set(sensitive)]:
        raise ModelError(f"no channel of group {quoted(idle)} depends on {poi!r}")
    if len(members) < 2:
        raise ModelError(f"a comparison needs at least two channels or groups that depend on {poi!r}")
    return {group: [name for name in names if name in sensitive] for group, names in members.items()}


def _uses(sample: Sample, poi: str) -> bool:
    return (sample.pdf is not None and poi in sample.pdf.parameters) or any(_scales(m, poi) for m in sample.modifiers)


def _scales(modifier: Modifier, poi: str) -> bool:
    names = [modifier.name] if modifier.explicit is None else [v.name for v in variables_in([modifier.explicit])]
    return isinstance(modifier, NormFactor) and poi in names


def _split(model: Model, poi: str, names: Mapping[str, str]) -> Model:
    """The model with `poi` renamed as `names` says for each channel."""
    if taken := model.parameters.keys() & names.values():
        raise ModelError(f"the model already has a parameter {quoted(taken)}; give the groups other names")
    template = model.parameters[poi]
    channels = [
        _renamed(channel, poi, Parameter(names[name], template.value, bounds=template.bounds))
        if name in names
        else channel
        for name, channel in model.channels.items()
    ]
    others = [parameter for name, parameter in model.parameters.items() if name != poi]
    return Model(channels, constraints=model.constraints.values(), parameters=others)


def _renamed(channel: Channel, poi: str, new: Parameter) -> Channel:
    samples = [copy.copy(sample) for sample in channel.samples]
    for sample in samples:
        if sample.pdf is not None and poi in sample.pdf.parameters:
            vars(sample)["pdf"] = sample.pdf.substitute({poi: new})
        vars(sample)["modifiers"] = tuple(
            NormFactor(new if m.explicit is None else substitute(m.explicit, {poi: new})) if _scales(m, poi) else m
            for m in sample.modifiers
        )
    return channel.changed(samples=tuple(samples))


def _is_lopsided(fit: FitResult, name: str) -> bool:
    """Whether the likelihood is far from a parabola in one parameter, with the others held."""
    if name in fit.undetermined:
        return False
    likelihood, task, position = fit.likelihood, fit.task, fit.likelihood.positions[name]
    x = task.start.repeat(2, axis=0)
    with np.errstate(all="ignore"):
        curvature = likelihood.evaluate(task.start, task.datasets, np.array([True]), 0.0).curvature
        x[:, position] += np.array([-1, 1]) / np.sqrt(curvature.diagonal()[0, position])
        if name in fit.at_bound or not ((task.lower <= x) & (x <= task.upper)).all():
            return True
        down, up = likelihood.value(x, task.datasets.repeat(2))
        return not abs(up - down) < _LOPSIDED
