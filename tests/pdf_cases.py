"""The PDFs that test_pdfs.py checks. A new PDF joins by adding one entry to CASES."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebval
from scipy import stats
from scipy.integrate import quad

import hepfit as hf

LENGTH = 10


@dataclass(frozen=True)
class Frame:
    """Puts the range [0, 10] of u at x = offset + scale * u, and makes parameters to suit."""

    offset: float
    scale: float

    @property
    def x(self):
        return hf.Observable("x", self.at(0), self.at(LENGTH))

    def at(self, u):
        return self.offset + self.scale * u

    def position(self, name, u):
        return hf.Parameter(name, self.at(u))

    def length(self, name, u, power=1):
        return hf.Parameter(name, u * self.scale**power)

    def step(self, parameter):
        """A small change of a parameter, for finite differences."""
        return 1e-3 * (self.scale if parameter.name.startswith("position") else abs(parameter.value))


@dataclass(frozen=True)
class Case:
    """`build` makes the PDF in a Frame, and `shape` is its unnormalised density in u, without hepfit.

    Names of parameters that are places on the axis begin with "position". `corners` are where the density
    is not smooth.
    """

    build: Callable
    shape: Callable
    corners: tuple = ()

    def area(self, low=0, high=LENGTH):
        inside = [u for u in self.corners if low < u < high] or None
        return quad(self.shape, low, high, points=inside, epsabs=0, epsrel=1e-12)[0]


def gaussian(f, mean=4.0, sigma=1.5):
    return hf.Gaussian(f.x, f.position("position", mean), f.length("sigma", sigma))


def exponential(f, slope=-0.3):
    return hf.Exponential(f.x, f.length("slope", slope, -1))


def polynomial(f):
    # 1 + 0.3 u + 0.05 u^2, expanded in x.
    in_x = np.polynomial.Polynomial([1, 0.3, 0.05])(np.polynomial.Polynomial([-f.offset, 1]) / f.scale).coef
    linear, quadratic = in_x[1:] / in_x[0]
    # Far from zero the terms cancel, so only a very small change keeps the density positive.
    change = (hf.Parameter("stretch", 1.0) - 1) / (1 + f.offset) ** 2
    return hf.Polynomial(f.x, [linear * (1 + change), quadratic])


def rayleigh(f, **options):
    def density(x, width):
        return (x - f.offset + width) * np.exp(-0.5 * ((x - f.offset + width) / width) ** 2)

    return hf.CustomPDF(f.x, density, width=f.length("width", 3.0), **options)


def rayleigh_with_antiderivative(f):
    return rayleigh(f, antiderivative=lambda x, width: -(width**2) * np.exp(-0.5 * ((x - f.offset) / width + 1) ** 2))


def rayleigh_shape(u):
    return stats.rayleigh.pdf(u, -3, 3)


def bifurcated(x, mean, left, right):
    return np.exp(-0.5 * ((x - mean) / np.where(x < mean, left, right)) ** 2)


def cusp(x, mean, width):
    return np.exp(-np.abs(x - mean) / width)


def shelf(x, edge, height):
    return np.where(x < edge, height, 1.0)


def normal(u):
    return np.exp(-0.5 * ((u - 4) / 1.5) ** 2) / (1.5 * np.sqrt(2 * np.pi)) / NORMAL_INSIDE


def falling(u):
    return 0.3 * np.exp(-0.3 * u) / (1 - np.exp(-3))


def steps(u):
    return (CONTENTS / np.diff(EDGES))[np.searchsorted(EDGES[1:-1], u, side="right")] / CONTENTS.sum()


def three(f, **options):
    fractions = [hf.Parameter("f1", 0.3), hf.Parameter("f2", 0.5)]
    return hf.Sum([gaussian(f), exponential(f), hf.Uniform(f.x)], fractions=fractions, **options)


NORMAL_INSIDE = stats.norm.cdf(10, 4, 1.5) - stats.norm.cdf(0, 4, 1.5)
EDGES, CONTENTS = np.array([0, 1.1, 3.3, 4.2, 8.1, 10]), np.array([5.0, 30, 22, 9, 1])

CASES = {
    "gaussian": Case(gaussian, lambda u: stats.norm.pdf(u, 4, 1.5)),
    "gaussian-right-tail": Case(lambda f: gaussian(f, -60, 6), lambda u: stats.norm.pdf(u, -60, 6)),
    "gaussian-left-tail": Case(lambda f: gaussian(f, 70, 6), lambda u: stats.norm.pdf(u, 70, 6)),
    "exponential-falling": Case(exponential, falling),
    "exponential-rising": Case(lambda f: exponential(f, 0.8), lambda u: np.exp(0.8 * u)),
    "exponential-gentle": Case(lambda f: exponential(f, 0.01), lambda u: np.exp(0.01 * u)),
    "uniform": Case(lambda f: hf.Uniform(f.x), np.ones_like),
    "polynomial": Case(polynomial, lambda u: 1 + 0.3 * u + 0.05 * u**2),
    "chebyshev": Case(
        lambda f: hf.Chebyshev(f.x, [hf.Parameter(f"c{i}", c) for i, c in enumerate([-0.4, 0.2, 0.1])]),
        lambda u: chebval(u / 5 - 1, [1, -0.4, 0.2, 0.1]),
    ),
    "template": Case(lambda f: hf.Template(f.x, (CONTENTS, f.at(EDGES))), steps, tuple(EDGES)),
    "sum-of-yields": Case(
        lambda f: hf.Parameter("s", 30) * gaussian(f) + hf.Parameter("b", 70) * exponential(f),
        lambda u: 30 * normal(u) + 70 * falling(u),
    ),
    "sum-with-template": Case(
        lambda f: hf.Parameter("s", 30) * gaussian(f) + hf.Template(f.x, (CONTENTS, f.at(EDGES))),
        lambda u: 30 * normal(u) + 67 * steps(u),
        tuple(EDGES),
    ),
    "sum-of-fractions": Case(three, lambda u: 0.3 * normal(u) + 0.5 * falling(u) + 0.02),
    "sum-recursive": Case(lambda f: three(f, recursive=True), lambda u: 0.3 * normal(u) + 0.35 * falling(u) + 0.035),
    "sum-negative-term": Case(
        lambda f: hf.Parameter("s", -10) * gaussian(f) + hf.Parameter("b", 100) * hf.Uniform(f.x),
        lambda u: 10 - 10 * normal(u),
    ),
    "custom": Case(rayleigh, rayleigh_shape),
    "custom-antiderivative": Case(rayleigh_with_antiderivative, rayleigh_shape),
    "custom-where": Case(
        lambda f: hf.CustomPDF(
            f.x,
            bifurcated,
            mean=f.position("position", 4.3),
            left=f.length("left", 1.2),
            right=f.length("right", 2.5),
        ),
        lambda u: bifurcated(u, 4.3, 1.2, 2.5),
        (4.3,),
    ),
    "custom-cusp": Case(
        lambda f: hf.CustomPDF(f.x, cusp, mean=f.position("position", 4.3), width=f.length("width", 3.0)),
        lambda u: cusp(u, 4.3, 3.0),
        (4.3,),
    ),
    "custom-step": Case(
        lambda f: hf.CustomPDF(f.x, shelf, edge=f.position("position", 4.3), height=hf.Parameter("height", 2.0)),
        lambda u: shelf(u, 4.3, 2.0),
        (4.3,),
    ),
}
