"""A model with one of its components exchanged, in every channel that uses it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from hepfit.core.data import Histogram
from hepfit.core.errors import ModelError, located
from hepfit.core.variables import Observable
from hepfit.model.channel import Channel, Sample
from hepfit.model.model import Model
from hepfit.model.modifiers import HistoSys, PerBinModifier
from hepfit.pdfs.interface import PDF
from hepfit.pdfs.sums import Extended, Sum
from hepfit.pdfs.template import Template

Target = PDF | Sample | str


class Replacement:
    """`model` with `change` applied to the shapes that `targets` are or name. Their yields and modifiers stay.

    A target is a PDF, a sample, or the name of either. `shapes` lists those that were found.
    """

    def __init__(self, model: Model, targets: list[Target], change: Callable[[PDF], PDF]) -> None:
        self.shapes: list[PDF] = []
        self._targets = [target.shape if isinstance(target, Extended) else target for target in targets]
        self._change, self._found = change, set[int]()
        self.model = Model(
            [self._channel(channel) for channel in model.channels.values()],
            constraints=model.constraints.values(),
            parameters=model.parameters.values(),
            poi=model.poi,
        )
        for index, target in enumerate(targets):
            if index not in self._found:
                raise ModelError(
                    f"{target!r} is neither a sample of the model nor a term of one of its sums; pass the very "
                    "object that the model was built from, or its name"
                )

    def _matches(self, item: Any, name: str | None) -> bool:
        hits = {i for i, t in enumerate(self._targets) if t is item or (isinstance(t, str) and t == name)}
        self._found |= hits
        return bool(hits)

    def _channel(self, channel: Channel) -> Channel:
        with located(f"channel {channel.name!r}"):
            samples = [self._sample(sample, channel) for sample in channel.samples]
        # Keeping `bins` lets bare counts remain data for a channel whose only histogram became a PDF.
        kept = {setting: getattr(channel, setting) for setting in ("bins", "region", "least_squares")}
        return Channel(channel.name, samples).changed(**kept)

    def _sample(self, sample: Sample, channel: Channel) -> Sample:
        chosen = self._matches(sample, sample.name)
        if sample.pdf is not None:
            return Sample(sample.name, self._pdf(sample.pdf, chosen=chosen), *sample.modifiers)
        if not chosen or not np.any(sample.nominal):  # type: ignore[arg-type]
            return sample
        with located(f"sample {sample.name!r}"):
            template = _as_template(sample, channel)
        return Sample(sample.name, self._pdf(template, chosen=True), *sample.modifiers)

    def _pdf(self, pdf: PDF, *, chosen: bool = False) -> PDF:
        if isinstance(pdf, Extended):
            return Extended(self._pdf(pdf.shape, chosen=chosen), pdf.events)
        if self._matches(pdf, pdf.name if pdf.named else None) or chosen:
            self.shapes.append(pdf)
            return self._change(pdf)
        if isinstance(pdf, Sum):
            parts = [self._pdf(part) for part in pdf.parts]
            return Sum(parts, fractions=pdf.fractions, recursive=pdf.recursive, name=pdf.name)
        return pdf


def _as_template(sample: Sample, channel: Channel) -> Template:
    """A histogram sample as a PDF. Bins without edges count as equally wide."""
    for modifier in sample.modifiers:
        if isinstance(modifier, HistoSys | PerBinModifier):
            raise ModelError(
                "only modifiers of the normalisation can be kept on a changed shape, not its "
                f"{type(modifier).__name__}; leave that out of this sample, or pass a SplineTemplate of its histogram "
                "and put the shape's uncertainties in `with_uncertainty(mean=, width=)`"
            )
    contents = np.asarray(sample.nominal)
    edges = channel.edges or (np.arange(len(contents) + 1.0),)
    # Observables are shared by name, and those of other channels may have other ranges.
    names = [f"{channel.name} axis {i}" if len(edges) > 1 else f"{channel.name} axis" for i in range(len(edges))]
    axes = channel.observables or [Observable(name, e[0], e[-1]) for name, e in zip(names, edges, strict=True)]
    histogram = Histogram(contents.reshape([len(e) - 1 for e in edges]), *edges)
    return Template(axes if len(axes) > 1 else axes[0], histogram, name=sample.name)  # type: ignore[arg-type]
