"""Models that differ only in their signal, by the signal's coordinates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from hepfit.core.data import Dataset
from hepfit.core.errors import DataError, ModelError, located, quoted, unknown
from hepfit.core.variables import Parameter
from hepfit.model.channel import Channel, Sample, same_edges
from hepfit.model.model import Model
from hepfit.pdfs.interface import PDF


class SignalModels(dict[Any, Model]):
    """A patchset's models, by the coordinate (or tuple of coordinates) of each signal.

    Attributes
    ----------
    labels
        The names of the coordinates.
    names
        The name of every signal, by its coordinates.
    datasets
        The observed data of each model, since a patch may change them.
    failures
        Why a signal has no model.
    """

    def __init__(self, labels: Iterable[str]) -> None:
        self.labels = tuple(labels)
        self.names: dict[Any, str] = {}
        self.datasets: dict[Any, Dataset] = {}
        self.failures: dict[Any, str] = {}

    @property
    def data(self) -> Dataset:
        """The observed data that all signals share."""
        first, *others = self.datasets.values()
        if any(other is not first for other in others):
            raise DataError("the patches change the channels or the data, so each signal has its own, in `datasets`")
        return first


def signal_family(model: Model, sample: str | Sample, templates: Mapping[Any, Any]) -> dict[Any, Model]:
    """A copy of `model` for each of `templates`, with that in place of `sample`.

    A template is a histogram, yields or a PDF with a yield; it takes over the sample's modifiers, unless they hold
    numbers for each bin. A `Sample` brings its own. For a sample in several channels, give a dictionary of
    templates by channel.

    >>> import hepfit as hf
    >>> signal = hf.Sample("signal", [1.0, 1.0], hf.NormFactor("mu"))
    >>> model = hf.Model([hf.Channel("SR", [signal, hf.Sample("background", [50.0, 20.0])])], poi="mu")
    >>> signal_family(model, "signal", {300: [8.0, 1.0], 500: [1.0, 4.0]})[500].channels["SR"].samples[0].nominal
    array([1., 4.])
    """
    name = sample.name if isinstance(sample, Sample) else sample
    samples = {channel.name: [each.name for each in channel.samples] for channel in model.channels.values()}
    homes = [channel for channel, names in samples.items() if name in names]
    if not homes:
        raise ModelError(unknown("sample", name, dict.fromkeys(each for names in samples.values() for each in names)))
    if not isinstance(templates, Mapping) or not templates:
        raise ModelError("`templates` must be a dictionary with a template for each signal's coordinates")
    family, before = {}, Model(list(model.channels.values()))
    for key, template in templates.items():
        with located(f"signal {key}"):
            contents = template if isinstance(template, Mapping) else {homes[0]: template}
            if set(contents) != set(homes):
                raise ModelError(
                    f"give a dictionary with a template for each channel that has {name!r}: {quoted(homes)}"
                )
            family[key] = _rebuilt(model, before, name, contents)
    return family


def _rebuilt(model: Model, before: Model, name: str, contents: Mapping[str, Any]) -> Model:
    """`before` is what the channels of `model` alone imply."""
    channels = [
        _channel(channel, name, contents[channel.name]) if channel.name in contents else channel
        for channel in model.channels.values()
    ]
    after = Model(channels)
    gone = before.parameters.keys() - after.parameters.keys()
    if model.poi in gone:
        raise ModelError(f"the new sample lacks the parameter of interest {model.poi!r}")
    # Only what the user set is carried over: what the samples imply, such as pooled errors, changes with the signal.
    return Model(
        channels,
        constraints=_overrides(model.constraints, before.constraints, gone),
        parameters=_overrides(model.parameters, before.parameters, gone),
        poi=model.poi,
    )


def _overrides(actual: Mapping[str, Any], implied: Mapping[str, Any], gone: set[str]) -> list[Any]:
    def settings(item: Any) -> list[Any]:
        values = (getattr(item, field.name) for field in fields(item))
        return [type(item), *(value.name if isinstance(value, Parameter) else value for value in values)]

    return [
        item
        for name, item in actual.items()
        if name not in gone and (name not in implied or settings(item) != settings(implied[name]))
    ]


def _channel(channel: Channel, name: str, content: Any) -> Channel:
    old = next(sample for sample in channel.samples if sample.name == name)
    with located(f"channel {channel.name!r}"):
        if isinstance(content, Sample):
            new = content
        elif binwise := [type(modifier).__name__ for modifier in old.modifiers if modifier.arrays]:
            raise ModelError(
                f"the {binwise[0]} of {name!r} holds numbers for each bin; give each signal as a Sample with its own"
            )
        elif old.pdf is not None and not isinstance(content, PDF):
            raise ModelError(f"{name!r} is a PDF with its own yield; give each signal as such a PDF, or as a Sample")
        else:
            new = Sample(name, content, *old.modifiers)
        if new.edges and channel.edges and not same_edges(new.edges, channel.edges):
            raise ModelError("the template has other bin edges than the channel")
    rebuilt = Channel(channel.name, [new if sample is old else sample for sample in channel.samples])
    return rebuilt.changed(edges=channel.edges, region=channel.region, least_squares=channel.least_squares)
