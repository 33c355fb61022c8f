"""Gaussian kernel smoothing of weighted points in [0, 1], on a grid of equal cells."""

import math

import numpy as np
from scipy import fft

from hepfit.core.typing import Array

_CELLS_PER_BANDWIDTH = 16
_FEWEST_CELLS, MOST_CELLS = 2**8, 2**20
_WIDEST_DEFAULT = 0.25
# Adaptive bandwidths lie within this factor of the global one, on a ladder with so many rungs.
_ADAPTIVE_RANGE, _RUNGS = 4.0, 13
# Relative to the peak: just above the rounding noise of an FFT.
_FLOOR = 1e-13


def _on_grid(points: Array, shares: Array, bandwidth: float) -> Array:
    """The shares split between neighbouring nodes of a grid that resolves `bandwidth`."""
    cells = int(np.clip(2 ** math.ceil(math.log2(_CELLS_PER_BANDWIDTH / bandwidth)), _FEWEST_CELLS, MOST_CELLS))
    left = np.minimum((points * cells).astype(np.intp), cells - 1)
    to_right = shares * (points * cells - left)
    return np.bincount(left, shares - to_right, cells + 1) + np.bincount(left + 1, to_right, cells + 1)


def plug_in_bandwidth(points: Array, shares: Array, deviation: float) -> float:
    """The bandwidth of least mean integrated squared error, with the curvature estimated from the points.

    The roughness of each derivative sets the pilot bandwidth for the one below it, from the sixth down to
    the second. Unlike a rule of thumb, this resolves a narrow peak on a wide continuum.
    """
    size = 1 / (shares @ shares)
    pilot = deviation * size**-0.2
    masses = _on_grid(points, shares, pilot / 16)
    masses[[0, -1]] *= 2
    power, frequency = (fft.dct(masses, type=1)[1:] / 2) ** 2, (np.pi * np.arange(1, len(masses))) ** 2
    variance = pilot**2
    for order in range(6, 1, -1):
        roughness = 2 * (frequency**order * power) @ np.exp(-frequency * variance) + 1e-100
        constant = (1 + 0.5 ** (order - 0.5)) / 3 * math.prod(range(1, 2 * order - 2, 2)) * math.sqrt(2 / math.pi)
        variance = (constant / (size * roughness)) ** (2 / (2 * order + 1))
    return min(float(2 * math.sqrt(math.pi) * size * roughness) ** -0.2, _WIDEST_DEFAULT)


def smoothed(points: Array, shares: Array, bandwidth: float, adaptive: bool) -> tuple[Array, float]:
    """The density at the nodes of a grid, and the probability that negative weights took below zero."""
    masses = _on_grid(points, shares, bandwidth / _ADAPTIVE_RANGE if adaptive else bandwidth)
    density, deficit = _local_linear(masses, [(bandwidth, np.ones(len(masses)))])
    if not adaptive:
        return density, deficit
    # Abramson's rule: each event's bandwidth goes as 1 / sqrt(density), shared between two rungs.
    logarithm = np.log(density)
    wanted = (np.average(logarithm, weights=abs(masses)) - logarithm) / 2
    rungs = np.linspace(-1, 1, _RUNGS) * math.log(_ADAPTIVE_RANGE)
    parts = [np.interp(wanted, rungs, only) for only in np.eye(_RUNGS)]
    return _local_linear(masses, [(bandwidth * math.exp(r), p) for r, p in zip(rungs, parts, strict=True) if p.any()])


def _local_linear(masses: Array, kernels: list[tuple[float, Array]]) -> tuple[Array, float]:
    """Fit a line under the kernel at each node. Far from the ends, that is the plain kernel estimate.

    `kernels` are bandwidths, each with the part of every node that is smoothed with it.
    """
    cells = len(masses) - 1
    lengths = np.r_[0.5, np.ones(cells - 1), 0.5] / cells
    size = fft.next_fast_len(2 * cells + 1, real=True)
    offsets = fft.fftfreq(size, 1 / size) / cells
    spectra = np.zeros((5, size // 2 + 1), dtype=complex)
    for bandwidth, part in kernels:
        # The grid and the spline through it add half a squared cell to the variance.
        variance = max(bandwidth**2 - 0.5 / cells**2, 0.25 / cells**2)
        kernel = np.exp(-0.5 * offsets**2 / variance) / math.sqrt(variance)
        moments = fft.rfft([kernel, kernel * offsets, kernel * offsets**2])
        spectra[:3] += moments * fft.rfft(lengths * part, size)
        spectra[3:] += moments[:2] * fft.rfft(masses * part, size)
    area, first, second, level, tilt = fft.irfft(spectra, size)[:, : cells + 1]
    constant = level / area
    linear = (second * level - first * tilt) / (area * second - first**2)
    floor = _FLOOR * constant.max()
    positive = np.maximum(constant, floor)
    # The line may dip below zero. This agrees with it to second order and cannot.
    ratio = np.where(constant > floor, linear / positive, 1.0)
    density = positive * np.where(ratio < 1, np.exp(np.minimum(ratio, 1) - 1), ratio)
    return np.maximum(density, floor), float(lengths @ np.maximum(-constant, 0))
