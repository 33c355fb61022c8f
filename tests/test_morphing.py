"""Morphs between Gaussians of known mean and width, and the spline that smooths a template."""

import numpy as np
import pytest
from differences import assert_exact_derivatives
from scipy import stats

import hepfit as hf
from hepfit.engine.spline import cumulative_spline

X, EDGES = hf.Observable("x", 100, 150), np.linspace(100, 150, 101)
MASS = hf.Parameter("mass", 123, bounds=(120, 130))


def contents(mass):
    return 40 * mass * np.diff(stats.norm.cdf(EDGES, mass, 2 + 0.05 * (mass - 120)))


def morph(parameter=MASS, **options):
    return hf.Morph(parameter, {m: hf.Template(X, contents(m)) for m in (130, 120, 125)}, **options)


def test_spline_keeps_contents_and_is_smooth_and_non_negative():
    edges, counts = np.array([0, 1, 1.5, 4, 5, 6, 6.2, 9]), np.array([3.0, 0, 100, 1, 0, 0, 7])
    spline = cumulative_spline(edges, counts)
    np.testing.assert_allclose(np.diff(spline(edges)), counts, atol=1e-11)
    assert spline.derivative(np.linspace(-5, 15, 5001)).min() > -1e-11
    for curve in (spline.derivative, spline.derivative.derivative):
        np.testing.assert_allclose(curve(edges - 1e-10), curve(edges + 1e-10), atol=1e-5)


@pytest.mark.parametrize("method", ["moment", "vertical"])
@pytest.mark.parametrize("mass", [120, 125, 130])
def test_references_are_reproduced(method, mass):
    pdf, at = morph(method=method), {"mass": mass}
    counts = pdf.events.evaluate(at) * pdf.integral(EDGES[:-1], EDGES[1:], at)
    np.testing.assert_allclose(counts, contents(mass), atol=1e-8)


def test_mean_width_and_yield_are_interpolated():
    pdf = morph()
    np.testing.assert_allclose(pdf.cdf(EDGES), stats.norm.cdf(EDGES, 123, 2.15), atol=1e-4)
    assert pdf.events.evaluate() == pytest.approx(40 * 123)


@pytest.mark.parametrize("mass", [122.2, 125])
def test_fits_between_and_on_references(mass):
    model = hf.Model(morph())
    binned = model.fit(hf.Histogram(contents(mass), EDGES))
    assert binned.valid
    assert binned.values["mass"] == pytest.approx(mass, abs=1e-3)
    sigma = 2 + 0.05 * (mass - 120)
    assert binned.errors["mass"] == pytest.approx(sigma / np.sqrt(40 * mass), rel=0.01)
    size = round(40 * mass)
    unbinned = model.fit(stats.norm.ppf((np.arange(size) + 0.5) / size, mass, sigma))
    assert unbinned.valid
    assert unbinned.values["mass"] == pytest.approx(mass, abs=1e-3)
    assert unbinned.errors["mass"] == pytest.approx(binned.errors["mass"], rel=0.02)


def test_derivatives():
    assert_exact_derivatives(hf.Model(morph()), np.array([119.3, 122.1, 124.4, 127.9]))


def test_no_extrapolation():
    with pytest.raises(hf.ModelError, match=r"give 'mass' bounds within \(120, 130\)"):
        morph(hf.Parameter("mass", 123))
    with pytest.raises(hf.ModelError, match="131 is outside the reference values"):
        morph().pdf(125.0, {"mass": 131})


UNIT, SHARE = hf.Observable("x", 0, 10), hf.Parameter("share", 0.5, bounds=(0, 1), fixed=True)


@pytest.mark.parametrize(
    ("first", "method"),
    [
        (hf.FormulaPDF(UNIT, "x"), "moment"),
        (hf.Bernstein(UNIT, [0.0, 1.0]), "moment"),
        (
            hf.Sum([hf.Gaussian(UNIT, 5, 1), hf.Uniform(UNIT)], fractions=[hf.Parameter("f", 1.5, fixed=True)]),
            "vertical",
        ),
    ],
)
def test_negative_morph_of_shapes_that_are_positive_on_the_range_is_refused(first, method):
    shape = hf.Morph(SHARE, {0: first, 1: hf.FormulaPDF(UNIT, "x**6")}, method=method)
    with pytest.raises(hf.ModelError, match="negative"):
        hf.Model(hf.Parameter("n", 3) * shape).fit([5.0, 6.0, 9.0])


def test_reference_that_is_undefined_beyond_the_range_is_named():
    smeared = {k: hf.Convolution(hf.BreitWigner(UNIT, 4 + k, 1), hf.Gaussian(UNIT, 0, 1)) for k in (0, 1)}
    with pytest.raises(hf.ModelError, match=r"Morph: shifting Convolution needs it at x = .* beyond the range"):
        hf.Morph(SHARE, smeared).pdf(5.0)
