"""Convolutions against closed forms, quadrature and RooFit."""

import pickle

import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import quad

import hepfit as hf

X = hf.Observable("x", 70, 110)
POINTS = np.concatenate([np.linspace(70, 110, 41), 91 + np.array([1e-4, -2e-3, 0.03, 0.4])])


def assert_shape(pdf, expected, points=POINTS):
    ratio = pdf.pdf(points) / expected(points)
    np.testing.assert_allclose(ratio, ratio[0], rtol=1e-7, equal_nan=False)


@pytest.mark.parametrize(("width", "sigma"), [(2.5, 1.3), (2.5, 1e-3), (1e-4, 2.0), (1e-3, 1e-3), (30.0, 50.0)])
def test_voigt_profile(width, sigma):
    pdf = hf.Convolution(hf.BreitWigner(X, 91.0, width), hf.Gaussian(X, 0.0, sigma))
    assert_shape(pdf, lambda x: special.voigt_profile(x - 91, sigma, width / 2))


def test_two_long_tails():
    pdf = hf.Convolution(hf.BreitWigner(X, 90.0, 2.0), hf.BreitWigner(X, 1.0, 3.0))
    assert_shape(pdf, stats.cauchy(91, 2.5).pdf)


def test_crystal_ball_resolution():
    def smeared(x):
        def product(t):
            return stats.crystalball._pdf(np.array([x - t]), 1.2, 2.5)[0] / (1 + (t - 91) ** 2)

        cuts = [-np.inf, *sorted([91, x, x + 1.2]), np.inf]
        return sum(quad(product, *cuts[i : i + 2], epsabs=0, epsrel=1e-10)[0] for i in range(4))

    pdf = hf.Convolution(hf.BreitWigner(X, 91.0, 2.0), hf.CrystalBall(X, mean=0.0, sigma=1.0, alpha=1.2, n=2.5))
    assert_shape(pdf, np.vectorize(smeared), POINTS[:41:10])


def test_far_tails_keep_their_relative_accuracy():
    pdf, truth = hf.Convolution(hf.Gaussian(X, 91.0, 0.8), hf.Gaussian(X, 0.0, 0.6)), stats.norm(91, 1)
    assert_shape(pdf, truth.pdf)
    assert pdf.integral(70, 72) == pytest.approx(truth.cdf(72) - truth.cdf(70), rel=1e-7, abs=0)


def test_a_narrow_peak_is_found():
    pdf = hf.Convolution(hf.Gaussian(X, 91.3, 4e-4), hf.Gaussian(X, 0.0, 3e-4))
    assert pdf.cdf(91.3005) == pytest.approx(special.ndtr(1), rel=1e-7)


def test_a_narrow_box_on_a_continuum_is_found():
    box = hf.CustomPDF(X, lambda x: np.where((x > 80.31) & (x < 80.311), 1.0, 0.0))
    pdf = hf.Convolution(hf.Sum([box, hf.Uniform(X)], fractions=[0.5]), hf.Gaussian(X, 0.0, 3.0))
    assert_shape(pdf, lambda x: (special.ndtr((x - 80.31) / 3) - special.ndtr((x - 80.311) / 3)) / 1e-3 + 1 / 40)


def test_fractions_of_a_resolution_are_shares_of_all_offsets():
    resolution = hf.Sum([hf.Gaussian(X, 0.0, 1.0), hf.BreitWigner(X, 0.0, 3.0)], fractions=[0.6])
    pdf = hf.Convolution(hf.BreitWigner(X, 91.0, 2.0), resolution)
    assert_shape(pdf, lambda x: 0.6 * special.voigt_profile(x - 91, 1, 1) + 0.4 * stats.cauchy(91, 2.5).pdf(x))


def test_an_exponential_has_no_edge_bias():
    assert_shape(hf.Convolution(hf.Exponential(X, -0.2), hf.Gaussian(X, 0.0, 3.0)), lambda x: np.exp(-0.2 * x))


def test_templates():
    true = hf.Convolution(hf.Template(X, [1, 5, 2, 2]), hf.Gaussian(X, 0.0, 2.0))
    assert true.events.evaluate() == 10
    assert_shape(true, lambda x: 1 + 4 * special.ndtr((x - 80) / 2) - 3 * special.ndtr((x - 90) / 2))
    kernel = hf.Template(hf.Observable("offset", -1, 3), [3, 1])
    cdf = stats.cauchy(91, 1).cdf
    smeared = hf.Convolution(hf.BreitWigner(X, 91.0, 2.0), kernel)
    assert_shape(smeared, lambda x: 3 * cdf(x + 1) - 2 * cdf(x - 1) - cdf(x - 3))


@pytest.mark.parametrize(
    ("pdf", "resolution", "cause"),
    [
        (hf.Exponential(X, -0.1), hf.BreitWigner(X, 0.0, 1.0), "does not converge"),
        (hf.CustomPDF(X, lambda x: np.sqrt(x - 69)), hf.Gaussian(X, 0.0, 1.0), "undefined"),
        (hf.CustomPDF(X, lambda x: x - 80), hf.Gaussian(X, 0.0, 1.0), "negative"),
        (hf.Uniform(X), 2.0, "two PDFs"),
    ],
)
def test_errors_name_the_cause(pdf, resolution, cause):
    with pytest.raises(hf.ModelError, match=f"Convolution.*{cause}"):
        hf.Convolution(pdf, resolution).pdf(90.0)


def z_peak():
    mean, sigma = hf.Parameter("mean", 91, bounds=(85, 95)), hf.Parameter("sigma", 1.5, bounds=(0.1, 6))
    return hf.Convolution(hf.BreitWigner(X, mean, 2.4952), hf.Gaussian(X, 0.0, sigma))


def test_pickle():
    pdf = z_peak()
    assert pdf.pdf(90.0) == pickle.loads(pickle.dumps(pdf)).pdf(90.0)


def test_z_fit_matches_roofit(corpus, references):
    masses = np.loadtxt(corpus / "events/cms_z_mumu.csv.gz", delimiter=",", skiprows=1, usecols=-1)
    background = hf.Parameter("nbkg", 1000) * hf.Exponential(X, hf.Parameter("slope", -0.05))
    fit = hf.Model(hf.Parameter("nsig", 8000) * z_peak() + background).fit(masses)
    assert fit.valid
    for name, expected in references["events"]["events/cms_z_mumu.csv.gz"]["fit"].items():
        assert fit.values[name] == pytest.approx(expected["value"], abs=0.03 * expected["hesse"])
        assert fit.errors[name] == pytest.approx(expected["hesse"], rel=0.01)


def test_pulls():
    model, count = hf.Model(z_peak()), 1000
    samples = z_peak().sample(count * 2000, rng=1)["x"].reshape(count, -1)
    fits = [model.fit(sample) for sample in samples]
    assert all(fit.valid for fit in fits)
    for name, parameter in model.parameters.items():
        pulls = np.array([(fit.values[name] - parameter.value) / fit.errors[name] for fit in fits])
        assert abs(pulls.mean()) < 3.5 / np.sqrt(count)
        assert abs(pulls.std() - 1) < 3.5 / np.sqrt(2 * count)


def test_rows_of_a_batch_agree_with_single_rows():
    likelihood = hf.Model(z_peak()).likelihood(POINTS)
    x, first, exact = likelihood.start + np.array([[0.0], [0.3], [-0.2]]), np.zeros(3, int), np.ones(3, bool)
    singles = [likelihood.evaluate(row[None], first[:1], exact[:1]).gradient[0] for row in x]
    np.testing.assert_allclose(likelihood.evaluate(x, first, exact).gradient, singles, rtol=1e-10)


OFFSET = hf.Observable("offset", -2, 2)
BOX = hf.Template(OFFSET, [1.0, 1.0, 1.0, 1.0])


def test_morph_of_templates_as_resolution_ends_with_its_bins():
    boxes = hf.Morph(hf.Parameter("share", 0.5, bounds=(0, 1)), {0: BOX, 1: BOX})
    smeared = hf.Convolution(hf.Gaussian(X, 90, 5), boxes)
    assert_shape(smeared, lambda x: stats.norm.cdf(x + 2, 90, 5) - stats.norm.cdf(x - 2, 90, 5))


@pytest.mark.parametrize(
    "resolution", [hf.Uniform(OFFSET), hf.Efficiency(BOX, 0.5), hf.Envelope([BOX, hf.Gaussian(OFFSET, 0, 1)])]
)
def test_resolution_with_level_tails_is_refused(resolution):
    with pytest.raises(hf.ModelError, match=r"Convolution: the resolution \w+ stays level"):
        hf.Convolution(hf.Gaussian(X, 90, 5), resolution).pdf(90.0)


def test_shape_that_turns_negative_beyond_the_range_is_refused():
    shape = hf.FormulaPDF(X, "(x - 70)**3")
    with pytest.raises(hf.ModelError, match="is negative"):
        hf.Model(hf.Convolution(shape, hf.Gaussian(OFFSET, 2, 1))).fit([90.0, 100.0])
