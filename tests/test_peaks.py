"""Peaks against RooFit, SciPy and mpmath, in their limits, and in fits."""

import itertools

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from differences import assert_exact_derivatives
from scipy import stats
from scipy.integrate import quad

import hepfit as hf
from hepfit.engine.derivatives import Differentiator
from hepfit.engine.graph import Graph
from hepfit.engine.program import Program
from hepfit.pdfs.faddeeva import voigt

X = hf.Observable("x", 0, 10)
POINTS = np.array([0.5, 3, 4.5, 8])
# Normalised densities at POINTS from ROOT 6.38.04.
ROOFIT = [
    (hf.CrystalBall(X, 4, 0.8, 1.2, 3), [0.019047907838, 0.20995408907, 0.3765249319, 1.7058304237e-06]),
    (hf.CrystalBall(X, 4, 0.8, -1.2, 1), [2.8232050289e-05, 0.18526089756, 0.33285354508, 0.035424971477]),
    (hf.DoubleCrystalBall(X, 4, 0.8, 1.2, 3, 1.7, 2), [0.018253363711, 0.20119628796, 0.36081897218, 0.0071424573787]),
    (
        hf.DoubleCrystalBall(X, 4, 0.8, 1.2, 3, 1.7, 2, sigma_right=1.3),
        [0.014236543426, 0.15692119743, 0.31772528857, 0.017121634617],
    ),
    (hf.BifurcatedGaussian(X, 4, 0.8, 2), [1.9919870275e-05, 0.13071572941, 0.27672520134, 0.038639495809]),
    (hf.BreitWigner(X, 4, 1.5), [0.020670503226, 0.16949812645, 0.32595793548, 0.015990389288]),
    (hf.Voigtian(X, 4, 1.5, 0.8), [0.024575409503, 0.20760640987, 0.27286838381, 0.018236908046]),
    (hf.JohnsonSU(X, 4, 1.5, -0.7, 1.3), [0.0031046613499, 0.09381245391, 0.32342554209, 0.03917391108]),
    (hf.Novosibirsk(X, 4, 1.5, 0.15), [0.035625548955, 0.21946343029, 0.25367858404, 0.0007683495439]),
    (hf.Novosibirsk(X, 4, 1.5, -0.3), [6.0111598415e-05, 0.19650353975, 0.2486449785, 0.035558826739]),
    (hf.Landau(X, 3, 0.7), [4.8648251847e-06, 0.28938123975, 0.16157556287, 0.035735744956]),
    (hf.Decay(X, 1.5, 0.6, 4), [1.734714439e-09, 0.027816449089, 0.3524651756, 0.051196136839]),
    (hf.Decay(X, 1.5, 0.6, 4, sides="double"), [0.036764526259, 0.18898407096, 0.23888877226, 0.026342934286]),
    (hf.Decay(X, 1.5, 0.6, 4, sides="flipped"), [0.07573276189, 0.35981227959, 0.11850445873, 8.9187069379e-12]),
]


@pytest.mark.parametrize(("pdf", "expected"), ROOFIT, ids=[pdf.name for pdf, _ in ROOFIT])
def test_roofit_values(pdf, expected):
    # ROOT's Landau is a single-precision approximation; the test against mpmath below is the sharp one.
    np.testing.assert_allclose(pdf.pdf(POINTS), expected, rtol=1e-6 if pdf.name == "Landau" else 1e-9)


@pytest.mark.parametrize("pdf", [pdf for pdf, _ in ROOFIT], ids=lambda pdf: pdf.name)
def test_formula_and_area_agree_beyond_the_range(pdf):
    for low, high in [(-3, -1), (-1, 0.5), (9, 13)]:
        numerical = quad(lambda x: pdf.formula(X).evaluate({"x": x}), low, high, epsabs=0, epsrel=1e-11)[0]
        area = pdf.area(hf.Parameter("low", low), hf.Parameter("high", high)).evaluate()
        assert area == pytest.approx(numerical, rel=1e-9, abs=0)


@pytest.mark.parametrize("pdf", [pdf for pdf, _ in ROOFIT[:6] + ROOFIT[7:10]], ids=lambda pdf: pdf.name)
def test_quantile_inverts_cdf(pdf):
    shares = np.array([0, 1e-6, 0.01, 0.2, 0.5, 0.9, 0.9999])
    points = pdf.quantile(shares, {key: value.evaluate() for key, value in pdf.arguments.items()})
    np.testing.assert_allclose(pdf.cdf(points), shares, rtol=1e-8, atol=1e-14)


@pytest.mark.parametrize(("mean", "width"), [(91.19, 2.5), (125, 0.004), (0.775, 0.149), (3, 20), (5e-9, 1e-9)])
def test_relativistic_breit_wigner(mean, width):
    edges = mean * np.array([0, 0.01, 0.5, 0.99, 1, 1.02, 3, 29.9, 30])
    pdf = hf.RelativisticBreitWigner(hf.Observable("m", 0, edges[-1]), mean, width)
    reference, rho = stats.rel_breitwigner(mean / width, scale=width), width / mean
    np.testing.assert_allclose(pdf.pdf(edges), reference.pdf(edges) / reference.cdf(edges[-1]), rtol=1e-9)
    with mp.workdps(25):
        areas = [mp.quad(lambda u: 1 / ((u * u - 1) ** 2 + rho**2), ends) for ends in itertools.pairwise(edges / mean)]
    np.testing.assert_allclose(pdf.integral(edges[:-1], edges[1:]), np.array(areas, float) / float(sum(areas)), 1e-9)


def exact_voigt(offset, gamma, sigma):
    z = mp.mpc(offset, gamma) / (sigma * mp.sqrt(2))
    return (mp.exp(-z * z) * mp.erfc(-1j * z)).real / (sigma * mp.sqrt(2 * mp.pi))


@pytest.mark.parametrize(
    "point", [(0.3, 0.5, 1), (16, 0.5, 1), (18, 0.5, 1), (1e4, 1, 1), (2, 1, 1e-5), (3, 1e-9, 1), (1, 20, 1)]
)
def test_voigt_derivatives(point):
    names = ["offset", "gamma", "sigma"]
    graph = Graph(names)
    root, derivative = graph.add(voigt(*(hf.Parameter(name, 1) for name in names))), Differentiator(graph).derivative
    first = [derivative(root, i) for i in range(3)]
    pairs = list(itertools.combinations_with_replacement(range(3), 2))
    values = Program(graph.parameters, [root, *first, *(derivative(first[i], j) for i, j in pairs)])(*np.float64(point))
    with mp.workdps(60):
        orders = [[which.count(i) for i in range(3)] for which in [(), (0,), (1,), (2,), *pairs]]
        expected = [float(mp.diff(exact_voigt, point, order)) for order in orders]
    np.testing.assert_allclose(values[:4], expected[:4], rtol=1e-9)
    np.testing.assert_allclose(values[4:], expected[4:], rtol=1e-5)


@pytest.mark.parametrize(("width", "sigma"), [(2, 1), (1e-9, 1), (1e-20, 1), (2, 1e-6), (19, 1), (21, 1), (0.01, 1)])
def test_voigtian_integrals(width, sigma):
    edges = np.array([-1e5, -1e3, -30, -10, -9.8, -7, -3, 0, 1, 5, 9.8, 10, 12, 100])
    pdf = hf.Voigtian(hf.Observable("x", edges[0], edges[-1]), 0, width, sigma)
    profile = stats.cauchy(0, width / 2).pdf if sigma < 1e-5 else lambda x: float(exact_voigt(x, width / 2, sigma))
    with mp.workdps(40):
        areas = np.array([quad(profile, *ends, epsabs=0, epsrel=1e-11)[0] for ends in itertools.pairwise(edges)])
    np.testing.assert_allclose(pdf.integral(edges[:-1], edges[1:]), areas / areas.sum(), rtol=1e-9)


@pytest.mark.parametrize(
    ("pdf", "limit"),
    [
        (hf.Voigtian(X, 4, 0, 0.7), hf.Gaussian(X, 4, 0.7)),
        (hf.Voigtian(X, 4, 1.5, 0), hf.BreitWigner(X, 4, 1.5)),
        (hf.Novosibirsk(X, 4, 0.7, 0), hf.Gaussian(X, 4, 0.7)),
        (hf.Novosibirsk(X, 4, 0.7, 1e-13), hf.Gaussian(X, 4, 0.7)),
        (hf.StudentT(X, 4, 0.7, 1), hf.BreitWigner(X, 4, 1.4)),
        (hf.StudentT(X, 4, 0.7, 1e13), hf.Gaussian(X, 4, 0.7)),
        (hf.CrystalBall(X, 4, 0.7, 50, 200), hf.Gaussian(X, 4, 0.7)),
        (hf.Decay(X, 2, 1e-12), hf.Exponential(X, -0.5)),
        (hf.Decay(X, 1e-11, 0.7, 4), hf.Gaussian(X, 4, 0.7)),
    ],
)
def test_limits(pdf, limit):
    np.testing.assert_allclose(pdf.pdf(POINTS), limit.pdf(POINTS), rtol=1e-9)
    np.testing.assert_allclose(pdf.cdf(POINTS), limit.cdf(POINTS), rtol=1e-9)


@pytest.mark.parametrize("t", [-4, -2.5, -0.2, 0.99, 1.01, 3, 17, 400, 1e5, 1e9])
def test_landau(t):
    pdf = hf.Landau(hf.Observable("x", -20, 1e30), 0, 1)
    with mp.workdps(45):
        cuts = [c / max(t, 1) for c in (0, 1, 3, 10, 20, 30, 45, 60, 100, 200)]

        def transform(power):
            return mp.quad(lambda u: u ** (power - u) * mp.exp(-t * u) * mp.sinpi(u), cuts) / mp.pi

        above = transform(-1)
        expected = np.array([transform(0), above, 1 - above], float)
    np.testing.assert_allclose([pdf.pdf(t), pdf.integral(t, 1e30), pdf.cdf(t)], expected, rtol=1e-9)


def test_novosibirsk_ends_and_has_derivatives_at_zero_tail():
    ending = hf.Novosibirsk(X, 4, 1, 0.5)
    assert ending.pdf([6.0, 9.0]).tolist() == [0, 0]
    assert ending.cdf(6.0) == pytest.approx(1, rel=1e-12)
    shape = hf.Novosibirsk(X, hf.Parameter("peak", 4), hf.Parameter("width", 2), hf.Parameter("tail", 0))
    assert_exact_derivatives(hf.Model(shape), POINTS)


def test_decay_keeps_its_logarithm_in_both_tails():
    model = hf.Model(hf.Decay(hf.Observable("t", -200, 5000), hf.Parameter("tau", 2), hf.Parameter("sigma", 1)))
    points = np.array([-100.0, 1, 4000])
    assert model.nll(points) == pytest.approx(-stats.exponnorm.logpdf(points, 2).sum(), rel=1e-12)
    assert_exact_derivatives(model, points)


def test_decay_with_a_resolution_for_each_event():
    errors = np.array([0.3, 0.01, 2, 5])
    pdf = hf.Decay(X, 1.5, 1.1 * hf.Observable("error", 0, 9), 0.2)
    reference = stats.exponnorm(1.5 / (1.1 * errors), 0.2, 1.1 * errors)
    expected = reference.pdf(POINTS) / (reference.cdf(10) - reference.cdf(0))
    np.testing.assert_allclose(pdf.density.evaluate({"x": POINTS, "error": errors}), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hf.CrystalBall(X, 4, 1, 0, 3), "CrystalBall: alpha must not be zero"),
        (lambda: hf.CrystalBall(X, 4, 1, hf.Parameter("a", 1), 3).pdf(1, {"a": 0}), "alpha must not be zero"),
        (lambda: hf.CrystalBall(X, 4, 1, 1, -3, name="jpsi"), "jpsi: n must be positive"),
        (lambda: hf.DoubleCrystalBall(X, 4, 1, 1, 3, -1, 3), "DoubleCrystalBall: alpha_right must be positive"),
        (lambda: hf.BifurcatedGaussian(X, 4, 0, 1), "BifurcatedGaussian: sigma_left must be positive"),
        (lambda: hf.BreitWigner(X, 4, 0), "BreitWigner: width must be positive"),
        (lambda: hf.RelativisticBreitWigner(X, -4, 1), "RelativisticBreitWigner: mean must be positive"),
        (lambda: hf.Voigtian(X, 4, -1, 2), "Voigtian: width must not be negative"),
        (lambda: hf.Voigtian(X, 4, 0, 0), "Voigtian: width and sigma must not both be zero"),
        (lambda: hf.JohnsonSU(X, 4, 1, 0, 0), "JohnsonSU: delta must be positive"),
        (lambda: hf.Novosibirsk(X, 4, -1, 0), "Novosibirsk: width must be positive"),
        (lambda: hf.StudentT(X, 4, 1, 0), "StudentT: ndf must be positive"),
        (lambda: hf.Landau(X, 4, 0), "Landau: sigma must be positive"),
        (lambda: hf.Decay(X, -1, 1), "Decay: lifetime must be positive"),
        (lambda: hf.Decay(X, 1, 1, sides="both"), "Decay: sides must be one of"),
    ],
)
def test_invalid_arguments(build, message):
    with pytest.raises(hf.ModelError, match=message):
        build()


# For each argument, its true value, a poor start and any bounds. Tails need bounds: far out they have no effect.
ALPHA, POWER = (0.1, 5), (0.5, 50)
FITS = {
    hf.CrystalBall: [(5, 6), (0.4, 1.2), (1.0, 2.0, ALPHA), (3, 6, POWER)],
    hf.DoubleCrystalBall: [(5, 5.7), (0.4, 1), (1.0, 1.8, ALPHA), (3, 5, POWER), (1.2, 0.7, ALPHA), (3, 2, POWER)],
    hf.BifurcatedGaussian: [(5, 4), (0.3, 1.5), (0.8, 0.3)],
    hf.BreitWigner: [(5, 6.5), (0.6, 3)],
    hf.RelativisticBreitWigner: [(5, 6.5), (0.6, 3)],
    hf.Voigtian: [(5, 6), (0.6, 0.1), (0.4, 1.5)],
    hf.JohnsonSU: [(5, 4.2), (0.6, 1.5), (0.5, 0), (1.2, 2)],
    hf.Novosibirsk: [(5, 6), (0.5, 1.5), (0.3, 0)],
    hf.StudentT: [(5, 6), (0.4, 1.5), (3, 10, POWER)],
    hf.Landau: [(4, 5.5), (0.3, 1)],
    hf.Decay: [(1, 0.3), (0.3, 1), (4, 5)],
}


def peak_on_background(kind, bounded=True):
    arguments = [
        hf.Parameter(f"p{i}", start, bounds=bounds[0] if bounds and bounded else (None, None))
        for i, (_, start, *bounds) in enumerate(FITS[kind])
    ]
    shape = kind(X, *arguments)
    signal, background = hf.Parameter("s", 2000, bounds=(0, None)), hf.Parameter("b", 9000, bounds=(0, None))
    model = hf.Model(signal * shape + background * hf.Exponential(X, hf.Parameter("slope", -0.05)), poi="s")
    return model, {f"p{i}": true for i, (true, *_) in enumerate(FITS[kind])} | {"s": 15000, "b": 3000, "slope": -0.2}


@pytest.mark.parametrize("binned", [False, True], ids=["unbinned", "binned"])
@pytest.mark.parametrize("kind", FITS)
def test_fit_from_a_poor_start(kind, binned):
    model, truth = peak_on_background(kind)
    data = model.generate(params=truth, rng=1)["main"]
    if binned:
        data = hf.Histogram(*np.histogram(data["x"], 80, (0, 10)))
    fit = model.fit(data)
    assert fit.valid
    assert 0 < model.nll(data, truth) - fit.nll < stats.chi2.isf(1e-4, len(truth)) / 2


@pytest.mark.parametrize("kind", [hf.CrystalBall, hf.DoubleCrystalBall])
def test_fit_from_a_poor_start_with_unbounded_tails(kind):
    model, truth = peak_on_background(kind, bounded=False)
    data = model.generate(params=truth, rng=1)
    assert model.fit(data).nll < model.nll(data, truth)


@pytest.mark.parametrize("absent", ["width", "sigma"])
def test_voigtian_fit_may_reach_a_zero_width(absent):
    widths = {key: hf.Parameter(key, 0.5, bounds=(0, None)) for key in ("width", "sigma")}
    model = hf.Model(hf.Parameter("n", 2000) * hf.Voigtian(X, hf.Parameter("mean", 5), **widths))
    for seed in range(4):
        data = model.generate(params={absent: 0}, rng=seed)
        fit = model.fit(data)
        assert fit.valid
        assert fit.nll <= model.fix(**{absent: 0}).fit(data).nll + 1e-6


@pytest.mark.parametrize("kind", FITS)
def test_calculators(kind):
    position, *others = [true for true, *_ in FITS[kind]]
    shape = kind(X, position, hf.Parameter("scale", others[0], fixed=True), *others[1:])
    signal, background = hf.Parameter("s", 60, bounds=(0, None)), 1000 * hf.Uniform(X)
    model = hf.Model(signal * shape + background, poi="s")
    q0 = 2 * quad(lambda x: (100 + 60 * shape.pdf(x)) * np.log1p(0.6 * shape.pdf(x)), 0, 10, epsrel=1e-7)[0] - 120
    assert hf.AsimovCalculator(model).significance().z == pytest.approx(np.sqrt(q0), rel=1e-4)

    moving = kind(X, hf.Parameter("place", position, bounds=(0.95 * position, 1.05 * position)), *others)
    model = hf.Model(signal * moving + background, poi="s")
    calculator = hf.CLsCalculator(model, model.generate({"s": 200}, rng=2))
    assert calculator.test(calculator.upper_limit().observed).cls == pytest.approx(0.05, rel=1e-2)


def test_z_peak_matches_roofit(corpus, references):
    reference = references["events"]["events/cms_z_mumu.csv.gz"]
    p = {
        name: hf.Parameter(name, start["value"], bounds=(start["min"], start["max"]))
        for name, start in reference["start"].items()
        if name != "width"
    }
    mass = hf.Observable("M", *reference["range"])
    peak = hf.Voigtian(mass, mean=p["mean"], width=reference["start"]["width"]["value"], sigma=p["sigma"])
    model = hf.Model(p["nsig"] * peak + p["nbkg"] * hf.Exponential(mass, p["slope"]))
    data = pd.read_csv(corpus / "events/cms_z_mumu.csv.gz")
    fit = model.fit(data)
    assert fit.valid
    assert model.nll(data) - fit.nll == pytest.approx(reference["nll_start"] - reference["nll_min"], abs=2e-3)
    for name, expected in reference["fit"].items():
        assert fit.values[name] == pytest.approx(expected["value"], abs=0.03 * expected["hesse"])
        assert fit.errors[name] == pytest.approx(expected["hesse"], rel=0.02)
        if "minos" in expected:
            assert [end - fit.values[name] for end in fit.interval(name)] == pytest.approx(expected["minos"], rel=0.02)
