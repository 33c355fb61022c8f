"""A model's contents as a table."""

from collections.abc import Collection, Mapping

from hepfit.core.table import Table, number
from hepfit.core.variables import Parameter
from hepfit.model.channel import Channel
from hepfit.model.constraints import Constraint


def summarise(
    channels: Collection[Channel],
    parameters: Mapping[str, Parameter],
    constraints: Mapping[str, Constraint],
    poi: str | None,
) -> Table:
    """One row for each parameter, under a title that counts the channels."""
    rows = []
    for name in sorted(parameters, key=lambda name: name != poi):
        parameter, constraint = parameters[name], constraints.get(name)
        bounds = "fixed" if parameter.fixed else f"[{number(parameter.bounds[0])}, {number(parameter.bounds[1])}]"
        kind = type(constraint).__name__.removesuffix("Constraint") if constraint else ""
        rows.append((name, number(parameter.value, 6), bounds, kind))
    title = f"Model with {len(channels)} channel{'s' * (len(channels) != 1)} and {len(parameters)} parameters"
    return Table(title + (f"; of interest: {poi}" if poi else ""), ("parameter", "value", "bounds", "constraint"), rows)
