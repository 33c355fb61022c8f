"""Named models and data, and the files that they come from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from hepfit.core.data import Dataset
from hepfit.core.errors import ModelError, located, quoted, unknown
from hepfit.io.files import Source, describe, read_json
from hepfit.io.histfactory import HistFactoryDocument
from hepfit.io.patches import PatchSet, apply_patch
from hepfit.model.model import Model

T = TypeVar("T")


class Workspace:
    """Models and data sets by name. It is the one container that can be changed.

    Attributes
    ----------
    models, datasets
        Plain dictionaries. Each measurement of a HistFactory file is one model.
    source
        The file that it was loaded from, if any.
    """

    def __init__(
        self, models: Mapping[str, Model] | None = None, datasets: Mapping[str, Dataset] | None = None
    ) -> None:
        self.models, self.datasets = dict(models or {}), dict(datasets or {})
        self.source = ""
        self._absent_pois: dict[str, str] = {}

    @classmethod
    def load(
        cls,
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
        workspace = cls()
        workspace.source = describe(source)
        with located(workspace.source):
            document = read_json(source)
        if patchset is not None and signal is not None:
            document = (patchset if isinstance(patchset, PatchSet) else PatchSet(patchset)).apply(
                document, signal
            )
        for patch in [patches] if isinstance(patches, str) or not isinstance(patches, Iterable) else patches:
            with located(describe(patch) or "patch"):
                document = apply_patch(document, read_json(patch))
        with located(workspace.source):
            workspace._read_histfactory(document)
        return workspace

    def model(self, name: str | None = None, *, poi: str | None = None) -> Model:
        """The model called `name`, by default the first; with `poi` in place of its own parameter of interest."""
        with located(self.source):
            name, model = _pick(self.models, name, "model")
            if poi is not None:
                return model.replace(poi=poi)
            if model.poi is None and name in self._absent_pois:
                raise ModelError(
                    f"measurement {name!r}: the parameter of interest {self._absent_pois[name]!r} is absent from every "
                    "sample; apply a signal patch to a background-only file, or choose another `poi`"
                )
            return model

    def data(self, name: str | None = None) -> Dataset:
        """The data set called `name`, by default the first."""
        with located(self.source):
            return _pick(self.datasets, name, "data set")[1]

    def _read_histfactory(self, document: Any) -> None:
        parsed = HistFactoryDocument(document)
        self.datasets["observed"] = parsed.data
        for name in parsed.measurements:
            model, poi = parsed.model(name), parsed.poi(name)
            self.models[name] = model.replace(poi=poi) if poi in model.parameters else model
            if poi is not None and poi not in model.parameters:
                self._absent_pois[name] = poi

    def __repr__(self) -> str:
        return (
            f"<Workspace; models: {quoted(self.models) or 'none'}; data: {quoted(self.datasets) or 'none'}>"
        )


def _pick(entries: Mapping[str, T], name: str | None, kind: str) -> tuple[str, T]:
    chosen = next(iter(entries), None) if name is None else name
    if chosen is None or chosen not in entries:
        raise ModelError(unknown(kind, chosen, entries))
    return chosen, entries[chosen]
