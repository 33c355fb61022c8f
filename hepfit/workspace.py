"""Named models and data, and the files that they come from."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from hepfit.core.data import Dataset
from hepfit.core.errors import HepfitError, HepfitWarning, ModelError, located, quoted, unknown
from hepfit.io.files import Source, describe, read_json
from hepfit.io.histfactory import HistFactoryDocument
from hepfit.io.patches import PatchSet, apply_patch
from hepfit.model.model import Model
from hepfit.studies.families import SignalModels

T = TypeVar("T")


class Workspace:
    """Models and data sets by name. It is the one container that can be changed.

    Attributes
    ----------
    models, datasets
        Plain dictionaries. Each measurement of a HistFactory file is one model.
    source
        The file that it was loaded from, if any, with the signal and patches that were applied.
    absent_pois
        By model, a parameter of interest that the file names and the model lacks.
    """

    def __init__(
        self, models: Mapping[str, Model] | None = None, datasets: Mapping[str, Dataset] | None = None
    ) -> None:
        self.models, self.datasets = dict(models or {}), dict(datasets or {})
        self.source = ""
        self.absent_pois: dict[str, str] = {}

    @staticmethod
    def load(
        source: Source,
        *,
        patches: Iterable[Source] = (),
        patchset: Source | PatchSet | None = None,
        signal: str | None = None,
    ) -> Workspace:
        """Read HistFactory JSON from a path (also .gz), an open file or a dictionary.

        Parameters
        ----------
        patches
            JSON patches, applied in order after the patchset's.
        patchset, signal
            A patchset for this workspace, and the name of the signal to take from it.
        """
        if (patchset is None) != (signal is None):
            raise ModelError("`patchset` and `signal` go together; `PatchSet(file)` lists the signals")
        return WorkspaceLoader(source, patches=patches, patchset=patchset).load(signal)

    def model(self, name: str | None = None, *, poi: str | None = None, require_poi: bool = True) -> Model:
        """The model called `name`, by default the first; `poi` replaces its parameter of interest.

        One that the file names and the model lacks is an error, unless `require_poi` is false.
        """
        with located(self.source):
            name, model = _pick(self.models, name, "model")
            if poi is not None:
                return model.replace(poi=_single_parameter(model, poi))
            if require_poi and model.poi is None and name in self.absent_pois:
                absent = self.absent_pois[name]
                cause = (
                    f"has a value for each bin; choose one, such as {model.groups[absent][0]!r}, as the `poi`"
                    if absent in model.groups
                    else "is absent from every sample; apply a signal patch, or choose another `poi`"
                )
                raise ModelError(f"measurement {name!r}: the parameter of interest {absent!r} {cause}")
            return model

    def data(self, name: str | None = None) -> Dataset:
        """The data set called `name`, by default the first."""
        with located(self.source):
            return _pick(self.datasets, name, "data set")[1]

    def __repr__(self) -> str:
        return f"<Workspace; models: {quoted(self.models) or 'none'}; data: {quoted(self.datasets) or 'none'}>"


class WorkspaceLoader:
    """The files of `Workspace.load`, read and checked once, from which each signal's workspace is made."""

    def __init__(
        self, source: Source, *, patches: Iterable[Source] = (), patchset: Source | PatchSet | None = None
    ) -> None:
        self._name = describe(source)
        with located(self._name):
            self._document = read_json(source)
        self.patchset = patchset if patchset is None or isinstance(patchset, PatchSet) else PatchSet(patchset)
        if self.patchset is not None:
            self.patchset.verify(self._document)
        self._parsed: HistFactoryDocument | None = None
        self._patches: list[tuple[str, Any]] = []
        for index, patch in enumerate([patches] if isinstance(patches, str | os.PathLike) else patches):
            name = describe(patch) or f"patch {index + 1}"
            with located(name):
                self._patches.append((name, read_json(patch)))

    def describe(self, signal: str | None = None) -> str:
        """The name by which messages refer to the workspace of `signal`."""
        changes = [f"signal {signal!r}"] * (signal is not None) + [name for name, _ in self._patches]
        return f"{self._name or 'workspace'} with {', '.join(changes)}" if changes else self._name

    def load(self, signal: str | None = None) -> Workspace:
        """The workspace with one signal of the patchset, or with none, and then all patches."""
        document = self._document
        if signal is not None:
            if self.patchset is None:
                raise ModelError("a `signal` needs a `patchset`")
            document = self.patchset.apply(document, signal)
        for name, patch in self._patches:
            with located(name):
                document = apply_patch(document, patch)
        with located(self.describe(signal)):
            self._parsed = HistFactoryDocument(document, self._parsed)
            workspace = _from_histfactory(self._parsed)
        workspace.source = self.describe(signal)
        return workspace

    def models(
        self, labels: Iterable[str] | None = None, *, measurement: str | None = None, poi: str | None = None
    ) -> SignalModels:
        """Every signal's model by its coordinates, for `limit_scan`, `exclusion_contour` and `LEECalculator`.

        `labels` chooses among the patchset's coordinates. A signal that cannot be loaded is warned of, and its
        reason is kept in `failures`.
        """
        if self.patchset is None:
            raise ModelError("a family of models needs a `patchset`")
        family = SignalModels([labels] if isinstance(labels, str) else labels or self.patchset.labels)
        with located(self.patchset.source):
            family.names = _by_coordinates(self.patchset, family.labels)
        for key, signal in family.names.items():
            try:
                workspace = self.load(signal)
                family[key], data = workspace.model(measurement, poi=poi), workspace.data()
            except HepfitError as error:
                family.failures[key] = str(error)
            else:
                first = next(iter(family.datasets.values()), data)
                family.datasets[key] = first if _same_counts(first, data) else data
        if not family:
            raise ModelError(f"no signal could be loaded: {next(iter(family.failures.values()))}")
        for reason in family.failures.values():
            warnings.warn(f"a signal is left out: {reason}", HepfitWarning, stacklevel=2)
        return family


def _by_coordinates(patchset: PatchSet, labels: tuple[str, ...]) -> dict[Any, str]:
    for label in labels:
        if label not in patchset.labels:
            raise ModelError(unknown("label", label, patchset.labels))
    signals: dict[Any, str] = {}
    for signal, point in patchset.points.items():
        chosen = [point[patchset.labels.index(label)] for label in labels]
        try:
            numbers = tuple(map(float, chosen))
        except ValueError:
            raise ModelError(f"signal {signal!r} is at {chosen}; choose `labels` whose values are numbers") from None
        if (other := signals.setdefault(numbers[0] if len(numbers) == 1 else numbers, signal)) != signal:
            raise ModelError(f"the signals {other!r} and {signal!r} have the same {quoted(labels)}")
    return signals


def _same_counts(first: Dataset, second: Dataset) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def _from_histfactory(parsed: HistFactoryDocument) -> Workspace:
    workspace = Workspace(datasets={"observed": parsed.data})
    for name in parsed.measurements:
        model, poi = parsed.model(name), parsed.poi(name)
        if poi is not None:
            if (parameter := _single_parameter(model, poi)) in model.parameters:
                model = model.replace(poi=parameter)
            else:
                workspace.absent_pois[name] = poi
        workspace.models[name] = model
    return workspace


def _single_parameter(model: Model, name: str) -> str:
    """As in pyhf, a per-bin modifier of one bin can stand for its parameter."""
    members = model.groups.get(name, ())
    return members[0] if len(members) == 1 else name


def _pick(entries: Mapping[str, T], name: str | None, kind: str) -> tuple[str, T]:
    chosen = next(iter(entries), None) if name is None else name
    if chosen is None or chosen not in entries:
        raise ModelError(unknown(kind, chosen, entries))
    return chosen, entries[chosen]
