"""Searches over a mass: local significances and the look-elsewhere effect."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri_exp

from hepfit.calculators.excursions import (
    chain_bound,
    count_upcrossings,
    euler_characteristic,
    euler_coefficients,
    expected_euler,
    mismatch,
    upcrossing_bound,
)
from hepfit.calculators.grids import Family, Field, Grid, ParameterGrid
from hepfit.calculators.lee_results import GlobalSignificance, LocalScan, place
from hepfit.calculators.protocol import Likelihood, StatisticalModel
from hepfit.calculators.results import Significance
from hepfit.calculators.sampled import BOUND_CL
from hepfit.calculators.toy_results import failure_flags
from hepfit.core.checks import whole_number
from hepfit.core.errors import DataError, FitError, ModelError, unknown
from hepfit.core.frozen import FrozenMap, read_only
from hepfit.core.result import fit_flags
from hepfit.core.typing import Array, Seed
from hepfit.core.variables import Parameter
from hepfit.engine.workers import map_blocks

_LEVEL = 0.5
_EULER_LEVELS = (0.5, 3.0)
_DEFAULT_TOYS = {"upcrossings": 100, "euler": 100, "observed": 0, "toys": 10_000}
_FEWEST_SCANS = 10
_PILOT_TOYS = 24
_FITS_IN_BLOCK = 2500
_SCANS_KEPT = 10
# The relative error of the extrapolation itself, as seen against brute-force toys.
_APPROXIMATION = 0.15
_TIE = 1e-6


@dataclass(frozen=True)
class _Estimate:
    """A bound on the global p-value with its statistical error, and the count at the low level that it rests on."""

    bound: float
    error: float
    count: float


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
        grid = self._resolved
        flat = isinstance(grid, Family) or sum(size > 1 for size in grid.shape) < 2
        method = method or ("upcrossings" if flat else "euler")
        allowed = [name for name in _DEFAULT_TOYS if name != ("euler" if flat else "upcrossings")]
        if method not in allowed or (method == "observed" and isinstance(grid, Family)):
            raise ModelError(unknown("method for this search", method, [name for name in allowed if name != method]))
        count = (
            _DEFAULT_TOYS[method] if toys is None or method == "observed" else whole_number(toys, "toys", _FEWEST_SCANS)
        )

        observed = _local_scan(grid)
        q = observed.maximum.q0
        scans, maxima = self._background_scans(count, keep_all=method != "toys")
        failed, maxima = int(np.isnan(maxima).sum()), maxima[~np.isnan(maxima)]
        if count and len(maxima) < 2:
            raise FitError("the fits of the background-only toys failed")
        flags = observed.flags + failure_flags(failed)
        if method == "toys":
            estimate, p = _Estimate(np.nan, np.nan, np.nan), float(np.mean(maxima >= q - _TIE))
            error = math.sqrt(p * (1 - p) / len(maxima))
            if not p:
                p = error = -math.expm1(math.log(1 - BOUND_CL) / len(maxima))
                flags += ("no toy is as extreme as the data: p is a 95% CL upper bound, and Z a lower one",)
            log_p = math.log(p)
        else:
            curves = np.nan_to_num(observed.q0.reshape(1, -1)) if method == "observed" else scans
            # Beyond this the probabilities underflow, and the trials factor changes little.
            capped = min(q, 1200.0)
            estimate, local = _extrapolated(grid, curves, capped, flat), float(ndtr(-math.sqrt(capped)))
            p = max(-math.expm1(-estimate.bound), local)
            log_p = math.log(p / local) + observed.maximum.log10_p * math.log(10)
            error = math.hypot(estimate.error, _APPROXIMATION * (estimate.bound - local)) * math.exp(-estimate.bound)
            p, error = math.exp(log_p), math.exp(log_p) * error / p
        z = max(float(-ndtri_exp(log_p)), 0.0)
        relative = error / p if p else 0.0
        z_error = (max(float(-ndtri_exp(log_p - math.log1p(relative))), 0.0) - z) if math.isfinite(z) else np.nan
        trials = math.exp(min(log_p - observed.maximum.log10_p * math.log(10), 700)) if math.isfinite(q) else np.nan
        return GlobalSignificance(
            z,
            z_error,
            p,
            error,
            log_p / math.log(10),
            trials,
            trials * relative,
            observed.maximum,
            observed.at,
            estimate.bound,
            _LEVEL,
            estimate.count,
            len(maxima),
            failed,
            f"{method}, {count} background-only scans" if count else "the observed scan alone",
            flags,
            observed.values,
            observed.q0,
            read_only(scans[:_SCANS_KEPT].reshape(-1, *grid.shape)),
            read_only(maxima),
        )

    @cached_property
    def _entropy(self) -> int:
        if self._grid.question.likelihood.score_variance(self._grid.background) is not None:
            raise ModelError("toys cannot imitate weighted data, because the model does not predict their weights")
        return int(np.random.default_rng(self._rng).integers(2**53))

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
    if likelihood.score_variance(grid.background) is not None:
        raise ModelError("a scan of weighted data is not available; use ProfileCalculator at each point")
    (q0,), (at,), (signal,) = grid.peaks(likelihood, Field(field.q0.copy(), field.best_fit.copy()))
    failures = [place(dict(zip(grid.names, point, strict=True))) for point in grid.points[np.isnan(field.q0[0])]]
    flags = fit_flags((), (), False, likelihood.excluded) + tuple(
        f"the fit at {where} failed" for where in failures[:10]
    )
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


def _extrapolated(grid: Grid, scans: Array, q: float, flat: bool) -> _Estimate:
    """From the mean over `scans`, with the error of that mean; a single scan has Poisson errors."""
    if isinstance(grid, Family):
        return _linked(grid, np.sqrt(scans), math.sqrt(q))
    local = float(ndtr(-math.sqrt(q)))
    if flat:
        counts = count_upcrossings(scans, _LEVEL)
        # That one scan happens not to cross the level does not mean that none would.
        counts = np.maximum(counts, 1) if len(scans) == 1 and scans.size > 1 else counts
        bounds = upcrossing_bound(q, counts, _LEVEL)
    else:
        both = np.array([euler_characteristic(scans.reshape(-1, *grid.shape) > level) for level in _EULER_LEVELS])
        coefficients, counts = euler_coefficients(_EULER_LEVELS, both), both[0]
        # At low levels lakes cancel islands, though the p-value can only be larger than at any higher level.
        higher = q + np.linspace(0, 5, 51)
        level = higher[np.argmax(expected_euler(higher, coefficients.mean(axis=1)))]
        bounds = expected_euler(level, coefficients)
    bound = max(float(bounds.mean()), local)
    spread = (
        bounds.std(ddof=1) / math.sqrt(len(scans))
        if len(scans) > 1
        else (bound - local) / math.sqrt(max(abs(counts[0]), 1) if flat else 1)
    )
    return _Estimate(bound, float(spread), float(counts.mean()))


def _linked(grid: Grid, z: Array, highest: float) -> _Estimate:
    """For separate hypotheses, which nothing lies between: link each to its likest neighbour in a tree."""
    links = np.array([np.argsort(grid.points[:, 0])[:-1], np.argsort(grid.points[:, 0])[1:]])
    if grid.points.shape[1] > 1:
        from scipy.sparse.csgraph import minimum_spanning_tree

        links = np.array(
            minimum_spanning_tree(np.array([mismatch(z, column[:, None]) for column in z.T]) + 1).nonzero()
        )
    first, second = z[:, links[0]], z[:, links[1]]
    parts = [np.delete(np.arange(len(z)), slice(part, None, _FEWEST_SCANS)) for part in range(_FEWEST_SCANS)]
    jackknife = [chain_bound(highest, mismatch(first[rows], second[rows])) for rows in parts]
    crossings = np.count_nonzero((first**2 > _LEVEL) != (second**2 > _LEVEL)) / (2 * len(z))
    return _Estimate(
        chain_bound(highest, mismatch(first, second)),
        float(np.std(jackknife)) * math.sqrt(_FEWEST_SCANS - 1),
        crossings,
    )
