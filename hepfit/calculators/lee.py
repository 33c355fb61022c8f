"""Searches over a mass: local significances and the look-elsewhere effect."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from hepfit.calculators.checkpoint import drawn_seed
from hepfit.calculators.global_tails import LEVEL, counted, extrapolated
from hepfit.calculators.grids import Family, Field, Grid, ParameterGrid
from hepfit.calculators.lee_results import GlobalSignificance, LocalScan, place
from hepfit.calculators.protocol import Likelihood, StatisticalModel
from hepfit.calculators.results import Significance
from hepfit.calculators.toy_results import failure_flags
from hepfit.core.checks import whole_number
from hepfit.core.errors import DataError, FitError, ModelError, quoted, unknown
from hepfit.core.frozen import FrozenMap, read_only
from hepfit.core.result import fit_flags
from hepfit.core.typing import Array, Seed
from hepfit.core.variables import Parameter
from hepfit.engine.workers import map_blocks

_DEFAULT_TOYS = {"upcrossings": 100, "euler": 100, "observed": 0, "toys": 10_000}
_FEWEST_SCANS = 10
_PILOT_TOYS = 24
_FITS_IN_BLOCK = 2500
_SCANS_KEPT = 10


class LEECalculator:
    """A search for a signal whose place is not known.

    Parameters
    ----------
    model, data
        As for `Model.fit`. In place of one model: a dictionary of models with the same background, by the
        coordinate (or tuple of coordinates) of each one's signal.
    scan
        Values by name, for one or two parameters that only the signal has. They set the range of the
        search. For a dictionary of models: the names of its coordinates.
    rng, n_jobs, client
        For the background-only toys. A seed gives the same result for any number of workers.

    >>> import numpy as np, hepfit as hf
    >>> x = hf.Observable("x", 0, 20, bins=40)
    >>> peak = hf.Parameter("s", 150) * hf.Gaussian(x, hf.Parameter("m", 8.2), 0.5)
    >>> model = hf.Model(peak + 10_000 * hf.Uniform(x), poi="s")
    >>> result = LEECalculator(model, model.asimov(), scan={"m": np.arange(2, 19)}, rng=1).significance()
    >>> round(result.at["m"], 3), result.z < result.local.z
    (8.2, True)
    """

    def __init__(
        self,
        model: StatisticalModel | Mapping[Any, StatisticalModel],
        data: Any,
        *,
        scan: Mapping[Any, Any] | Sequence[str] | None = None,
        poi: str | Parameter | None = None,
        rng: Seed = None,
        n_jobs: int = 1,
        client: Any = None,
    ) -> None:
        if data is None:
            raise DataError("no data were given; for an expected result, pass `model.asimov()`")
        self._grid: Grid
        if isinstance(model, Mapping) and not isinstance(scan, Mapping):
            self._grid = Family(model, data, [scan] if isinstance(scan, str) else scan, poi)
        elif isinstance(scan, Mapping) and not isinstance(model, Mapping):
            self._grid = ParameterGrid(model, data, scan, poi)
        else:
            raise ModelError(
                "give one model with `scan={name: values}`, or a dictionary of models by their coordinates"
            )
        self._rng, self._n_jobs, self._client = rng, n_jobs, client

    def local_scan(self) -> LocalScan:
        """q0, the local significance and the best-fit signal at each point, and their maximum."""
        return _local_scan(self._grid)

    def significance(self, method: str | None = None, *, toys: int | None = None) -> GlobalSignificance:
        """The global significance of the largest excess. A grid too coarse for the signal is refined first.

        Parameters
        ----------
        method
            "upcrossings", the default in one dimension and for separate models, and "euler", the default in
            two, extrapolate from a few background-only scans. "observed" does so from the observed scan
            alone. "toys" counts toys whose largest excess beats the observed one.
        toys
            The number of background-only scans; by default 100, or 10,000 for "toys".
        """
        method = _method(self._grid, method)
        count = (
            _DEFAULT_TOYS[method] if toys is None or method == "observed" else whole_number(toys, "toys", _FEWEST_SCANS)
        )
        grid = self._resolved
        observed = _local_scan(grid)
        local = observed.maximum
        scans, maxima = self._background_scans(count, keep_all=method != "toys")
        failed, maxima = int(np.isnan(maxima).sum()), maxima[~np.isnan(maxima)]
        if count and len(maxima) < 2:
            raise FitError("the fits of the background-only toys failed")
        if method == "toys":
            tail = counted(maxima, local)
        else:
            curves = np.nan_to_num(observed.q0.reshape(1, -1)) if method == "observed" else scans
            tail = extrapolated(grid, curves, local)
        return GlobalSignificance(
            z=tail.z,
            z_error=tail.z_error,
            p=tail.p,
            p_error=tail.p * tail.relative_error,
            log10_p=tail.log_p / math.log(10),
            trials_factor=tail.trials,
            trials_factor_error=tail.trials * tail.relative_error,
            local=local,
            at=observed.at,
            bound=tail.bound,
            level=LEVEL,
            upcrossings=tail.count,
            toys=len(maxima),
            failed=failed,
            method=f"{method}, {count} background-only scans" if count else "the observed scan alone",
            flags=observed.flags + failure_flags(failed) + tail.flags,
            values=observed.values,
            observed=observed.q0,
            scans=read_only(scans[:_SCANS_KEPT].reshape(-1, *grid.shape)),
            maxima=read_only(maxima),
        )

    @cached_property
    def _entropy(self) -> int:
        return drawn_seed(self._rng)

    @cached_property
    def _resolved(self) -> Grid:
        grid = self._grid
        return grid.resolved(_toys(grid, self._entropy, 0, _PILOT_TOYS)) if isinstance(grid, ParameterGrid) else grid

    def _background_scans(self, count: int, *, keep_all: bool) -> tuple[Array, Array]:
        """Scans without a failed fit (all, or only the first few), and each toy's highest q0, NaN if it failed."""
        grid = self._resolved
        size = 100 if isinstance(grid, Family) else max(1, _FITS_IN_BLOCK // len(grid.points))
        size = min(size, grid.question.likelihood.toy_block)
        blocks = [(1 + first // size, min(size, count - first)) for first in range(0, count, size)]
        run = functools.partial(_scan_block, grid, self._entropy, not keep_all)
        scans, maxima = [np.empty((0, len(grid.points)))], [np.empty(0)]
        for q0, highest in map_blocks(run, blocks, n_jobs=self._n_jobs, client=self._client, label="scans"):
            maxima.append(highest)
            if keep_all or len(scans) <= _SCANS_KEPT:
                scans.append(q0[~np.isnan(highest)])
        return np.concatenate(scans), np.concatenate(maxima)


def _method(grid: Grid, name: str | None) -> str:
    """The method of that name, or the default, if it suits the search."""
    allowed = ["euler" if grid.dimensions == 2 else "upcrossings", "toys"]
    if isinstance(grid, ParameterGrid):
        allowed.append("observed")
    name = name or allowed[0]
    if name not in allowed:
        raise ModelError(unknown("method for this search", name, allowed))
    if name != "toys" and grid.unscanned:
        raise ModelError(
            f"only the signal has {quoted(grid.unscanned)}, so floating it adds trials; fix it, scan it, or use 'toys'"
        )
    return name


def _toys(grid: Grid, entropy: int, block: int, size: int) -> Likelihood:
    return grid.question.likelihood.sample(grid.background, size, np.random.default_rng([entropy, block]))


def _scan_block(grid: Grid, entropy: int, floating: bool, block: tuple[int, int]) -> tuple[Array, Array]:
    toys = _toys(grid, entropy, *block)
    field = grid.field(toys)
    highest = grid.peaks(toys, field)[0] if floating else field.q0.max(axis=1)
    return field.q0, np.where(np.isnan(field.q0).any(axis=1), np.nan, highest)


def _local_scan(grid: Grid) -> LocalScan:
    question, likelihood = grid.question, grid.question.likelihood
    field = grid.field(likelihood)
    if np.isnan(field.q0).all():
        raise FitError("the fit failed at every point of the scan")
    (q0,), (at,), (signal,) = grid.peaks(likelihood, Field(field.q0.copy(), field.best_fit.copy()))
    failures = [place(dict(zip(grid.names, point, strict=True))) for point in grid.points[np.isnan(field.q0[0])]]
    flags = fit_flags((), (), False, likelihood.excluded) + tuple(
        f"the fit at {where} failed" for where in failures[:10]
    )
    flags += grid.flags
    if grid.unscanned:
        flags += (f"the signal's {quoted(grid.unscanned)} floats at each point, so these p-values are too small",)
    z = np.sqrt(field.q0[0])

    def shaped(values: Array) -> Array:
        return read_only(values.reshape(grid.shape).copy())

    return LocalScan(
        question.poi,
        FrozenMap({name: shaped(column) for name, column in zip(grid.names, grid.points.T, strict=True)}),
        shaped(field.q0),
        shaped(z),
        shaped(ndtr(-z)),
        shaped(field.best_fit),
        Significance.asymptotic(question.poi, float(q0), float(signal), "local, asymptotic q0", flags),
        FrozenMap(zip(grid.names, at.tolist(), strict=True)),
        "asymptotic q0",
        flags,
        functools.partial(_expected_on, grid),
    )


def _expected_on(grid: Grid) -> Array:
    return read_only(grid.expected().reshape(grid.shape))
