"""Continua, kernel estimates and SciPy's distributions, beyond the shared suite."""

import itertools

import mpmath
import numpy as np
import pytest
from differences import assert_exact_derivatives
from scipy import stats

import hepfit as hf

P = hf.Parameter
X = hf.Observable("x", 1, 9)
FROM_ZERO = hf.Observable("x", 0, 10)
FAR = hf.Observable("x", 5000, 5010)
PASTED = "TMath::Exp(-@0/@1)*(1+@2*@0^2) + -@0^2/900 + 0.2*(@0>2&&@0<=9||@0<0)*0+0.1+pow(abs(min(@0,20.)),0.5)/pi"


# ROOT 6.38.04 at x = 1.5, 4 and 8: RooBernstein, RooArgusBG, RooLognormal, RooGamma, RooPowerSum, RooGenericPdf.
@pytest.mark.parametrize(
    ("pdf", "expected"),
    [
        (hf.Bernstein(X, [1, 0.3, 2, 0.5]), [0.11782997532894737, 0.12232730263157895, 0.12150493421052633]),
        (hf.Argus(X, 8.5, -3), [0.014813306239962671, 0.0626738788581018, 0.352261959051113]),
        (hf.Argus(X, 9.5, 2, 1.3), [0.12349738695801413, 0.19470222915930796, 0.034785592953685135]),
        (hf.LogNormal(X, 3, 1.6), [0.194513184877066, 0.17943622510686014, 0.012262127282140883]),
        (hf.Gamma(X, 2.5, 1.2, 0.5), [0.2158258390036695, 0.17596461099878152, 0.01969095997066973]),
        (hf.PowerLaw(X, -2.7), [0.5827647571807475, 0.04124560731640631, 0.006347412377826478]),
        (hf.Dijet(X, 13, [8, 4, 0.3]), [0.66415942347713, 0.0049355737463519355, 3.956639653501095e-06]),
        (hf.FormulaPDF(X, PASTED, 2, 0.3), [0.11480982890752502, 0.13503407399430697, 0.11666130943169432]),
    ],
)
def test_against_roofit(pdf, expected):
    np.testing.assert_allclose(pdf.pdf([1.5, 4, 8]), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("pdf", "shape", "support"),
    [
        (hf.PowerLaw(FAR, -900.0), lambda x: (x / 5000) ** -900, (5000, 5010)),
        (hf.PowerLaw(FAR, -1.0), lambda x: 1 / x, (5000, 5010)),
        (hf.LogNormal(FAR, 5004, 1.001), lambda x: mpmath.npdf(mpmath.log(x / 5004), 0, np.log(1.001)) / x, (0, 6e3)),
        (hf.Gamma(FAR, 2.0, 3.0), lambda x: x * mpmath.exp((5000 - x) / 3), (5000, 5010)),
        (hf.Gamma(FROM_ZERO, 0.5, 2.0), lambda x: mpmath.exp(-x / 2) / mpmath.sqrt(x), (0, 10)),
        (hf.Gamma(FROM_ZERO, 300.0, 0.02), lambda x: (x / 6) ** 299 * mpmath.exp(300 - 50 * x), (0, 10)),
        (
            hf.Argus(FAR, 5008, 30.0),
            lambda x: x * (5008**2 - x**2) ** 0.5 * mpmath.exp(-30 * x**2 / 5008**2 + 30),
            (0, 5008),
        ),
        (hf.Threshold(FAR, 5003, 0.3, [-0.5]), lambda x: (x - 5003) ** 0.3 * mpmath.exp((5003 - x) / 2), (5003, 6e3)),
        (
            hf.Dijet(hf.Observable("x", 200, 12900), 13000, [10, 5, 0.1]),
            lambda x: (1 - x / 13000) ** 10 / (x / 13000) ** (5 + mpmath.log(x / 13000) / 10),
            (0, 13000),
        ),
    ],
)
def test_integrals_on_hard_ranges(pdf, shape, support):
    edges = np.linspace(pdf.observable.low, pdf.observable.high, 9)
    with mpmath.workdps(25):
        pairs = itertools.pairwise(np.clip(edges, *support))
        areas = np.array([float(mpmath.quad(shape, mpmath.linspace(a, b, 5))) if a < b else 0 for a, b in pairs])
    np.testing.assert_allclose(pdf.integral(edges[:-1], edges[1:]), areas / areas.sum(), rtol=1e-9, atol=1e-40)
    assert pdf.pdf(edges[4]) == pytest.approx(float(shape(mpmath.mpf(edges[4]))) / areas.sum(), rel=1e-9)
    assert stats.kstest(pdf.sample(1000, rng=1)["x"], pdf.cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    "pdf",
    [
        hf.Argus(X, P("end", 8.5), P("slope", -3), P("power", 0.5)),
        hf.Threshold(X, P("start", 1.6), P("power", 1.0), [P("c", -0.4)]),
        hf.Gamma(FROM_ZERO, P("shape", 0.7), P("scale", 2)),
        hf.LogNormal(FROM_ZERO, P("median", 3), P("k", 2)),
        hf.ScipyPDF(FROM_ZERO, stats.weibull_min, c=P("c", 0.8), scale=P("scale", 3)),
    ],
    ids=lambda pdf: pdf.name,
)
def test_derivatives_with_a_limit_in_the_range(pdf):
    model, edges = hf.Model(P("n", 30) * pdf), np.linspace(pdf.observable.low, pdf.observable.high, 9)
    assert_exact_derivatives(model, np.linspace(2, 8, 30), steps=dict.fromkeys(model.parameters, 1e-3))
    assert_exact_derivatives(model, hf.Histogram(np.arange(8.0, 0, -1), edges))


@pytest.mark.parametrize(
    "pdf",
    [hf.PowerLaw(X, -2.0), hf.LogNormal(X, 3, 2), hf.Gamma(X, 0.5, 1), hf.Argus(X, 9.5, 3), hf.Dijet(X, 13, [8, 4])],
    ids=lambda pdf: pdf.name,
)
def test_formulae_vanish_off_their_support(pdf):
    assert pdf.formula(X).evaluate({"x": np.array([-1e6, -1.0, 0.0])}).tolist() == [0, 0, 0]


# How to build each shape, its true arguments, and a poor start.
FITS = {
    "bernstein": (lambda *c: hf.Bernstein(X, [1, *c]), (0.3, 0.8), (5, 0.1)),
    "legendre": (lambda *c: hf.Legendre(X, c), (-0.5, 0.2), (0.6, 0)),
    "power-law": (lambda index: hf.PowerLaw(X, index), (-1,), (4,)),
    "log-normal": (lambda *a: hf.LogNormal(X, *a), (3, 1.5), (7, 3)),
    "gamma": (lambda *a: hf.Gamma(X, *a), (4, 0.8), (1, 5)),
    "argus": (lambda *a: hf.Argus(X, 9, *a), (-3, 0.5), (5, 2)),
    "argus-endpoint": (lambda *a: hf.Argus(X, *a, 1.5), (8.5, -2), (10, 1)),
    "dijet": (lambda *c: hf.Dijet(X, 13, c), (3, 1.5, 0.2), (20, -3, 0)),
    "threshold": (lambda start, power, c: hf.Threshold(X, start, power, [c]), (2, 2.5, -1), (0.5, 1, 0)),
    "scipy": (lambda loc, scale: hf.ScipyPDF(X, stats.gumbel_r, loc=loc, scale=scale), (3, 1), (6, 3)),
    "formula": (lambda *a: hf.FormulaPDF(X, "exp(-x / @1) * x^@2", *a), (1.5, 2), (6, 0)),
}


@pytest.mark.parametrize("binned", [False, True], ids=["unbinned", "binned"])
@pytest.mark.parametrize("name", FITS)
def test_fits_from_poor_starts(name, binned):
    build, truth, poor = FITS[name]
    good, bad = (
        hf.Model(P("n", 3000) * build(*(P(f"p{k}", v) for k, v in enumerate(start)))) for start in (truth, poor)
    )
    data = build(*truth).sample(3000, rng=2)
    data = data.histogram({"x": np.linspace(1, 9, 41)}) if binned else data
    best, fit = good.fit(data), bad.fit(data)
    assert fit.valid
    assert fit.nll == pytest.approx(best.nll, abs=1e-5)
    for k, value in enumerate(truth):
        assert abs(fit.values[f"p{k}"] - value) < 4 * fit.errors[f"p{k}"]


@pytest.mark.parametrize("name", FITS)
def test_limits_over_each_background(name):
    build, truth, _ = FITS[name]
    background = P("b", 2000) * build(*(P(f"p{k}", v) for k, v in enumerate(truth)))
    model = hf.Model(P("s", 0, bounds=(0, None)) * hf.Gaussian(X, 5, 0.2) + background, poi="s")
    limit = hf.CLsCalculator(model, model.generate(rng=1)).upper_limit()
    # Between 1.96 sigma with a known background, sigma^2 = 2 sqrt(pi) width b(x), and twice that.
    known = 1.96 * np.sqrt(2 * np.sqrt(np.pi) * 0.2 * 2000 * background.pdf(5.0))
    assert 0.9 * known < limit.expected[2] < 2 * known


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hf.Bernstein(X, []), "Bernstein: at least one"),
        (lambda: hf.Legendre(X, 0.5), "Legendre: coefficients must be a list"),
        (lambda: hf.PowerLaw(FROM_ZERO, -2), "PowerLaw: the range of x must lie above zero"),
        (lambda: hf.LogNormal(X, 3, 1), "LogNormal: k must be a factor other than one"),
        (lambda: hf.Gamma(X, -1, 1), "Gamma: shape must be positive"),
        (lambda: hf.Argus(X, 0.5, -1), "Argus: endpoint must be above"),
        (lambda: hf.Argus(X, 8, -1, P("p", 1)).pdf(2, {"p": -1}), "Argus: power must be above -1"),
        (lambda: hf.Threshold(X, 9, 1), "Threshold: threshold must be below"),
        (lambda: hf.Dijet(X, 8, [1, 2]), "Dijet: the range of x must lie strictly between"),
        (lambda: hf.ScipyPDF(X, stats.poisson, mu=1), "ScipyPDF: needs a continuous"),
        (lambda: hf.ScipyPDF(X, stats.gamma), r"ScipyPDF\(gamma\): a value is needed for 'a'"),
        (lambda: hf.ScipyPDF(X, stats.gamma, a=-1), "does not define the distribution at a = -1"),
        (lambda: hf.ScipyPDF(X, stats.norm, mean=1), "no argument named 'mean'"),
        (lambda: hf.KDE(X, [20.0]), "KDE: the events in the range"),
        (lambda: hf.KDE(X, [2.0, np.nan]), "KDE: .*not finite"),
        (lambda: hf.KDE(X, [2.0, 2.0]), "KDE: .*too little spread"),
        (lambda: hf.KDE(X, [2.0, 7.0], weights=[2, -1], bandwidth=0.3), "KDE: negative weights"),
    ],
)
def test_errors(build, message):
    with pytest.raises(hf.HepfitError, match=message):
        build()


def test_frozen_distributions():
    pdf = hf.ScipyPDF(FROM_ZERO, stats.gamma(2, 1, scale=9), scale=0.2)
    np.testing.assert_allclose(pdf.pdf([0.5, 1.3, 2]), stats.gamma.pdf([0.5, 1.3, 2], 2, 1, 0.2), rtol=1e-12)


def test_kde_is_the_sum_of_kernels_away_from_the_ends():
    rng, at = np.random.default_rng(1), np.linspace(3, 7, 21)
    events, weights = rng.normal(5, 0.8, 300), rng.uniform(-0.1, 2, 300)
    expected = stats.norm.pdf(at[:, None], events, 0.3) @ weights / weights.sum()
    for source, options in ((events, {"weights": weights}), (hf.Events({"x": events}, weights=weights), {})):
        np.testing.assert_allclose(hf.KDE(FROM_ZERO, source, bandwidth=0.3, **options).pdf(at), expected, rtol=1e-3)


@pytest.mark.parametrize("adaptive", [False, True])
def test_kde_is_unbiased_at_the_ends(adaptive):
    truth = hf.Exponential(FROM_ZERO, -0.3)
    events = truth.quantile((np.arange(10_000) + 0.5) / 10_000, {"slope": -0.3})
    # Mirroring is off by 9% here.
    estimate = hf.KDE(FROM_ZERO, events, bandwidth=0.4, adaptive=adaptive)
    np.testing.assert_allclose(estimate.pdf([0, 0.3, 9.7, 10]), truth.pdf([0, 0.3, 9.7, 10]), rtol=0.03)


def test_kde_default_bandwidth():
    rng = np.random.default_rng(1)
    assert hf.KDE(FROM_ZERO, rng.normal(5, 1, 100_000)).bandwidth == pytest.approx(1.059 * 0.1, rel=0.1)
    events = np.r_[rng.normal(5, 0.05, 20_000), rng.uniform(0, 10, 80_000)]
    height = 0.2 * stats.norm.pdf(0, 0, 0.05) + 0.08
    for adaptive in (False, True):
        assert hf.KDE(FROM_ZERO, events, adaptive=adaptive).pdf(5.0) == pytest.approx(height, rel=0.06)
