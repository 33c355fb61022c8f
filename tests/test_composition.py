"""Products, conditional PDFs, projections, several observables, stated ranges and categories."""

import pickle

import numpy as np
import pytest
from differences import assert_exact_derivatives
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import dblquad, quad

import hepfit as hf
from hepfit.engine.minimize import minimize

P = hf.Parameter
X, Y = hf.Observable("x", 0, 10), hf.Observable("y", 0.5, 1.5)
PEAK, FALL = hf.Gaussian(X, P("mean", 4.0), P("sigma", 1.0)), hf.Exponential(Y, P("slope", -1.0))
FLAT = hf.Uniform(X) * hf.Uniform(Y)
CONDITIONAL = hf.Gaussian(X, P("mean", 4.0), P("scale", 1.5) * Y)
CELLS, CUTS = np.array([[1.0, 5], [7, 2], [3, 9]]), {"x": np.array([0, 3, 4.5, 10]), "y": np.array([0.5, 0.8, 1.5])}


def normal(x, mean, sigma):
    inside = stats.norm._cdf((10 - mean) / sigma) - stats.norm._cdf(-mean / sigma)
    return np.exp(-0.5 * ((x - mean) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi) * inside)


def fall(y):
    return np.exp(-y) / (np.exp(-0.5) - np.exp(-1.5))


def cell(x, y):
    at = np.searchsorted([3, 4.5], x, side="right"), np.searchsorted([0.8], y, side="right")
    return CELLS[at], np.outer(*map(np.diff, CUTS.values()))[at]


JOINT = {
    "independent": (PEAK * FALL, lambda x, y: normal(x, 4, 1) * fall(y)),
    "mixed": (PEAK * FALL * hf.Exponential(X, P("k", -0.3)), lambda x, y: normal(x, 4, 1) * fall(y) * np.exp(-0.3 * x)),
    "conditional": (CONDITIONAL * FALL, lambda x, y: normal(x, 4, 1.5 * y) * fall(y)),
    "substituted": (
        PEAK.substitute({"sigma": P("scale", 1.5) * Y}) * FALL,
        lambda x, y: normal(x, 4, 1.5 * y) * fall(y),
    ),
    "lifetime": (
        hf.Exponential(X, -1 / (P("tau", 3.0) * Y)) * FALL,
        lambda x, y: np.exp(-x / (3 * y)) / (3 * y * -np.expm1(-10 / (3 * y))) * fall(y),
    ),
    "conditional-sum": (
        hf.Sum([CONDITIONAL, hf.Gaussian(X, 8 * Y, 1.0)], fractions=[P("f", 0.4)]) * FALL,
        lambda x, y: (0.4 * normal(x, 4, 1.5 * y) + 0.6 * normal(x, 8 * y, 1)) * fall(y),
    ),
    "function": (hf.JointPDF([X, Y], lambda x, y, a: 1 + a * x * y**2, a=P("a", 0.5)), lambda x, y: 1 + x * y**2 / 2),
    "efficiency": (
        hf.Efficiency(PEAK * FALL, X + P("a", 3.0) * Y),
        lambda x, y: normal(x, 4, 1) * fall(y) * (x + 3 * y),
    ),
    "efficiency-map": (
        hf.Efficiency(PEAK * FALL, (CELLS / 10, *CUTS.values())),
        lambda x, y: normal(x, 4, 1) * fall(y) * cell(x, y)[0],
    ),
    "template": (hf.Template([X, Y], (CELLS, *CUTS.values())), lambda x, y: np.divide(*cell(x, y))),
}
BINS = {"x": np.array([0, 2, 3, 4.5, 6, 10]), "y": np.array([0.5, 0.8, 1.1, 1.5])}


def bin_integrals(function):
    nodes, weights = np.polynomial.legendre.leggauss(30)
    (x, dx), (y, dy) = (
        (e[:-1, None] + np.diff(e)[:, None] * (nodes + 1) / 2, np.diff(e)[:, None] * weights / 2) for e in BINS.values()
    )
    return np.einsum("iajb,ia,jb->ij", function(x[:, :, None, None], y), dx, dy)


@pytest.mark.parametrize("name", JOINT)
def test_joint_density_bins_and_samples(name):
    pdf, function = JOINT[name]
    integrals = bin_integrals(function)
    shares, model = integrals / integrals.sum(), hf.Model(P("n", 300.0) * pdf)
    x, y = np.array([0.3, 3.5, 7]), np.array([0.6, 1.4, 1.0])
    assert_allclose(pdf.pdf({"x": x, "y": y}), function(x, y) / integrals.sum(), rtol=1e-8)
    drawn = pdf.sample(20_000, rng=1)
    counts = drawn.histogram(BINS)
    assert stats.chisquare(counts.counts.ravel(), 20_000 * shares.ravel()).pvalue > 1e-3
    few = drawn.select(np.arange(20_000) < 300)
    binned = few.histogram({o.name: BINS[o.name] for o in pdf.observables})
    expected = shares if pdf.observables[0].name == "x" else shares.T
    assert_allclose(sum(model.yields(like=binned)["main"].values()), 300 * expected.ravel(), rtol=1e-8)
    for axis, observable in enumerate([Y, X]):
        edges = BINS[observable.name]
        assert_allclose(pdf.project(observable).integral(edges[:-1], edges[1:]), shares.sum(axis=axis), rtol=1e-8)
    assert_exact_derivatives(model, few)
    assert_exact_derivatives(model, binned)


@pytest.mark.parametrize("name", [name for name in JOINT if name != "template"])
def test_asimov_events_return_the_truth(name):
    pdf, function = JOINT[name]
    model = hf.Model(P("n", 300.0) * pdf)
    model = model.fix(k=-0.3) if name == "mixed" else model
    events = model.asimov()["main"]
    mean = bin_integrals(lambda x, y: x * y * function(x, y)).sum() / bin_integrals(function).sum()
    assert events.weights @ (events["x"] * events["y"]) == pytest.approx(300 * mean, rel=1e-8)
    assert len(events) < 20_000
    fit = model.fit(events)
    assert_allclose(list(fit.values.values()), [model.parameters[key].value for key in fit.values], rtol=1e-5)
    assert pickle.loads(pickle.dumps(model)).nll(events) == model.nll(events)


def test_three_angles():
    angles = [hf.Observable("k", -1, 1), hf.Observable("l", -1, 1), hf.Observable("phi", -np.pi, np.pi)]

    def decay(k, lepton, phi, fl, s3):
        transverse = (1 - fl) * (1 + lepton**2) / 4 + s3 * (1 - lepton**2) * np.cos(2 * phi) / 2
        return fl * k**2 * (1 - lepton**2) + (1 - k**2) * transverse

    pdf = hf.JointPDF(angles, decay, fl=P("fl", 0.6), s3=P("s3", 0.1))
    assert pdf.project("k").pdf(0.5) == pytest.approx(1.5 * 0.6 * 0.25 + 0.75 * 0.4 * 0.75)
    model = hf.Model(pdf)
    fit = model.fit(model.generate(size=3000, rng=1))
    assert fit.valid
    assert abs(fit.values["fl"] - 0.6) < 3 * fit.errors["fl"]
    assert abs(fit.values["s3"] - 0.1) < 3 * fit.errors["s3"]


def test_narrow_ridge_is_integrated_and_sampled():
    ridge = hf.JointPDF([X, Y], lambda x, y: np.exp(-0.5 * ((x - 4 * y) / 1e-4) ** 2))
    assert ridge.pdf({"x": 4.0, "y": 1.0}) == pytest.approx(stats.norm.pdf(0, 0, 1e-4), rel=1e-7)
    drawn = ridge.sample(300, rng=1)
    assert stats.kstest(drawn["x"] - 4 * drawn["y"], stats.norm(0, 1e-4).cdf).pvalue > 1e-3
    assert stats.kstest(drawn["y"], stats.uniform(0.5, 1).cdf).pvalue > 1e-3


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("truth", [0.0, 5.0])
def test_asimov_events_resolve_a_narrow_peak_even_without_its_yield(joint, truth):
    pdf = P("s", truth) * hf.Gaussian(X, 4.321, 1e-4) + 1e5 * hf.Uniform(X)
    events = hf.Model(pdf * FALL if joint else pdf).asimov()["main"]
    found = events.weights @ stats.norm.pdf(events["x"], 4.321, 1e-4)
    assert found == pytest.approx(1e4 + truth / (2e-4 * np.sqrt(np.pi)), rel=1e-6)


def test_wall_in_two_observables():
    model = hf.Model(P("s", 1.0) * hf.Gaussian(X, 4.321, 0.05) * hf.Gaussian(Y, 0.93, 0.02) + P("b", 5.0) * FLAT)
    fit = model.fit({"x": [1.0, 2, 6, 7, 9], "y": [0.6, 1.2, 0.9, 1.4, 0.7]})
    ratio = 0.1 * 2 * np.pi * 0.05 * 0.02
    assert fit.valid
    assert_allclose([fit.values["s"], fit.values["b"]], np.array([-ratio, 1]) * 5 / (1 - ratio), rtol=1e-4)


def test_pulls_of_a_conditional_fit():
    model = hf.Model(CONDITIONAL * FALL)
    drawn = (CONDITIONAL * FALL).sample(1000 * 500, rng=1)
    fits = [model.fit({name: drawn[name][k::1000] for name in "xy"}) for k in range(1000)]
    assert all(fit.valid for fit in fits)
    for name, parameter in model.parameters.items():
        pulls = np.array([(fit.values[name] - parameter.value) / fit.errors[name] for fit in fits])
        assert abs(pulls.mean()) < 4 / np.sqrt(1000)
        assert abs(pulls.std() - 1) < 4 / np.sqrt(2000)


def test_few_events_with_a_signal_that_may_be_negative():
    peak, grid = hf.Gaussian(X, 5.0, 0.5), np.linspace(0, 10, 2001)
    model = hf.Model(P("s", 0.0) * peak + P("b", 12.0) * hf.Exponential(X, P("slope", -0.1)))
    blank = model.likelihood()
    toys = blank.sample(blank.start, 300, np.random.default_rng(1))
    found = minimize(toys, toys.task())
    assert found.converged.all()
    s, b, slope = (found.x[:, [toys.positions[name]]] for name in ("s", "b", "slope"))
    density = s * normal(grid, 5, 0.5) + b * slope * np.exp(slope * grid) / np.expm1(10 * slope)
    assert (density.min(axis=1) > -1e-6).all()
    assert (density.min(axis=1) < 1e-4).mean() > 0.1
    assert all(model.fit(toys.dataset(k)).valid for k in range(20))


def test_yields_in_products():
    n, template = P("n", 50.0), hf.Template(Y, [30, 10])
    assert (PEAK * template).events is None
    for product in (n * PEAK * template, n * (PEAK * template), template * (n * PEAK), n * PEAK * hf.Uniform(X)):
        assert product.events.evaluate() == 50
    model = hf.Model((n * PEAK + P("b", 20.0) * hf.Uniform(X)) * template)
    assert [float(events[0]) for events in model.yields()["main"].values()] == [50, 20]


def test_a_joint_pdf_times_a_shape_is_normalised_as_a_whole():
    norm = dblquad(lambda x, y: normal(x, 4, 1.5 * y) * fall(y) * np.exp(-x), 0.5, 1.5, 0, 10)[0]
    product = CONDITIONAL * FALL * hf.Exponential(X, -1.0)
    assert product.pdf({"x": 3.0, "y": 1.0}) == pytest.approx(normal(3, 4, 1.5) * fall(1) * np.exp(-3) / norm)


def test_yields_and_efficiencies():
    both, passing = P("s", 50.0) * PEAK + P("b", 20.0) * hf.Uniform(X), quad(lambda x: x / 10 * normal(x, 4, 1), 0, 10)
    before = np.ravel(list(hf.Model(hf.Efficiency(both, X / 10)).yields()["main"].values()))
    after = np.ravel(list(hf.Model(7 * hf.Efficiency(both, X / 10)).yields()["main"].values()))
    assert_allclose(before, [50 * passing[0], 10])
    assert_allclose(after, 7 * before / before.sum())


def test_yield_within_a_range():
    shape, events = hf.Exponential(X, P("slope", -0.3)), hf.Exponential(X, -0.3).sample(500, rng=1)
    whole = hf.Model(P("n", 400.0) * shape).fit(events)
    part = hf.Model(hf.Extended(shape, P("n", 200.0), within=[(6, 10), (0, 2)])).fit(events)
    ends = np.exp(whole.values["slope"] * np.array([0, 2, 6, 10]))
    assert part.values["n"] == pytest.approx(500 * (ends @ [1, -1, 1, -1]) / (ends[0] - ends[3]), rel=1e-6)
    assert hf.Extended(FLAT, 3, within={"x": (0, 5), "y": (1, 1.2)}).events.evaluate() == pytest.approx(30)


def test_nested_and_recursive_sums():
    parts = [hf.Gaussian(X, 4.0, 1.0), hf.Gaussian(X, 6.0, 2.0), hf.Uniform(X)]
    recursive = hf.Sum(parts, fractions=[0.2, 0.25], recursive=True)
    nested = hf.Sum([parts[0], hf.Sum(parts[1:], fractions=[0.25])], fractions=[0.2])
    for pdf in (recursive, nested):
        assert pdf.pdf(5.0) == pytest.approx(0.2 * normal(5, 4, 1) + 0.2 * normal(5, 6, 2) + 0.06)
        assert_allclose(np.ravel(list(hf.Model(50 * pdf + 5 * parts[2]).yields()["main"].values())), [10, 10, 30, 5])


def test_substitution_is_simultaneous():
    swapped = (P("n", 5.0) * PEAK).substitute({"mean": P("sigma", 1.0), "sigma": P("mean", 4.0), "n": 2 * P("m", 3.0)})
    assert swapped.pdf(2.0) == pytest.approx(normal(2, 1, 4))
    assert swapped.events.evaluate() == 6
    assert stats.kstest(swapped.sample(2000, rng=1)["x"], stats.truncnorm(-0.25, 2.25, 1, 4).cdf).pvalue > 1e-3


def test_simultaneous_fit():
    rng, sigma = np.random.default_rng(1), P("sigma", 1.0)
    frame = {"run": np.repeat([1.0, 2.0], [200, 300]), "x": rng.normal(5, np.repeat([0.3, 0.6], [200, 300]))}
    constraints = [hf.GaussianConstraint(sigma, 0.5, 0.1), hf.GaussianConstraint(P("mean", 4.0), 5.0, 1.0)]
    model = hf.simultaneous(P("n", 100.0) * PEAK, [1, 2], split=["n", sigma], poi="mean", constraints=constraints)
    assert set(model.constraints) == {"sigma_1", "sigma_2", "mean"}
    by_hand = hf.Model(
        {k: P(f"n_{k}", 100.0) * hf.Gaussian(X, P("mean", 4.0), P(f"sigma_{k}", 1.0)) for k in "12"},
        constraints=[*(hf.GaussianConstraint(P(f"sigma_{k}", 1.0), 0.5, 0.1) for k in "12"), constraints[1]],
    )
    fit, expected = (
        model.fit(hf.by_category(model, frame, "run")),
        by_hand.fit({"1": frame["x"][:200], "2": frame["x"][200:]}),
    )
    assert dict(fit.values) == pytest.approx(dict(expected.values), rel=1e-6)
    assert dict(fit.errors) == pytest.approx(dict(expected.errors), rel=1e-5)
    assert hf.by_category(model, frame | {"w": np.full(500, 0.5)}, "run", weights="w")["2"].total == 150


TWO = hf.simultaneous(PEAK, ["a", "b"])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: hf.Model(CONDITIONAL), "'y'"),
        (lambda: CONDITIONAL.sample(3), "multiply it by the distribution of 'y'"),
        (lambda: CONDITIONAL.pdf(3.0), "needs values of 'x', 'y'"),
        (lambda: (CONDITIONAL * FALL).sample(3, {"scale": -1}), "sigma must be positive"),
        (lambda: CONDITIONAL * hf.Gaussian(Y, X, 1.0), "conditional on each other"),
        (lambda: CONDITIONAL * hf.Uniform(hf.Observable("y", 0, 3)), "declared twice"),
        (lambda: (2 * PEAK) * (3 * FALL), "2 factors of a product have a yield"),
        (lambda: X * PEAK, "Efficiency"),
        (lambda: hf.Efficiency(PEAK, X - 3).sample(3), "negative"),
        (lambda: hf.Efficiency(PEAK, 0.0).pdf(1.0), "is 0"),
        (lambda: hf.Efficiency(3 * CONDITIONAL, X), "yield cannot pass"),
        (lambda: hf.JointPDF([X, Y], lambda x: x), "must take 'x', 'y'"),
        (lambda: hf.JointPDF([X, Y], lambda x, y: x - y).sample(3), "negative"),
        (lambda: hf.Template([X, Y], [1, 2]), "1 axes"),
        (lambda: FLAT.project("z"), "no observable named 'z'"),
        (lambda: PEAK.substitute({"width": 1}), "no parameter named 'width'"),
        (lambda: PEAK.substitute({"mean": X}), "own observable"),
        (lambda: hf.Extended(PEAK, 3, within=(5, 11)), "leaves x"),
        (lambda: hf.Extended(PEAK, 3, within=[(1, 3), (2, 4)]), "overlap"),
        (lambda: hf.Extended(FLAT, 3, within=(1, 3)), "by name"),
        (lambda: hf.simultaneous(PEAK, ["a"], split=["width"]), "no parameter named 'width'"),
        (lambda: hf.simultaneous(PEAK, ["a", "a"]), "repeated"),
        (lambda: hf.by_category(TWO, {"c": ["a", "z"], "x": [1, 2]}, "c"), "holds 'z'"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(hf.HepfitError, match=message):
        action()
