"""HistFactory JSON, schema 1.0.0, as pyhf defines it."""

from collections.abc import Mapping, Sequence
from typing import Any

from hepfit.core.checks import finite_array, require_unique
from hepfit.core.data import Dataset, Histogram
from hepfit.core.errors import FormatError, located, unknown
from hepfit.core.variables import Parameter
from hepfit.io.document import member, number, numbers, only
from hepfit.model.channel import Channel, Sample
from hepfit.model.constraints import Constraint, GaussianConstraint, PoissonConstraint
from hepfit.model.inputs import match_data
from hepfit.model.model import Model
from hepfit.model.modifiers import (
    HistoSys,
    Lumi,
    Modifier,
    NormFactor,
    NormSys,
    ShapeFactor,
    ShapeSys,
    StatError,
)

_TYPES = ("histosys", "lumi", "normfactor", "normsys", "shapefactor", "shapesys", "staterror")
_SETTINGS = ("name", "inits", "bounds", "fixed", "auxdata", "sigmas", "factors")


class HistFactoryDocument:
    """A parsed workspace: its channels, its data, and a model for each measurement.

    `previous` is another patched version of the same document; samples that both share are read once.
    """

    def __init__(self, document: Any, previous: "HistFactoryDocument | None" = None) -> None:
        if isinstance(document, list) or (isinstance(document, dict) and "patches" in document):
            raise FormatError(
                "this is a patch or a patchset, not a workspace; apply it to the workspace that it belongs to"
            )
        specs = _by_name(member(document, "channels", list), "channel")
        if member(document, "version", str) != "1.0.0":
            raise FormatError(f"HistFactory JSON version {document['version']!r} is not supported, only '1.0.0'")
        only(document, ("channels", "observations", "measurements", "version"))
        self.measurements = _by_name(member(document, "measurements", list), "measurement")
        if not specs or not self.measurements:
            raise FormatError("a workspace needs at least one channel and one measurement")
        # By the identity of the JSON object, which is kept so that no other can take its id.
        self._samples: dict[int, tuple[Any, Sample]] = {}
        known = {} if previous is None else previous._samples
        channels = [self._channel(name, specs[name], known) for name in sorted(specs)]
        self._model = Model(channels)
        observations = _by_name(member(document, "observations", list), "observation")
        counts = {}
        for name in specs:
            with located(f"channel {name!r}"):
                if name not in observations:
                    raise FormatError(unknown("observation", name, observations))
                only(observations[name], ("name", "data"))
                counts[name] = Histogram(
                    finite_array(numbers(observations[name], "data"), "observed count", negative=False)
                )
        self.data, _ = match_data(channels, Dataset(counts))

    def _channel(self, name: str, spec: Any, known: Mapping[int, tuple[Any, Sample]]) -> Channel:
        samples = []
        with located(f"channel {name!r}"):
            only(spec, ("name", "samples"))
            for entry in _by_name(member(spec, "samples", list), "sample").values():
                samples.append(known[id(entry)][1] if id(entry) in known else _sample(entry))
                self._samples[id(entry)] = entry, samples[-1]
        return Channel(name, samples)

    def poi(self, measurement: str) -> str | None:
        """The parameter of interest that a measurement names, which the model need not have."""
        with located(f"measurement {measurement!r}"):
            return member(member(self.measurements[measurement], "config", dict), "poi", str) or None

    def model(self, measurement: str) -> Model:
        """The model with a measurement's settings, and no parameter of interest yet."""
        model, parameters, constraints = self._model, list[Parameter](), list[Constraint]()
        with located(f"measurement {measurement!r}"):
            config = member(self.measurements[measurement], "config", dict)
            only(config, ("poi", "parameters"))
            settings = _by_name(member(config, "parameters", list), "parameter")
            samples = (sample for channel in model.channels.values() for sample in channel.samples)
            if (
                any(isinstance(m, Lumi) for s in samples for m in s.modifiers)
                and not {"auxdata", "sigmas"} <= settings.get("lumi", {}).keys()
            ):
                raise FormatError("a lumi modifier needs settings for 'lumi' with 'auxdata' and 'sigmas'")
            for name, spec in settings.items():
                # Published files keep settings for parameters that pruning has removed.
                if name in model.groups or name in model.parameters:
                    with located(f"parameter {name!r}"):
                        _apply_settings(model, model.groups.get(name, (name,)), spec, parameters, constraints)
        return model.replace(*parameters, constraints=constraints)


def _by_name(items: Sequence[Any], kind: str) -> dict[str, Any]:
    names = []
    for index, item in enumerate(items):
        with located(f"{kind} number {index + 1}"):
            names.append(member(item, "name", str))
    require_unique(names, kind)
    return dict(zip(names, items, strict=True))


def _sample(spec: Any) -> Sample:
    with located(f"sample {spec['name']!r}"):
        only(spec, ("name", "data", "modifiers"))
        nominal = numbers(spec, "data")
        modifiers = [_modifier(entry) for entry in member(spec, "modifiers", list)]
    return Sample(spec["name"], nominal, *modifiers)


def _modifier(spec: Any) -> Modifier:
    name = member(spec, "name", str)
    with located(f"modifier {name!r}"):
        kind = member(spec, "type", str)
        if kind not in _TYPES:
            raise FormatError(unknown("modifier type", kind, _TYPES))
        only(spec, ("name", "type", "data"))
        if kind == "normsys":
            factors = member(spec, "data", dict)
            up, down = number(member(factors, "hi"), "'hi'"), number(member(factors, "lo"), "'lo'")
            only(factors, ("hi", "lo"))
        elif kind == "histosys":
            variations = numbers(member(spec, "data", dict), "hi_data"), numbers(spec["data"], "lo_data")
            only(spec["data"], ("hi_data", "lo_data"))
        elif kind in ("shapesys", "staterror"):
            errors = numbers(spec, "data")
        elif spec.get("data") is not None or (kind == "lumi" and name != "lumi"):
            raise FormatError(f"a {kind} takes null as its data" + ", and must be named 'lumi'" * (kind == "lumi"))
    match kind:
        case "normsys":
            return NormSys(name, up, down)
        case "histosys":
            return HistoSys(name, *variations)
        case "shapesys":
            return ShapeSys(name, errors)
        case "staterror":
            return StatError(errors, name=name)
        case "lumi":
            # The measurement gives the real uncertainty.
            return Lumi(1.0)
    return NormFactor(name) if kind == "normfactor" else ShapeFactor(name)


def _setting(key: str, value: Any) -> Any:
    if key != "bounds":
        return number(value, f"each of {key!r}")
    if not isinstance(value, list) or len(value) != 2:
        raise FormatError("'bounds' must be a list of pairs, as in [[0, 10]]")
    return tuple(number(end, "a bound") for end in value)


def _apply_settings(
    model: Model,
    members: Sequence[str],
    spec: Mapping[str, Any],
    parameters: list[Parameter],
    constraints: list[Constraint],
) -> None:
    only(spec, _SETTINGS)
    lists = {key: member(spec, key, list) for key in spec if key not in ("name", "fixed")}
    for key, values in lists.items():
        if len(values) != len(members):
            raise FormatError(f"{key!r} has {len(values)} entries, expected {len(members)}")
    for index, name in enumerate(members):
        given, default = (
            {key: _setting(key, values[index]) for key, values in lists.items()},
            model.parameters[name],
        )
        fixed = member(spec, "fixed", bool) if "fixed" in spec else default.fixed
        lower, upper = bounds = given.get("bounds", default.bounds)
        start = default.value if fixed else min(max(default.value, lower), upper)
        parameters.append(Parameter(name, given.get("inits", start), bounds=bounds, fixed=fixed))
        if measured := given.keys() & {"auxdata", "sigmas", "factors"}:
            own = model.constraints.get(name)
            if own is None or ("factors" if own.family == "normal" else "sigmas") in measured:
                raise FormatError(f"its modifier has no constraint that takes {sorted(measured)}")
            observed = given.get("auxdata", own.observed)
            constraints.append(
                GaussianConstraint(default, observed, given.get("sigmas", own.scale))
                if own.family == "normal"
                else PoissonConstraint(default, observed, tau=given.get("factors", own.scale))
            )
