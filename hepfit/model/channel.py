"""Samples and channels."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from hepfit.core.checks import finite_array, position, require_unique, valid_name
from hepfit.core.data import Histogram, is_histogram
from hepfit.core.errors import ModelError, located, quoted
from hepfit.core.expression import Expression, Operand
from hepfit.core.typing import Array
from hepfit.core.variables import Observable, by_name
from hepfit.model.modifiers import HistoSys, Modifier, NormFactor, PerBinModifier, StatError
from hepfit.model.region import Region
from hepfit.pdfs.interface import PDF
from hepfit.pdfs.template import Template


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Sample:
    """One process in a channel.

    Parameters
    ----------
    name
        Unique within the channel.
    content
        The nominal yields in each bin, as numbers or a histogram; an expression, for a counting experiment;
        or a PDF with a yield. A PDF other than a `Template` takes only modifiers of its normalisation.
    *modifiers
        What changes the yields.

    >>> import hepfit as hf
    >>> Sample("top", [50.0, 20.0], hf.NormSys("xsec", up=1.1), hf.StatError([3.0, 2.0]))
    <sample 'top': 2 bins; modifiers: NormSys 'xsec', StatError>
    """

    name: str
    nominal: Array | None
    edges: tuple[Array, ...]
    pdf: PDF | None
    modifiers: tuple[Modifier, ...]

    def __init__(self, name: str, content: Any, *modifiers: Modifier) -> None:
        with located(f"sample {valid_name(name, 'sample')!r}"):
            for modifier in modifiers:
                if not isinstance(modifier, Modifier):
                    raise ModelError(f"{modifier!r} is not a modifier; pass each modifier as an argument of its own")
            binwise = [m for m in modifiers if isinstance(m, HistoSys | PerBinModifier)]
            if isinstance(content, Template) and binwise:
                content = content.histogram
            if isinstance(content, Expression):
                content, modifiers = 1.0, (NormFactor(content), *modifiers)
                if any(modifier.arrays for modifier in binwise):
                    raise ModelError(
                        "absolute variations need nominal yields that are numbers; put the expression in a NormFactor"
                    )
            if isinstance(content, PDF):
                if binwise:
                    raise ModelError(f"{type(binwise[0]).__name__} needs a histogram, and this sample is a PDF")
                if modifiers and content.events is None:
                    raise ModelError("modifiers act on a yield, and this PDF has none; write n * pdf")
                vars(self).update(name=name, nominal=None, edges=(), pdf=content, modifiers=modifiers)
            else:
                histogram = (
                    Histogram.of(content)
                    if is_histogram(content)
                    else Histogram(finite_array(content, "yield", error=ModelError))
                )
                modifiers = tuple(_fitted_to(histogram, modifier) for modifier in modifiers)
                vars(self).update(
                    name=name,
                    nominal=histogram.counts.ravel(),
                    edges=histogram.edges,
                    pdf=None,
                    modifiers=modifiers,
                )
            for kind in {
                type(modifier)
                for modifier in modifiers
                if modifier.explicit is None or not isinstance(modifier, NormFactor)
            }:
                require_unique((m.name for m in modifiers if type(m) is kind), kind.__name__)

    def __repr__(self) -> str:
        content = f"{len(self.nominal)} bins" if self.nominal is not None else repr(self.pdf)
        modifiers = ", ".join(
            f"{type(m).__name__} {m.name!r}" if m.name else type(m).__name__ for m in self.modifiers[:8]
        )
        return (
            f"<sample {self.name!r}: {content}; modifiers: {modifiers or 'none'}{', ...' * (len(self.modifiers) > 8)}>"
        )


def _fitted_to(histogram: Histogram, modifier: Modifier) -> Modifier:
    if isinstance(modifier, StatError) and modifier.errors is None:
        if histogram.variances is None:
            raise ModelError("StatError needs errors, because the sample's yields come without variances")
        return StatError(np.sqrt(histogram.variances), name=modifier.name, constraint=modifier.constraint)  # type: ignore[arg-type]
    for array in modifier.arrays:
        if len(array) != len(histogram):
            raise ModelError(
                f"{type(modifier).__name__} {modifier.name!r} has {len(array)} bins, expected {len(histogram)}"
            )
    return modifier


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Channel:
    """A statistically independent region or category.

    Parameters
    ----------
    name
        Unique within the model; data are matched to channels by it.
    content
        A PDF, which is fitted binned or unbinned according to the data; a list of `Sample`s; or a number or
        expression, the expected count of a counting experiment.

    >>> import hepfit as hf
    >>> Channel("SR", hf.Parameter("mu", 1.0) * 6 + hf.Parameter("b", 9.0)).bins
    1
    """

    name: str
    samples: tuple[Sample, ...]
    observables: tuple[Observable, ...]
    bins: int | None
    """The number of bins, if the channel's histograms fix it."""
    edges: tuple[Array, ...]
    """The edges that generated data are binned in; none for unbinned data or bare counts."""
    region: Region | None = None
    """The part of the range that enters the fit, if not all of it."""
    least_squares: bool = False

    def __init__(self, name: str, content: PDF | Operand | Sample | Iterable[Sample]) -> None:
        with located(f"channel {valid_name(name, 'channel')!r}"):
            samples = _samples(name, content)
            require_unique((sample.name for sample in samples), "sample")
            pdfs = [sample.pdf for sample in samples if sample.pdf is not None]
            observables = tuple(by_name(o for pdf in pdfs for o in pdf.observables).values())
            for pdf in pdfs:
                if conditions := pdf.conditions:
                    raise ModelError(
                        f"{pdf.name} depends on {quoted(o.name for o in conditions)} without saying how that is "
                        "distributed; multiply each component by a PDF of it, such as a Template or a KDE"
                    )
                if len(pdf.observables) != len(observables):
                    raise ModelError(f"{pdf.name} must have all the observables {quoted(o.name for o in observables)}")
                if pdf.events is None and len(samples) > 1:
                    raise ModelError(f"{pdf.name} has no yield, so it cannot be added to other samples; write n * pdf")
            vars(self).update(name=name, samples=samples, observables=observables)
            bins, edges = self._binning([sample for sample in samples if sample.nominal is not None], pdfs)
            vars(self).update(bins=bins, edges=edges)
            if not pdfs:
                self._require_non_negative_total()

    @property
    def extended(self) -> bool:
        """Whether the channel predicts its number of events."""
        return self.samples[0].pdf is None or self.samples[0].pdf.events is not None

    def restricted(self, ranges: Any, *, outside: bool = False) -> Channel:
        """A copy in which only `ranges`, or only what is `outside` them, enter the fit. `None` lifts that."""
        axes = self.observables or [Observable(f"axis {i}", axis[0], axis[-1]) for i, axis in enumerate(self.edges)]
        with located(f"channel {self.name!r}"):
            if ranges is not None and not axes:
                raise ModelError("it has no observable or bin edges that a range could refer to; name the `channels`")
            return self.changed(
                region=None if ranges is None else Region.of(ranges, axes, outside=outside, within=self.region)
            )

    def changed(self, **settings: Any) -> Channel:
        """A copy with another `region` or `least_squares`."""
        channel = copy.copy(self)
        vars(channel).update(settings)
        return channel

    def _binning(self, binned: Sequence[Sample], pdfs: Sequence[PDF]) -> tuple[int | None, tuple[Array, ...]]:
        default: Mapping[str, Array] = next(filter(None, (pdf.binning for pdf in pdfs)), {})
        edges = tuple(default[o.name] for o in self.observables) if default else ()
        if not binned:
            return None, edges
        edges = next((sample.edges for sample in binned if sample.edges), edges)
        bins = np.size(binned[0].nominal)  # type: ignore[arg-type]
        if not bins:
            raise ModelError(f"sample {binned[0].name!r} has no bins")
        for sample in binned:
            if (size := np.size(sample.nominal)) != bins:  # type: ignore[arg-type]
                raise ModelError(f"sample {sample.name!r} has {size} bins, but sample {binned[0].name!r} has {bins}")
            if sample.edges and not same_edges(sample.edges, edges):
                raise ModelError(f"sample {sample.name!r} has other bin edges than the samples before it")
        if pdfs and (not edges or np.prod([len(axis) - 1 for axis in edges]) != bins):
            raise ModelError(
                f"a PDF beside histograms needs their {bins} bins; give the observable `bins=`, or them edges"
            )
        if pdfs and not same_edges(
            [axis[[0, -1]] for axis in edges], [np.array([o.low, o.high]) for o in self.observables]
        ):
            raise ModelError("the histograms must span exactly the range of the PDF's observables")
        return bins, edges

    def _require_non_negative_total(self) -> None:
        nominal = np.sum([sample.nominal for sample in self.samples], axis=0)  # type: ignore[arg-type]
        if (nominal < 0).any():
            index = int(np.argmax(nominal < 0))
            culprits = quoted(s.name for s in self.samples if s.nominal is not None and s.nominal[index] < 0)
            raise ModelError(
                f"{position('bin', index, len(nominal))}: the total yield is negative "
                f"({nominal[index]:g}), from sample {culprits}"
            )

    def __repr__(self) -> str:
        return f"<channel {self.name!r}; samples: {quoted(sample.name for sample in self.samples)}>"


def same_edges(first: Sequence[Array], second: Sequence[Array]) -> bool:
    """Whether two binnings agree up to rounding."""
    return len(first) == len(second) and all(
        len(a) == len(b) and np.allclose(a, b, rtol=0, atol=1e-6 * np.diff(a).min())
        for a, b in zip(first, second, strict=True)
    )


def _samples(name: str, content: Any) -> tuple[Sample, ...]:
    if isinstance(content, PDF | Expression | Real):
        return (Sample(name, content),)
    samples = tuple(content) if isinstance(content, Iterable) else (content,)
    if not samples or not all(isinstance(sample, Sample) for sample in samples):
        raise ModelError("its content must be a PDF, an expected count, or a list of at least one Sample")
    return samples
