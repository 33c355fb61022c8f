"""The outline of a confidence region, found along rays from the best fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hepfit.core.typing import Array
from hepfit.engine.roots import find_crossings
from hepfit.studies.surface import Surface

# In units of the contour that the covariance predicts: where a ray gives up, where an open one is cut, and the
# shortest chord worth splitting.
_FARTHEST, _OPEN_VIEW, _SHORT = 100.0, 4.0, 0.01
# In units of the contour that was found: where each ray is checked for a second crossing.
_PROBES = np.array([0.4, 0.75, 1.15, 1.5, 2.0, 3.0])
_MOST_SPLITS = 8
# In sigmas: how far the middle of a chord may stray, and the rise in a ray's last percent that marks a wall.
_CHORD_TOLERANCE, _CLIFF = 0.01, 0.3


@dataclass(frozen=True)
class Outline:
    """Points in order around a `simple` region; if rays cannot describe it, points that span it.

    It is `walled` if it ends somewhere because the model is undefined beyond.
    """

    points: Array
    simple: bool
    walled: bool = False


def trace(surface: Surface, height: float, rays: int) -> Outline:
    """Where `surface` reaches `height`. Rays are added at corners and wherever a chord misses the line."""
    angles = 2 * np.pi * (np.arange(rays) + 0.5) / rays
    steps, reach, limit, walled = _shoot(surface, height, angles)
    for split in range(_MOST_SPLITS + 1):
        if (reach >= _FARTHEST).any():
            return Outline(surface.centre + np.minimum(reach, _OPEN_VIEW)[:, None] * steps, simple=False)
        offsets = reach[:, None] * steps
        points = np.clip(surface.centre + offsets, surface.lower, surface.upper)
        room = np.minimum(points - surface.lower, surface.upper - points)
        edges = np.column_stack([room <= 1e-9 * np.ptp(points, axis=0), walled])
        corner = (edges != _next(edges)).any(axis=1)
        chords = np.linalg.norm(surface.whitened(_next(offsets) - offsets), axis=1) / height
        long = chords > 1.5 * (2 * np.pi / rays) * np.maximum(np.maximum(reach, _next(reach)), 0.5)
        # A thin arm can leave between two rays that look alike; the middle of their chord gives it away.
        astray = abs(surface.height((points + _next(points)) / 2)[0] - height) > _CHORD_TOLERANCE
        free = ~corner & ~edges.any(axis=1)
        coarse = (corner | (long & walled) | ((long | astray) & free)) & (chords > _SHORT * ~corner)
        if split == _MOST_SPLITS or not coarse.any():
            break
        added = (angles + np.diff(angles, append=angles[0] + 2 * np.pi) / 2)[coarse]
        order = np.argsort(np.concatenate([angles, added]))
        angles, steps, reach, limit, walled = (
            np.concatenate(pair)[order]
            for pair in zip(
                (angles, steps, reach, limit, walled), (added, *_shoot(surface, height, added)), strict=True
            )
        )
    ray, probe = np.nonzero((reach[:, None] > _SHORT) & (reach[:, None] * _PROBES < limit[:, None]))
    probes, failures = surface.centre + offsets[ray] * _PROBES[probe, None], surface.failures
    inside = surface.height(probes)[0] < height if len(probes) else np.zeros(0, dtype=bool)
    # A failure far outside the contour says nothing about the line itself.
    surface.failures = failures
    # A gap that splitting does not close is the edge of a shadow.
    if (coarse & free & (chords > 5 * _SHORT)).any() or (inside != (_PROBES[probe] < 1)).any():
        return Outline(np.vstack([points, probes[inside]]), simple=False, walled=bool(walled.any()))
    return Outline(points[(points != _next(points)).any(axis=1)], simple=True, walled=bool(walled.any()))


def _next(around: Array) -> Array:
    return np.roll(around, -1, axis=0)


def _shoot(surface: Surface, height: float, angles: Array) -> tuple[Array, Array, Array, Array]:
    """Each ray's step, in those steps the distances to the contour and the bounds, and whether it hit a wall."""
    steps = height * np.column_stack([np.cos(angles), np.sin(angles)]) @ surface.axes.T
    with np.errstate(all="ignore"):
        room = np.where(
            steps == 0, np.inf, (np.where(steps > 0, surface.upper, surface.lower) - surface.centre) / steps
        )

    def excess(distances: Array, which: Array) -> tuple[Array, Array]:
        found, slope = surface.height(surface.centre + distances[:, None] * steps[which])
        return found - height, slope / distances

    limit = abs(room).min(axis=1)
    reach = find_crossings(excess, np.ones(len(angles)), np.minimum(limit, _FARTHEST), 1e-6)
    just_inside = surface.height(surface.centre + 0.99 * reach[:, None] * steps)[0]
    return steps, reach, limit, (reach < limit) & ((just_inside < height - _CLIFF) | (reach < _SHORT / 10))
