"""Cases for the shared PDF suite."""

import numpy as np
from numpy.polynomial.legendre import legval
from pdf_cases import Case, Frame
from scipy import stats
from scipy.interpolate import BPoly, BSpline

import hepfit as hf
from hepfit.pdfs.shape import Shape


class Moved(Shape):
    """A shape that is tied to x = 0, built on u + 1 and moved into a frame. test_continua.py has true far ranges."""

    def __init__(self, frame, build):
        inner = build(hf.Observable("inner", frame.scale, 11 * frame.scale))
        vars(self).update(inner=inner, shift=frame.scale - frame.offset)
        super().__init__(frame.x, None, **inner.arguments)

    def formula(self, x):
        return self.inner.formula(x + self.shift)

    def area(self, low, high):
        return self.inner.area(low + self.shift, high + self.shift)

    def quantile(self, probability, arguments):
        drawn = self.inner.quantile(probability, arguments)
        return None if drawn is None else drawn - self.shift


class SplineCase(Case):
    def area(self, low=0, high=10):
        return float(self.shape.integrate(low, high))


def free(*values):
    return [hf.Parameter(f"c{index}", value) for index, value in enumerate(values)]


def power_law(index):
    return Case(lambda f: Moved(f, lambda x: hf.PowerLaw(x, *free(index))), lambda u: (u + 1.0) ** index)


def log_normal(median, k):
    return Case(
        lambda f: Moved(f, lambda x: hf.LogNormal(x, f.length("median", median), *free(k))),
        lambda u: stats.lognorm.pdf(u + 1, np.log(k), scale=median),
    )


def argus_shape(u):
    distance = 1 - ((u + 1) / 15) ** 2
    return (u + 1) * distance**0.7 * np.exp(-2 * distance)


def dijet_shape(u):
    z = (u + 1) / 40
    return (1 - z) ** 3 / z ** (1.5 + 0.2 * np.log(z))


def threshold(f):
    coefficients = [f.length("c1", -0.2, -1), f.length("c2", -0.01, -2)]
    return hf.Threshold(f.x, f.position("position", -0.7), hf.Parameter("power", 1.3), coefficients)


def from_scipy(distribution, loc, scale, **shapes):
    def build(f):
        floating = {key: hf.Parameter(key, value) for key, value in shapes.items()}
        return hf.ScipyPDF(
            f.x, distribution, loc=f.position("position", loc), scale=f.length("scale", scale), **floating
        )

    return Case(build, distribution(loc=loc, scale=scale, **shapes).pdf)


def kde(f):
    return hf.KDE(f.x, f.at(np.random.default_rng(1).gamma(2, 2, 500)), bandwidth=0.7 * f.scale)


def kde_case():
    # The estimate itself is checked in test_continua.py; here SciPy evaluates and integrates its spline.
    coefficients = kde(Frame(0, 1)).coefficients
    knots = (np.arange(len(coefficients) + 4) - 3) * 10 / (len(coefficients) - 3)
    return SplineCase(kde, BSpline(knots, coefficients, 3))


CASES = {
    "bernstein": Case(lambda f: hf.Bernstein(f.x, [1, *free(0.3, 2, 0.5)]), BPoly([[1], [0.3], [2], [0.5]], [0, 10])),
    "legendre": Case(
        lambda f: hf.Legendre(f.x, free(-0.4, 0.2, 0.1)), lambda u: legval(u / 5 - 1, [1, -0.4, 0.2, 0.1])
    ),
    "power-law": power_law(-2.3),
    "power-law-inverse": power_law(-1.0),
    "power-law-rising": power_law(1.5),
    "log-normal": log_normal(4.0, 1.8),
    "log-normal-tail": log_normal(0.001, 9.0),
    "argus": Case(lambda f: Moved(f, lambda x: hf.Argus(x, f.length("end", 15.0), *free(-2, 0.7))), argus_shape),
    "dijet": Case(lambda f: Moved(f, lambda x: hf.Dijet(x, 40 * f.scale, free(3, 1.5, 0.2))), dijet_shape),
    "gamma": Case(
        lambda f: hf.Gamma(f.x, *free(2.5), f.length("scale", 1.7), f.position("position", -0.5)),
        stats.gamma(2.5, -0.5, 1.7).pdf,
    ),
    "threshold": Case(threshold, lambda u: (u + 0.7) ** 1.3 * np.exp(-0.2 * (u + 0.7) - 0.01 * (u + 0.7) ** 2)),
    "scipy-skewnorm": from_scipy(stats.skewnorm, 3.0, 3.0, a=1.5),
    "scipy-tail": from_scipy(stats.norm, -60.0, 6.0),
    "formula": Case(
        lambda f: hf.FormulaPDF(
            f.x,
            "exp(-(x - x0)/tau) * (1 + a*(x - x0)^2)",
            x0=f.offset,
            tau=f.length("tau", 3),
            a=f.length("a", 0.2, -2),
        ),
        lambda u: np.exp(-u / 3) * (1 + 0.2 * u**2),
    ),
    "kde": kde_case(),
}
