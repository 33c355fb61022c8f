"""Simultaneous fits: one PDF for several categories, and data split to match."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np

from hepfit.core.checks import require_unique
from hepfit.core.data import Dataset, Events
from hepfit.core.errors import DataError, ModelError, located, quoted, unknown
from hepfit.core.expression import substitute
from hepfit.core.variables import Parameter, parameters_in
from hepfit.model.constraints import Constraint
from hepfit.model.model import Model
from hepfit.pdfs.interface import PDF


def simultaneous(
    pdf: PDF,
    categories: Iterable[Any],
    *,
    split: Iterable[str | Parameter] = (),
    poi: str | Parameter | None = None,
    constraints: Iterable[Constraint] = (),
) -> Model:
    """A model with `pdf` in one channel for each category.

    Each parameter in `split` becomes one for each category, named `<parameter>_<category>`; the others are
    shared. A constraint on a split parameter becomes an independent measurement in each category.

    >>> import hepfit as hf
    >>> peak = hf.Gaussian(hf.Observable("x", -5, 5), hf.Parameter("mean", 0.0), hf.Parameter("sigma", 1.0))
    >>> sorted(simultaneous(peak, ["barrel", "endcap"], split=["sigma"]).parameters)
    ['mean', 'sigma_barrel', 'sigma_endcap']
    """
    labels = [_label(c) for c in categories] if np.iterable(categories) and not isinstance(categories, str) else []
    if not isinstance(pdf, PDF) or not labels:
        raise ModelError("simultaneous needs a PDF and a list of categories")
    require_unique(labels, "category")
    whole = Model(pdf, constraints=constraints)
    names = [str(getattr(item, "name", item)) for item in ([split] if isinstance(split, str | Parameter) else split)]
    for name in names:
        if name not in whole.parameters:
            raise ModelError(f"split: {unknown('parameter', name, whole.parameters)}")
    require_unique([*whole.parameters, *(f"{name}_{label}" for name in names for label in labels)], "parameter")
    channels, measurements = {}, {}
    for label in labels:
        own = {name: whole.parameters[name].replace(name=f"{name}_{label}") for name in names}
        channels[label] = pdf.substitute({name: new for name, new in own.items() if name in pdf.parameters})
        for constraint in whole.constraints.values():
            made = constraint
            if own.keys() & parameters_in([constraint.target]).keys():
                made = copy.copy(constraint)
                vars(made).update(name=f"{constraint.name}_{label}", target=substitute(constraint.target, own))
            measurements[id(made)] = made
    return Model(channels, constraints=measurements.values(), poi=poi)


def by_category(model: Model, data: Any, column: str, *, weights: str | None = None) -> Dataset:
    """The rows of a data frame, or of a dictionary of columns, dealt to the channels that `column` names.

    `weights` names a column of event weights. A row whose category is not a channel is an error.
    """
    if not hasattr(data, "keys"):
        raise DataError("the data must be a data frame or a dictionary of columns")

    def read(name: str) -> Any:
        if name not in data:
            raise DataError(unknown("column", name, map(str, data.keys())))
        if len(data[name]) != len(data[column]):
            raise DataError(f"column {name!r} has {len(data[name])} rows, but {column!r} has {len(data[column])}")
        return np.asarray(data[name])

    labels = np.array([_label(category) for category in read(column).tolist()], dtype=str)
    if strays := sorted(set(labels.tolist()) - model.channels.keys()):
        raise DataError(f"column {column!r} holds {quoted(strays)}, but the channels are {quoted(model.channels)}")
    entries = {}
    for name, channel in model.channels.items():
        rows = labels == name
        with located(f"channel {name!r}"):
            columns = {o.name: read(o.name)[rows] for o in channel.observables}
            if not columns:
                raise DataError("it has no observable, so it needs counts, not events")
            entries[name] = Events(columns, weights=None if weights is None else read(weights)[rows])
    return Dataset(entries)


def _label(category: Any) -> str:
    # A column of whole numbers often arrives as floats.
    return str(int(category) if isinstance(category, float) and category.is_integer() else category)
