"""Exact sampling and quadrature nodes for any density."""

from collections.abc import Mapping, Sequence

import numpy as np

from hepfit.core.errors import ModelError
from hepfit.core.expression import Expression
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.engine.quadrature import Integrand, Mesh

_HEADROOM = 1.1
_ROUNDING = 1e-9


def resolve(density: Expression, x: Observable, values: Mapping[str, float]) -> Mesh:
    """Panels on which `density` is as smooth as a polynomial. It must be defined and nowhere negative."""
    integrand = Integrand(density, x, pieces=16)
    with np.errstate(all="ignore"):
        mesh = integrand(x.low, x.high, *(operand.evaluate(values) for operand in integrand.operands))
    undefined = ~np.isfinite(mesh.values)
    negative = mesh.values < -_ROUNDING * abs(mesh.values[~undefined]).max(initial=0)
    for fault, where in (("undefined, or too sharp to integrate,", undefined), ("negative", negative)):
        if where.any():
            nodes = mesh.nodes[where]
            raise ModelError(f"the density is {fault} for {x.name} between {nodes.min():.4g} and {nodes.max():.4g}")
    return mesh


def quadrature_points(
    density: Expression, observables: Sequence[Observable], values: Mapping[str, float]
) -> tuple[dict[str, Array], Array]:
    """Points and weights that sum any smooth function as its integral with `density` does."""
    (x,) = observables
    mesh = resolve(density, x, values)
    weights = (mesh.weights * mesh.values).ravel()
    return {x.name: mesh.nodes.ravel()[weights > 0]}, weights[weights > 0]


def sample_by_rejection(
    density: Expression,
    observables: Sequence[Observable],
    size: int,
    values: Mapping[str, float],
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Draw under a staircase that lies above `density`."""
    (x,) = observables
    mesh = resolve(density, x, values)
    ceiling = _HEADROOM * np.maximum(mesh.values.max(axis=1), 0)
    cumulative = np.cumsum(ceiling * mesh.width)
    if size and not cumulative[-1] > 0:
        raise ModelError("the density is zero everywhere")
    drawn = np.empty(0)
    while len(drawn) < size:
        trials = int(1.1 * (size - len(drawn)) * cumulative[-1] / mesh.integrals[()]) + 16
        panel = np.searchsorted(cumulative, cumulative[-1] * rng.random(trials), side="right")
        points = mesh.left[panel] + mesh.width[panel] * rng.random(trials)
        accepted = ceiling[panel] * rng.random(trials) < density.evaluate({**values, x.name: points})
        drawn = np.concatenate([drawn, points[accepted]])
    return {x.name: drawn[:size]}
