"""The model."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from hepfit.core.checks import finite_array, finite_number, require_unique, whole_number
from hepfit.core.data import Dataset, Histogram
from hepfit.core.errors import DataError, ModelError, quoted, unknown
from hepfit.core.expression import Expression, variables_in
from hepfit.core.frozen import FrozenMap
from hepfit.core.table import Table
from hepfit.core.typing import Array, Seed
from hepfit.core.variables import Parameter
from hepfit.engine.minimize import Minimizer
from hepfit.model.channel import Channel
from hepfit.model.constraints import Constraint, CorrelatedConstraint
from hepfit.model.declarations import Declarations
from hepfit.model.fit import FitResult, run_fit
from hepfit.model.inputs import match_data
from hepfit.model.likelihood import Likelihood
from hepfit.model.structure import Structure
from hepfit.model.summary import summarise
from hepfit.pdfs.interface import PDF

Params = Mapping[str, Any] | FitResult | None

_MOST_STRUCTURES_KEPT = 8


class Model:
    """Channels that share parameters, and constraints on those parameters.

    Parameters
    ----------
    channels
        A PDF or an expected count, for a model of one channel; a dictionary of those, or of lists of
        `Sample`s, by channel name; or a list of `Channel`s.
    constraints
        Auxiliary measurements. One named like a modifier's parameter replaces that modifier's own.
    parameters
        Settings that replace those of the parameters with the same names.
    poi
        The parameter of interest, which calculators ask about.

    >>> import hepfit as hf
    >>> mu, b = hf.Parameter("mu", 1.0), hf.Parameter("b", 9.0, bounds=(0, None))
    >>> model = Model({"on": 6 * mu + b, "off": b}, poi="mu")
    >>> round(model.fit({"on": 21, "off": 9}).values["mu"], 6)
    2.0
    """

    channels: Mapping[str, Channel]
    parameters: Mapping[str, Parameter]
    constraints: Mapping[str, Constraint]
    groups: Mapping[str, tuple[str, ...]]
    """The parameters of each per-bin modifier."""
    poi: str | None
    _declared: Declarations
    _structures: dict[Any, Structure]

    def __init__(
        self,
        channels: Any,
        *,
        constraints: Iterable[Constraint | CorrelatedConstraint] = (),
        parameters: Iterable[Parameter] = (),
        poi: str | Parameter | None = None,
    ) -> None:
        listed = _channels(channels)
        require_unique((channel.name for channel in listed), "channel")
        declared = Declarations(listed, _constraints(constraints), _listed(parameters, Parameter))
        groups = FrozenMap({name: tuple(members) for name, members in declared.groups.items()})
        vars(self).update(channels=FrozenMap({channel.name: channel for channel in listed}), groups=groups)
        self._adopt(declared, poi)

    def _adopt(self, declared: Declarations, poi: str | Parameter | None) -> None:
        name = poi.name if isinstance(poi, Parameter) else poi
        if name is not None and name not in declared.parameters:
            raise ModelError(f"the parameter of interest is absent: {unknown('parameter', name, declared.parameters)}")
        parameters, constraints = FrozenMap(declared.parameters), FrozenMap(declared.constraints)
        vars(self).update(parameters=parameters, constraints=constraints, poi=name, _declared=declared, _structures={})

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("a Model cannot be changed; `replace` and `fix` return changed copies")

    def replace(
        self,
        *parameters: Parameter,
        constraints: Iterable[Constraint | CorrelatedConstraint] = (),
        poi: str | Parameter | None = None,
    ) -> Model:
        """A copy with other settings for some parameters, with more or other constraints, or with another `poi`."""
        declared, model, added = copy.copy(self._declared), copy.copy(self), _constraints(constraints)
        require_unique((constraint.name for constraint in added), "constraint")
        require_unique((parameter.name for parameter in parameters), "parameter")
        for variable in (*parameters, *variables_in([constraint.target for constraint in added])):
            if variable.name not in self.parameters:
                raise ModelError(unknown("parameter", variable.name, self.parameters))
        declared.constraints = declared.constraints | declared.new_measurements(parameters)
        declared.parameters = declared.parameters | {parameter.name: parameter for parameter in parameters}
        declared.constraints |= {constraint.name: constraint for constraint in added}
        model._adopt(declared, self.poi if poi is None else poi)
        return model

    def fix(self, values: Params = None, /, **named: float) -> Model:
        """A copy in which some parameters are fixed: `model.fix(n_sig=0)`, or `model.fix({"jes": 1})`."""
        fixed = self._named(values) | self._named(named)
        return self.replace(*(self.parameters[name].replace(value=value, fixed=True) for name, value in fixed.items()))

    def release(self, *names: str) -> Model:
        """A copy in which the named parameters are free."""
        return self.replace(
            *(self.parameters[name].replace(fixed=False) for name in self._named(dict.fromkeys(names, 0)))
        )

    def restrict(self, ranges: Any, *, channels: Collection[str] | None = None) -> Model:
        """A copy that fits only the data within `ranges`; yields still refer to the observables' whole range.

        `ranges` is a pair (low, high) or a list of them, with a dictionary of pairs by observable name in
        place of each pair if there are several observables. Restrictions add up, and `None` lifts them.
        """
        return self._changing(channels, lambda channel: channel.restricted(ranges))

    def blind(self, ranges: Any, *, channels: Collection[str] | None = None) -> Model:
        """A copy that fits only the data outside `ranges`: the sidebands. See `restrict`."""
        return self._changing(channels, lambda channel: channel.restricted(ranges, outside=True))

    def least_squares(self, *, channels: Collection[str] | None = None) -> Model:
        """A copy whose bins are Gaussian, with the data's variances (or counts) as fixed variances."""
        return self._changing(channels, lambda channel: channel.changed(least_squares=True))

    def _changing(self, names: Collection[str] | None, change: Callable[[Channel], Channel]) -> Model:
        chosen = self.channels if names is None else [names] if isinstance(names, str) else names
        model = self.replace()
        vars(model)["channels"] = FrozenMap({**self.channels, **{name: change(self._channel(name)) for name in chosen}})
        return model

    def _channel(self, name: str) -> Channel:
        if name not in self.channels:
            raise ModelError(unknown("channel", name, self.channels))
        return self.channels[name]

    def select(self, *channels: str) -> Model:
        """The model of some channels alone, with the constraints that bear on their parameters."""
        part = Model([self._channel(name) for name in channels])
        # A StatError that spans channels numbers its bins anew in the part, so settings follow the bins.
        own = {name: name for name in part.parameters}
        for key, names in part._declared.per_bin.items():
            own |= dict(zip(names, self._declared.per_bin[key], strict=True))
        needed, kept, pending = set(own.values()), list[Constraint](), list(self.constraints.values())
        while linked := [c for c in pending if any(v.name in needed for v in variables_in([c.mean]))]:
            kept, pending = kept + linked, [c for c in pending if c not in linked]
            needed |= {v.name for v in variables_in([c.mean for c in linked])}
        if any(name != original for name, original in own.items()):
            raise ModelError("a StatError is shared with a channel that is left out; give each channel its own name")
        settings = [self.parameters[name] for name in self.parameters if name in needed]
        return Model(
            part.channels.values(),
            constraints=kept,
            parameters=settings,
            poi=self.poi if self.poi in needed else None,
        )

    def fit(self, data: Any, *, start: Params = None, minimizer: Minimizer = "newton") -> FitResult:
        """The maximum-likelihood fit, within the declared bounds.

        Parameters
        ----------
        data
            For one channel: an array or data frame of events, `Events`, a histogram, or counts. For several:
            a dictionary of those by channel name, or a `Dataset`.
        start
            Starting values for free parameters, in place of the declared ones.
        minimizer
            "newton", which falls back on MIGRAD where it fails, or "minuit" for MIGRAD alone.
        """
        matched, excluded = self._match(data)
        likelihood = self._bind(matched, excluded, ())
        task = likelihood.task()
        if start is not None:
            task = task.starting(self._vector(likelihood, self._named(start))[None])
        return run_fit(self, matched, likelihood, task, minimizer)

    def nll(self, data: Any, params: Params = None) -> float:
        """The negative log-likelihood at `params`, as `FitResult.nll` defines it; infinite if undefined."""
        likelihood, x = self._at(self._match(data), params)
        with np.errstate(all="ignore"):
            value, beyond_wall = (
                likelihood.value(x[None], np.zeros(1, dtype=int), stiffness)[0] for stiffness in (0.0, 1.0)
            )
        return likelihood.nll(x, value) if beyond_wall - value < 1e-10 else np.inf

    def generate(
        self, params: Params = None, *, size: int | Mapping[str, int] | None = None, rng: Seed = None
    ) -> Dataset:
        """Random data at `params`, auxiliary measurements included.

        A channel gives a histogram if it holds histograms or its observables have bins, and otherwise
        events. `size` is the number of events in channels that have no yield.
        """
        for number in size.values() if isinstance(size, Mapping) else () if size is None else (size,):
            whole_number(number, "size")
        likelihood, x = self._at(None, params, size)
        return likelihood.sample(x, 1, np.random.default_rng(rng)).dataset()

    def asimov(self, params: Params = None, *, size: float | Mapping[str, float] | None = None) -> Dataset:
        """The data in which every count and auxiliary measurement has its expected value at `params`."""
        likelihood, x = self._at(None, params, size)
        return likelihood.asimov(x).dataset()

    def yields(self, params: Params = None, *, like: Any = None) -> dict[str, dict[str, Array]]:
        """The expected events in each bin, by channel and then by sample or component.

        The bins are those of the data `like`, or the channels' own; an unbinned channel counts as one bin.
        A channel without a yield is scaled to its data, or to 1.
        """
        size = None if like is not None else {name: 1.0 for name, c in self.channels.items() if not c.extended}
        likelihood, x = self._at(None if like is None else self._match(like), params, size)
        return likelihood.yields(x)

    def likelihood(
        self, data: Any = None, *, varying: Collection[str] = (), scanned: Collection[str] = ()
    ) -> Likelihood:
        """The likelihood that calculators work on. Fixed parameters in `varying` can still be moved.

        Those in `scanned` can be set but not fitted, which is quicker.
        Without data it can only make data: Asimov or random.
        """
        if data is not None:
            return self._bind(*self._match(data), varying, scanned)
        return self._blank(None, varying)

    def table(self) -> Table:
        """The channels and parameters."""
        return summarise(self.channels.values(), self.parameters, self.constraints, self.poi)

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        return self.table().to_html()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_structures": {}}

    def _match(self, data: Any) -> tuple[Dataset, dict[str, float]]:
        matched, excluded = match_data(list(self.channels.values()), data)
        # Data for more channels than ours may well carry measurements that only those need.
        if isinstance(data, Dataset) and len(data) == len(matched):
            for name in data.auxiliary.keys() - self.constraints.keys():
                raise DataError(f"auxiliary measurements: {unknown('constraint', name, self.constraints)}")
        return matched, excluded

    def _structure(
        self, binnings: list[tuple[Array, ...]], varying: Collection[str], scanned: Collection[str] = ()
    ) -> Structure:
        moved = frozenset(name for name in varying if self.parameters[name].fixed)
        key = (moved, frozenset(scanned), *(tuple(axis.tobytes() for axis in edges) for edges in binnings))
        if key not in self._structures:
            if len(self._structures) >= _MOST_STRUCTURES_KEPT:
                self._structures.clear()
            self._structures[key] = Structure(list(self.channels.values()), self._declared, binnings, moved, scanned)
        return self._structures[key]

    def _bind(
        self, matched: Dataset, excluded: Mapping[str, float], varying: Collection[str], scanned: Collection[str] = ()
    ) -> Likelihood:
        entries = zip(self.channels.values(), matched.values(), strict=True)
        binnings = [c.edges if c.bins else entry.edges if isinstance(entry, Histogram) else () for c, entry in entries]
        return Likelihood.of(self._structure(binnings, varying, scanned), matched, excluded)

    def _blank(self, size: Any, varying: Collection[str]) -> Likelihood:
        sizeless = [name for name, channel in self.channels.items() if not channel.extended]
        sizes = dict(size) if isinstance(size, Mapping) else {} if size is None else dict.fromkeys(sizeless, size)
        if sizes.keys() != set(sizeless) or (isinstance(size, Real) and not sizeless):
            need = (
                f"is needed for exactly the channels without a yield, {quoted(sizeless)}"
                if sizeless
                else "cannot be given"
            )
            raise ModelError(f"the number of events (`size`, or data) {need}; a yield, as in n * pdf, predicts its own")
        finite_array(list(sizes.values()), "size", item="channel", negative=False, error=ModelError)
        return Likelihood.blank(self._structure([channel.edges for channel in self.channels.values()], varying), sizes)

    def _at(
        self, matched: tuple[Dataset, Mapping[str, float]] | None, params: Params, size: Any = None
    ) -> tuple[Likelihood, Array]:
        """A likelihood in which `params` can be set, and their vector."""
        values = self._named(params)
        moved = [name for name, value in values.items() if value != self.parameters[name].value]
        likelihood = self._blank(size, moved) if matched is None else self._bind(*matched, moved)
        return likelihood, self._vector(likelihood, values)

    @staticmethod
    def _vector(likelihood: Likelihood, values: Mapping[str, float]) -> Array:
        x = likelihood.start.copy()
        x[[likelihood.positions[name] for name in values]] = list(values.values())
        return x

    def _named(self, params: Params) -> dict[str, float]:
        """Values by parameter name. A per-bin modifier takes one value, or a list with one for each bin."""
        if isinstance(params, FitResult):
            return {name: value for name, value in params.values.items() if name in self.parameters}
        if not hasattr(params or {}, "items"):
            raise ModelError(f"parameter values must be a dictionary by name or a FitResult, not {params!r}")
        values: dict[str, float] = {}
        for name, value in (params or {}).items():
            if name not in self.groups and name not in self.parameters:
                raise ModelError(unknown("parameter", name, self.parameters))
            members = self.groups.get(name, (name,))
            entries = np.ravel(value).tolist() if np.ndim(value) else [value] * len(members)
            if len(entries) != len(members):
                raise ModelError(f"{name!r} needs {len(members)} values, not {len(entries)}")
            values |= {
                member: finite_number(entry, f"the value of {member!r}")
                for member, entry in zip(members, entries, strict=True)
            }
        return values


def _channels(source: Any) -> list[Channel]:
    if isinstance(source, PDF | Expression | int | float):
        return [Channel("main", source)]
    if isinstance(source, Mapping):
        source = [Channel(name, content) for name, content in source.items()]
    channels = list(source) if isinstance(source, Iterable) else [source]
    if not channels or not all(isinstance(channel, Channel) for channel in channels):
        raise ModelError(
            "a Model needs a PDF, an expected count, a dictionary of those by channel name, or a list of Channels"
        )
    return channels


def _constraints(items: Any) -> list[Constraint]:
    listed = [items] if isinstance(items, Constraint | CorrelatedConstraint) else items
    return _listed(
        [c for item in listed for c in (item.parts if isinstance(item, CorrelatedConstraint) else [item])], Constraint
    )


def _listed(items: Any, kind: type) -> list[Any]:
    listed = [items] if isinstance(items, kind) else list(items)
    for item in listed:
        if not isinstance(item, kind):
            raise ModelError(f"{item!r} is not a {kind.__name__}")
    return listed
