"""Convolutions, morphs and spline templates for the shared PDF suite."""

import numpy as np
from pdf_cases import Case, gaussian
from scipy import special, stats

import hepfit as hf


def resolution(f, sigma=0.8, name="resolution"):
    return hf.Gaussian(f.x, 0.0, f.length(name, sigma))


def voigtian(f):
    return hf.Convolution(hf.BreitWigner(f.x, f.position("position", 4.0), f.length("width", 1.2)), resolution(f))


def double_resolution(f):
    parts = [resolution(f), resolution(f, 2.0, "wide")]
    return hf.Convolution(gaussian(f), hf.Sum(parts, fractions=[hf.Parameter("core", 0.7)]))


def decay(f):
    def shape(x, start, tau):
        return np.where(x > start, np.exp(-(x - start) / tau), 0.0)

    true = hf.CustomPDF(f.x, shape, start=f.position("position", 2.0), tau=f.length("tau", 1.5))
    return hf.Convolution(true, resolution(f))


def morph(f, **options):
    references = {m: hf.Gaussian(f.x, f.at(m), f.scale * m / 4) for m in (3, 5)}
    return hf.Morph(hf.Parameter("mass", 3.5, bounds=(3, 5)), references, **options)


def reference(m):
    return stats.truncnorm(-4, (10 - m) / (m / 4), m, m / 4)


def moment_morphed(u):
    (a, s), (b, t) = MOMENTS
    z = (u - 0.75 * a - 0.25 * b) / (0.75 * s + 0.25 * t)
    return 0.75 * s * untruncated(a + s * z, 3) + 0.25 * t * untruncated(b + t * z, 5)


def untruncated(u, m):
    return np.exp(-8 * (u / m - 1) ** 2) / m / (special.ndtr(40 / m - 4) - special.ndtr(-4))


def spline(f, **options):
    # The spline of a parabola's contents is that parabola, away from the two end bins.
    edges = np.array([-20, -8, -3, 0, 1, 4, 4.5, 9, 14, 20, 30.0])
    histogram = (np.diff(PARABOLA.integ()(edges)), f.at(edges))
    return hf.SplineTemplate(f.x, histogram, shift=f.length("shift", 0.7), **options)


def mapped_spline(f):
    return spline(f, mapping=lambda x: x + f.length("bend", 0.02, -1) * (x - f.offset) ** 2)


PARABOLA = np.polynomial.Polynomial([20, -3, 0.5])
MOMENTS = [(reference(m).mean(), reference(m).std()) for m in (3, 5)]

CASES = {
    "convolution-voigtian": Case(voigtian, lambda u: special.voigt_profile(u - 4, 0.8, 0.6)),
    "convolution-double-resolution": Case(
        double_resolution, lambda u: 0.7 * stats.norm.pdf(u, 4, 1.7) + 0.3 * stats.norm.pdf(u, 4, 2.5)
    ),
    "convolution-decay": Case(decay, lambda u: stats.exponnorm.pdf(u, 1.5 / 0.8, 2, 0.8)),
    "spline-shifted": Case(spline, lambda u: PARABOLA(u - 0.7)),
    "spline-mapped": Case(mapped_spline, lambda u: PARABOLA(u + 0.02 * u * u - 0.7) * (1 + 0.04 * u)),
    "morph-moment": Case(morph, moment_morphed),
    "morph-vertical": Case(
        lambda f: morph(f, method="vertical"), lambda u: 0.75 * untruncated(u, 3) + 0.25 * untruncated(u, 5)
    ),
}
