"""Exact sampling and quadrature nodes for any density, of any number of observables."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hepfit.core.errors import ModelError
from hepfit.core.expression import Call, Expression, variables_in
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.engine.quadrature import Integrand, Mesh, plain_integral

_HEADROOM = 1.1
_FLAT_HEADROOM = 1.5
_ROUNDING = 1e-9
# The error of interpolation; that of Gauss's rule is about its square.
_JOINT_TOLERANCE = 1e-5
_NEGLIGIBLE_WEIGHT = 1e-15
_LOWEST_FLAT_ACCEPTANCE = 2e-3
_MESHES_AT_ONCE = 1024
_TRIALS_AT_ONCE = 65536


def resolve(density: Expression, x: Observable, values: Mapping[str, Any]) -> Mesh:
    """Panels on which `density` is as smooth as a polynomial. It must be defined and nowhere negative."""
    mesh = _mesh(Integrand(density, x, pieces=16), x, values)
    _require_density(mesh.values, {x.name: mesh.nodes})
    return mesh


def quadrature_points(
    density: Expression, observables: Sequence[Observable], values: Mapping[str, float]
) -> tuple[dict[str, Array], Array]:
    """Points and weights that sum any smooth function as its integral with `density` does.

    They also resolve terms whose yield is tiny or zero, since a fit to the points will ask about those.
    """
    points, volumes, heights = _nodes(density, observables, values)
    weights = volumes * heights
    kept = weights > (_NEGLIGIBLE_WEIGHT * weights.sum() if len(observables) > 1 else 0)
    return {name: column[kept] for name, column in points.items()}, weights[kept]


def sample_by_rejection(
    density: Expression,
    observables: Sequence[Observable],
    size: int,
    values: Mapping[str, Any],
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Draw under an envelope. If a trial ever lies above it, it is raised and the drawing begins again.

    Entries of `values` that are arrays hold one value for each event.
    """
    if len(observables) > 1 and not any(map(np.ndim, values.values())):
        _, volumes, heights = _nodes(density, observables, values)
        acceptance = volumes @ heights / (_FLAT_HEADROOM * heights.max() * volumes.sum() + 1e-300)
        if acceptance > _LOWEST_FLAT_ACCEPTANCE:
            return _under_flat_roof(density, observables, size, values, rng, _FLAT_HEADROOM * heights.max())
    drawn: dict[str, Array] = {}
    for k, x in enumerate(observables):
        drawn[x.name] = _along(_integrated(density, observables[k + 1 :]), x, size, {**values, **drawn}, rng)
    return drawn


def _mesh(integrand: Integrand, x: Observable, values: Mapping[str, Any], count: int | None = None) -> Mesh:
    low = x.low if count is None else np.full(count, x.low)
    with np.errstate(all="ignore"):
        return integrand(low, x.high, *(operand.evaluate(values) for operand in integrand.operands))


def _require_density(heights: Array, points: Mapping[str, Array]) -> None:
    undefined = ~np.isfinite(heights)
    negative = heights < -_ROUNDING * abs(heights[~undefined]).max(initial=0)
    for fault, where in (("undefined, or too sharp to integrate,", undefined), ("negative", negative)):
        if where.any():
            spans = (f"{name} between {at[where].min():.4g} and {at[where].max():.4g}" for name, at in points.items())
            raise ModelError(f"the density is {fault} for {', '.join(spans)}")


def _integrated(density: Expression, observables: Sequence[Observable]) -> Expression:
    for x in reversed(observables):
        density = plain_integral(density, x, x.low, x.high, 2)
    return density


def _nodes(
    density: Expression, observables: Sequence[Observable], values: Mapping[str, float]
) -> tuple[dict[str, Array], Array, Array]:
    """Points, their volumes and the density there. Each node of one observable has its own mesh in the next."""
    guide, points, volumes = _with_equal_terms(density), dict[str, Array](), np.ones(1)
    for k, x in enumerate(observables):
        rest = _integrated(guide, observables[k + 1 :])
        integrand = Integrand(rest, x, 16) if len(observables) == 1 else Integrand(rest, x, 1, _JOINT_TOLERANCE)
        mesh = _mesh(integrand, x, {**values, **points}, len(volumes))
        _require_density(abs(mesh.values), {x.name: mesh.nodes})
        owner = mesh.owner.repeat(mesh.values.shape[1])
        points = {name: column[owner] for name, column in points.items()} | {x.name: mesh.nodes.ravel()}
        volumes = volumes[owner] * mesh.weights.ravel()
    heights = np.broadcast_to(density.evaluate({**values, **points}), volumes.shape)
    _require_density(heights, points)
    return points, volumes, heights


def _with_equal_terms(density: Expression) -> Expression:
    """`density` with one event in each of its terms, so that a mesh resolves the smallest as well as the largest."""
    if not isinstance(density, Call) or density.op not in (np.add, np.multiply) or not _is_pointwise(density):
        return density
    left, right = density.operands
    if density.op is np.multiply and not _is_pointwise(left):
        return _with_equal_terms(right)
    return Call(density.op, (_with_equal_terms(left), _with_equal_terms(right)))


def _is_pointwise(expression: Expression) -> bool:
    return any(isinstance(variable, Observable) for variable in variables_in([expression]))


def _under_flat_roof(
    density: Expression,
    observables: Sequence[Observable],
    size: int,
    values: Mapping[str, float],
    rng: np.random.Generator,
    roof: float,
) -> dict[str, Array]:
    batches, count, trials = [np.empty((len(observables), 0))], 0, min(_TRIALS_AT_ONCE, 20 * size)
    names = [x.name for x in observables]
    while count < size:
        points = np.array([rng.uniform(x.low, x.high, trials) for x in observables])
        heights = np.broadcast_to(density.evaluate({**values, **dict(zip(names, points, strict=True))}), trials)
        if heights.max() > roof:
            return _under_flat_roof(density, observables, size, values, rng, _FLAT_HEADROOM * heights.max())
        batches.append(points[:, roof * rng.random(trials) < heights])
        count += batches[-1].shape[1]
    return dict(zip(names, np.hstack(batches)[:, :size], strict=True))


def _along(density: Expression, x: Observable, size: int, values: Mapping[str, Any], rng: np.random.Generator) -> Array:
    """Draw one observable, from one mesh or, if the density differs from event to event, from one for each."""
    if not size:
        return np.empty(0)
    columns = {v.name for v in variables_in([density]) if v.name != x.name and np.ndim(values.get(v.name, 0))}
    if not columns:
        return _under_staircase(density, x, resolve(density, x, values), np.zeros(size, dtype=int), values, rng)
    integrand, drawn = Integrand(density, x, 2), []
    for events in np.array_split(np.arange(size), math.ceil(size / _MESHES_AT_ONCE)):
        part = {**values, **{name: values[name][events] for name in columns}}
        mesh = _mesh(integrand, x, part, len(events))
        _require_density(mesh.values, {x.name: mesh.nodes})
        drawn.append(_under_staircase(density, x, mesh, np.arange(len(events)), part, rng, list(columns)))
    return np.concatenate(drawn)


def _under_staircase(
    density: Expression,
    x: Observable,
    mesh: Mesh,
    owners: Array,
    values: Mapping[str, Any],
    rng: np.random.Generator,
    columns: Sequence[str] = (),
) -> Array:
    """One value for each of `owners`, the integrals of `mesh`. The `columns` of `values` follow the owners."""
    if not np.all(mesh.integrals[()] > 0):
        raise ModelError("the density is zero everywhere")
    order = np.argsort(mesh.owner, kind="stable")
    owner, left, width = mesh.owner[order], mesh.left[order], mesh.width[order]
    ceiling = _HEADROOM * np.maximum(mesh.maxima[order], 0)
    drawn, pending = np.empty(len(owners)), np.arange(len(owners))
    while len(pending):
        areas, wanted = ceiling * width, owners[pending]
        # Owner k has the stretch from k to k + 1.
        cumulative = np.cumsum(areas / np.bincount(owner, areas)[owner])
        panel = np.minimum(np.searchsorted(cumulative, wanted + rng.random(len(pending)), side="right"), len(owner) - 1)
        points = left[panel] + width[panel] * rng.random(len(pending))
        given = {**values, **{name: values[name][wanted] for name in columns}, x.name: points}
        heights = np.broadcast_to(density.evaluate(given), points.shape)
        heights = np.where(owner[panel] == wanted, heights, 0)
        if (heights > ceiling[panel]).any():
            np.maximum.at(ceiling, panel, 2 * np.nan_to_num(heights))
            pending = np.arange(len(owners))
            continue
        drawn[pending] = points
        pending = pending[~(ceiling[panel] * rng.random(len(pending)) < heights)]
    return drawn
