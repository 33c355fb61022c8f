"""The command that shows what a file holds."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import click

from hepfit.cli.options import Files, file_options
from hepfit.cli.output import emit, tell
from hepfit.core.table import Table
from hepfit.model.channel import Channel
from hepfit.model.model import Model


@click.command()
@file_options
def inspect(files: Files) -> None:
    """List channels, samples, modifiers, parameters and signals."""
    loader = files.read()
    workspace = loader.load(files.signal)
    model = workspace.model(files.measurement, poi=files.poi, require_poi=False)
    document: dict[str, Any] = {
        "measurements": {
            name: {"poi": other.poi or workspace.absent_pois.get(name), "poi_present": other.poi is not None}
            for name, other in workspace.models.items()
        },
        "poi": model.poi,
        "channels": {name: _channel(channel) for name, channel in model.channels.items()},
        "parameters": {
            name: {
                "value": p.value,
                "bounds": p.bounds,
                "fixed": p.fixed,
                "constraint": model.constraints[name].family if name in model.constraints else None,
            }
            for name, p in model.parameters.items()
        },
    }
    if loader.patchset is not None:
        document |= {"labels": loader.patchset.labels, "signals": loader.patchset.points}
    emit(document, _tables(document, model), files.output_file)
    for name, poi in workspace.absent_pois.items():
        tell("note", f"measurement {name!r}: the parameter of interest {poi!r} is absent from the model")


def _channel(channel: Channel) -> dict[str, Any]:
    samples = {
        sample.name: {
            "yield": None if sample.nominal is None else sample.nominal.sum(),
            "modifiers": [{"name": m.name, "type": type(m).__name__.lower()} for m in sample.modifiers],
        }
        for sample in channel.samples
    }
    return {"bins": channel.bins, "samples": samples}


def _tables(document: Mapping[str, Any], model: Model) -> Iterator[Table]:
    samples, kinds = [], dict[str, set[str]]()
    for channel_name, channel in document["channels"].items():
        for name, sample in channel["samples"].items():
            counts = Counter(modifier["type"] for modifier in sample["modifiers"])
            summary = ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))
            total = "-" if sample["yield"] is None else f"{sample['yield']:.6g}"
            samples.append((channel_name, str(channel["bins"] or "-"), name, total, summary))
            for modifier in sample["modifiers"]:
                kinds.setdefault(modifier["name"], set()).add(modifier["type"])
    yield Table("Channels and samples", ("channel", "bins", "sample", "yield", "modifiers"), samples)
    yield Table("Modifiers", ("name", "type"), [(name, ", ".join(sorted(kinds[name]))) for name in sorted(kinds)])
    yield model.table()
    measurements = [
        (name, (entry["poi"] or "-") + " (absent)" * bool(entry["poi"] and not entry["poi_present"]))
        for name, entry in document["measurements"].items()
    ]
    yield Table("Measurements", ("name", "parameter of interest"), measurements)
    if "signals" in document:
        points = [(name, *map(str, values)) for name, values in document["signals"].items()]
        yield Table("Signals", ("name", *document["labels"]), points)
