"""One question put to a CLs calculator at every point of a grid of signals."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hepfit.calculators.checkpoint import seed_of_part, seed_of_run
from hepfit.calculators.cls import CLsCalculator
from hepfit.calculators.grids import family_coordinates, require_family, scan_axes
from hepfit.calculators.lee_results import place
from hepfit.core.errors import DataError, HepfitError, ModelError
from hepfit.core.frozen import FrozenMap, read_only
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.engine.workers import map_blocks
from hepfit.model.model import Model
from hepfit.studies.families import SignalModels

Models = Model | Mapping[Any, Model]
Scan = Mapping[Any, Any] | Sequence[str] | None


class SignalGrid:
    """The two forms of input that `LEECalculator` takes. `points` has a row for each signal."""

    def __init__(self, model: Models, data: Any, scan: Scan, poi: str | Parameter | None) -> None:
        if data is None and not isinstance(model, SignalModels):
            raise DataError("no data were given; for an expected result, pass `model.asimov()`")
        # For each point: a model or why there is none, its data, and the parameters to fix.
        self._cases: list[tuple[Model | str, Any, dict[str, float]]]
        if isinstance(model, Mapping) and not isinstance(scan, Mapping):
            require_family(model, poi)
            self._from_family(model, data, [scan] if isinstance(scan, str) else scan)
        elif isinstance(model, Model) and isinstance(scan, Mapping):
            self._from_parameters(model, data, scan, poi)
        else:
            raise ModelError(
                "give one model with `scan={name: values}`, or a dictionary of models by their coordinates"
            )

    @property
    def values(self) -> Mapping[str, Array]:
        """Each coordinate at every point."""
        return FrozenMap(zip(self.names, self.shaped(self.points), strict=True))

    def shaped(self, rows: Any) -> Array:
        """A row of numbers for each point, as one array in the grid's shape for each column."""
        return read_only(np.array(rows, dtype=float).T.reshape(-1, *self.shape).copy())

    def ask(
        self, question: Callable[[CLsCalculator], Any], options: Mapping[str, Any], *, n_jobs: int, client: Any
    ) -> tuple[list[Any], Mapping[str, str], tuple[str, ...]]:
        """The result at each point or `None`, the reasons for those that failed, and everything to flag."""
        keywords = [dict(options) for _ in self.points]
        if options.get("toys") is not None:
            folder = options.get("checkpoint")
            seed = seed_of_run(options.get("rng"), folder)
            for own, point in zip(keywords, self.points.tolist(), strict=True):
                # By coordinates, so that a point's toys do not depend on the rest of the grid.
                own["rng"] = seed_of_part(seed, repr(point))
                own["checkpoint"] = folder and Path(folder, "point-" + "_".join(map(repr, point))).absolute()
        items = [(*case, own) for case, own in zip(self._cases, keywords, strict=True)]
        attempt = functools.partial(_attempt, question)
        outcomes = list(map_blocks(attempt, items, n_jobs=n_jobs, client=client, label="signals"))
        if all(isinstance(outcome, HepfitError) for outcome in outcomes):
            raise outcomes[0]
        failures, notes = {}, dict[str, list[str]]()
        for point, outcome in zip(self.points, outcomes, strict=True):
            where = place(dict(zip(self.names, point, strict=True)))
            if isinstance(outcome, HepfitError):
                failures[where] = str(outcome)
            for flag in [f"FAILED: {outcome}"] if isinstance(outcome, HepfitError) else outcome.flags:
                notes.setdefault(flag, []).append(where)
        flags = tuple(f"{at[0]}{f' and {len(at) - 1} more' * (len(at) > 1)}: {flag}" for flag, at in notes.items())
        return [None if isinstance(each, HepfitError) else each for each in outcomes], FrozenMap(failures), flags

    def _from_parameters(self, model: Model, data: Any, scan: Mapping[Any, Any], poi: str | Parameter | None) -> None:
        self.names, axes = scan_axes(model, scan, poi)
        self.points: Array = np.array(list(itertools.product(*axes)))
        self.shape = tuple(map(len, axes))
        self._cases = [(model, data, dict(zip(self.names, point, strict=True))) for point in self.points.tolist()]

    def _from_family(self, models: Mapping[Any, Model], data: Any, names: Sequence[str] | None) -> None:
        cases: dict[Any, tuple[Model | str, Any]] = {key: (model, data) for key, model in models.items()}
        if isinstance(models, SignalModels):
            cases = {
                key: (models[key], models.datasets[key] if data is None else data)
                if key in models
                else (models.failures[key], None)
                for key in models.names
                if key in models or key in models.failures
            }
        self.points, self.names = family_coordinates(cases, names, getattr(models, "labels", ()))
        self.shape, self._cases = (len(cases),), [(*case, {}) for case in cases.values()]


def _attempt(question: Callable[[CLsCalculator], Any], item: tuple[Model | str, Any, Any, Any]) -> Any:
    model, data, fixed, options = item
    if isinstance(model, str):
        return ModelError(model)
    try:
        return question(CLsCalculator(model.fix(fixed) if fixed else model, data, **options))
    except HepfitError as error:
        return error
