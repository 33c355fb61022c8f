"""Composed PDFs of one observable, for the shared PDF suite."""

import numpy as np
from pdf_cases import CONTENTS, EDGES, Case, exponential, falling, gaussian, normal, steps
from scipy import stats

import hepfit as hf

EFFICIENCIES = np.array([0.1, 0.5, 0.9, 0.7, 0.2])
NODES, WEIGHTS = np.polynomial.legendre.leggauss(40)
Y = hf.Observable("y", 0.5, 1.5)


def turn_on(f):
    return 1 / (1 + np.exp(-(f.x - f.position("position_on", 3.0)) / f.length("rise", 0.8)))


def mixture(f):
    return hf.Parameter("s", 30) * gaussian(f) + hf.Parameter("b", 70) * exponential(f)


def nested(f):
    inner = hf.Sum([gaussian(f), hf.Uniform(f.x)], fractions=[hf.Parameter("inner", 0.6)])
    return hf.Sum([inner, exponential(f)], fractions=[hf.Parameter("outer", 0.25)])


def resolution(f):
    peak = hf.Gaussian(f.x, f.position("position", 4.0), f.length("sigma", 1.5) * Y)
    return (peak * hf.Exponential(Y, hf.Parameter("fall", -1.0))).project("x")


def smeared(u):
    y = 1 + NODES / 2
    inside = stats.norm.cdf(10, 4, 1.5 * y) - stats.norm.cdf(0, 4, 1.5 * y)
    return stats.norm.pdf(np.expand_dims(u, -1), 4, 1.5 * y) / inside @ (WEIGHTS * np.exp(-y))


def enlarged(pdf):
    return hf.BernsteinEnlarged(pdf, coefficients=[1.0, hf.Parameter("beta_1", -0.2), hf.Parameter("beta_2", 2.0)])


def correction(u):
    t = u / 10
    return (1 - t) ** 2 - 0.4 * t * (1 - t) + 2 * t**2


def centre(u):
    return ((EDGES[1:] + EDGES[:-1]) / 2)[np.searchsorted(EDGES[1:-1], u, side="right")]


CASES = {
    "enlarged": Case(lambda f: enlarged(gaussian(f)), lambda u: normal(u) * correction(u)),
    "enlarged-template": Case(
        lambda f: enlarged(hf.Template(f.x, (CONTENTS, f.at(EDGES)))),
        lambda u: steps(u) * correction(centre(u)),
        tuple(EDGES),
    ),
    "enlarged-sum": Case(
        lambda f: enlarged(hf.Parameter("s", 30) * gaussian(f) + hf.Template(f.x, (CONTENTS, f.at(EDGES)))),
        lambda u: 30 * normal(u) * correction(u) + 67 * steps(u) * correction(centre(u)),
        tuple(EDGES),
    ),
    "product": Case(lambda f: gaussian(f) * exponential(f), lambda u: normal(u) * falling(u)),
    "efficiency": Case(
        lambda f: hf.Efficiency(mixture(f), turn_on(f)),
        lambda u: (30 * normal(u) + 70 * falling(u)) / (1 + np.exp(-(u - 3) / 0.8)),
    ),
    "efficiency-histogram": Case(
        lambda f: hf.Efficiency(gaussian(f), (EFFICIENCIES, f.at(EDGES))),
        lambda u: normal(u) * EFFICIENCIES[np.searchsorted(EDGES[1:-1], u, side="right")],
        tuple(EDGES),
    ),
    "sum-nested": Case(nested, lambda u: 0.15 * normal(u) + 0.01 + 0.75 * falling(u)),
    "projection": Case(resolution, smeared),
    "substituted": Case(
        lambda f: gaussian(f, sigma=1.0).substitute({"sigma": f.length("half", 0.75) * 2}),
        normal,
    ),
}
