"""Spline templates, the measurements that they bring, and plots of variations."""

import pickle
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from differences import assert_exact_derivatives
from scipy import integrate, optimize, stats

import hepfit as hf
from hepfit.engine.covariance import Covariance
from hepfit.engine.minimize import minimize

X = hf.Observable("x", 0, 10)
WIDE = np.linspace(-10, 20, 121)
PEAK = (1000 * np.diff(stats.norm.cdf(WIDE, 5, 1)), WIDE)
FALLING = 1000 * np.exp(-np.arange(10) / 4)
UNEVEN = np.array([0, 0.1, 2, 2.5, 6, 6.2, 9, 10])


def peak(**options):
    return hf.SplineTemplate(X, PEAK, **options)


def uncertain():
    return peak(name="peak").with_uncertainty(rate=0.1, mean=0.5, width=0.2)


@pytest.mark.parametrize(
    "contents", [[3, 9, 40, 2, 7, 1, 5], [0, 0, 50, 0, 0, 1, 0], 1e4 ** -np.arange(7.0), 1e4 ** np.arange(7.0)]
)
def test_keeps_contents_and_is_smooth_and_non_negative(contents):
    template = hf.SplineTemplate(X, (np.array(contents), UNEVEN))
    found = template.events.evaluate() * template.integral(UNEVEN[:-1], UNEVEN[1:])
    np.testing.assert_allclose(found, contents, rtol=1e-9, atol=1e-12 * (0 in contents))
    grid = np.linspace(0, 10, 100_001)
    density = template.pdf(grid)
    assert density.min() >= 0
    np.testing.assert_allclose(integrate.cumulative_simpson(density, x=grid), template.cdf(grid[1:]), atol=1e-8)
    inner = UNEVEN[1:-1]
    np.testing.assert_allclose(template.pdf(inner - 1e-9), template.pdf(inner + 1e-9), atol=1e-6)


def test_shift_and_stretch_about_the_mean():
    grid = np.linspace(0, 10, 41)
    truth = stats.truncnorm(-6 / 1.5, 4 / 1.5, 6, 1.5)
    np.testing.assert_allclose(peak(shift=1, scale=1.5).pdf(grid), truth.pdf(grid), atol=5e-5)


def test_skew_keeps_mean_and_width():
    x, edges = hf.Observable("x", -20, 60), np.linspace(-20, 60, 161)
    template = hf.SplineTemplate(x, (np.diff(stats.gamma.cdf(edges, 9)), edges), shift=1, scale=0.8, skew=0.3)
    grid = np.linspace(-20, 60, 20_001)
    moments = [integrate.simpson(template.pdf(grid) * (grid - 10) ** k, x=grid) for k in range(4)]
    assert moments[:3] == pytest.approx([1, 0, 2.4**2], abs=1e-3)
    assert moments[3] / 2.4**3 > 2 / 3 + 0.3


@pytest.mark.parametrize("binned", [False, True])
def test_derivatives(binned):
    moved = peak(skew=hf.Parameter("skew", 0.2)).with_uncertainty(rate=0.1, mean=0.5, width=0.2)
    model, events = hf.Model(moved), np.array([2.93, 4.1, 5.2, 6.63])
    data = hf.Histogram([3, 20, 9], [0, 4.1, 5.7, 10]) if binned else events
    assert_exact_derivatives(model, data, steps=dict.fromkeys(model.parameters, 1e-3))


def test_content_leaves_and_enters():
    histogram = (np.array([5.0, 10, 20, 40]), np.array([-5.0, 0, 5, 10, 15]))
    for shift, events in {0: 30, 5: 15, -5: 60, 10: 5}.items():
        template = hf.SplineTemplate(X, histogram, shift=shift, extend=False)
        assert hf.Model(template).asimov()["main"].total == pytest.approx(events)
        assert hf.Model(7 * template).asimov()["main"].total == pytest.approx(7)
    assert hf.SplineTemplate(X, [5, 5], shift=2, extend=False).events.evaluate() == pytest.approx(8)
    assert hf.SplineTemplate(X, [5, 5], shift=2).events.evaluate() == pytest.approx(10)


def test_narrow_template_is_sampled():
    template = hf.SplineTemplate(hf.Observable("x", 0, 1000), (np.array([0, 5, 0]), np.array([0, 700, 700.01, 1000])))
    assert stats.kstest(template.sample(500, rng=1)["x"], template.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: peak(shift=40), "all of the histogram's content lies outside x .* shift = 40"),
        (lambda: peak(shift=hf.Parameter("a", 0)).pdf(1, {"a": 40}), "content lies outside"),
        (lambda: hf.Model(peak(shift=hf.Parameter("a", 0))).generate({"a": 40}), "content lies outside"),
        (lambda: hf.SplineTemplate(X, FALLING, shift=hf.Parameter("a", 0)).pdf(1, {"a": 40}), "content lies outside"),
        (lambda: peak(scale=0), "scale must be positive"),
        (lambda: peak(shift=X), "cannot depend on the observable"),
        (lambda: peak(mapping=(X - 3) ** 2), "not monotone"),
        (lambda: peak(mapping=-1 / (X - 3.3)), "not monotone"),
        (lambda: peak(mapping=3.0), "must be a function of 'x'"),
        (lambda: hf.SplineTemplate(X, [3, -1, 2]), "bin .* is negative"),
        (lambda: hf.SplineTemplate(X, [0, 0]), "empty"),
        (lambda: hf.SplineTemplate(X, np.histogram([1, 2, 3])), "does not cover"),
        (lambda: hf.SplineTemplate(X, np.ones((2, 2))), "one axis"),
        (lambda: hf.Sum([uncertain(), hf.Uniform(X)], fractions=[0.5]), "would replace the uncertain rate"),
        (lambda: peak().with_uncertainty(), "at least one"),
        (lambda: peak().with_uncertainty(mean=0), "is zero"),
        (lambda: uncertain().with_uncertainty(mean=1), "already has"),
        (
            lambda: hf.Model(
                peak().with_uncertainty(mean=1) + hf.SplineTemplate(X, [0, 2, 0]).with_uncertainty(mean=1)
            ),
            "unnamed template",
        ),
        (
            lambda: hf.Model({"a": hf.Sample("s", [5], hf.NormSys(hf.MeasuredParameter("k", 1, sigma=2), up=1.1))}),
            "measured as 1 ",
        ),
        (lambda: hf.plot.variations(peak(shift=hf.Parameter("a", 0)), "a"), "no constraint"),
        (lambda: hf.plot.variations(peak()), "no constrained parameter"),
    ],
)
def test_errors(build, message):
    with pytest.raises(hf.HepfitError, match=message):
        build()


def test_fit_steps_back_from_a_map_that_falls():
    model = hf.Model(500 * peak(mapping=X + hf.Parameter("bend", 0.0) * (X - 5) ** 2))
    data = model.asimov({"bend": 0.09})
    assert model.fit(data).values["bend"] == pytest.approx(0.09, abs=1e-6)
    assert model.nll(data, {"bend": 0.11}) == np.inf


@pytest.mark.parametrize(
    "build",
    [
        lambda t: 50 * t,
        lambda t: 50 * (0 * t),
        lambda t: 50 * t.rate * t,
        lambda t: 50 * hf.BernsteinEnlarged(t, order=2),
        lambda t: hf.BernsteinEnlarged(50 * t, order=2),
        lambda t: 50 * t.substitute({"other": 0.5}),
        lambda t: 50 * hf.Efficiency(t, X / 10),
        lambda t: pickle.loads(pickle.dumps(50 * t)),
    ],
)
def test_a_new_yield_keeps_the_uncertain_rate(build):
    model = hf.Model(build(peak().with_uncertainty(rate={"jes": 0.1}, mean={"jes": 2.0, "other": 1.0})))
    for theta in (0, 2):
        assert model.asimov({"jes": theta})["main"].total == pytest.approx(50 + 5 * theta)


@pytest.mark.parametrize("contents", [FALLING, 1000 * stats.norm.pdf(np.arange(10), 4.5, 3)])
def test_a_cut_off_spectrum_moves_without_a_gap(contents):
    shift, scale = hf.Parameter("shift", 0.0), hf.Parameter("scale", 1.0)
    moved = hf.SplineTemplate(X, contents, shift=shift, scale=scale)
    assert (moved.pdf([0, 10], {"shift": 0.3, "scale": 0.8}) > 0).all()
    assert hf.SplineTemplate(X, contents, shift=shift, extend=False).pdf(0, {"shift": 0.3}) == 0
    assert hf.SplineTemplate(X, contents).with_uncertainty(mean={"a": 0.2}).pdf(0, {"a": 1}) > 0
    model = hf.Model(moved)
    assert all(model.fit(model.generate(rng=seed)).valid for seed in range(7))


def test_constraints_reach_the_model():
    template, names = uncertain(), {"peak_rate", "peak_mean", "peak_width"}
    for pdf in (template, 5 * template + 3 * hf.Uniform(X), 9 * (template * hf.Uniform(hf.Observable("y", 0, 1)))):
        assert set(hf.Model(pdf).constraints) == names
    rescaled = hf.Model(50 * template.rate * template)
    assert rescaled.asimov({"peak_rate": 1, "peak_mean": 8})["main"].total == pytest.approx(55)
    assert set(hf.Model(template.substitute({"peak_mean": 0.3})).constraints) == names - {"peak_mean"}
    model = pickle.loads(pickle.dumps(hf.Model({"a": template, "b": peak().with_uncertainty(mean=0.1, name="peak")})))
    assert set(model.parameters) == set(model.constraints) == names
    assert model.fix(peak_mean=2).select("b").constraints["peak_mean"].observed == 0
    wider = hf.GaussianConstraint(template.parameters["peak_mean"], 0.5, 3)
    assert hf.Model({"a": template}, constraints=[wider]).select("a").constraints["peak_mean"] is wider
    shared = hf.Model(
        {"a": peak().with_uncertainty(mean={"jes": 1}), "b": hf.Sample("s", [5], hf.NormSys("jes", up=2))}
    )
    assert list(shared.constraints) == ["jes"]


@pytest.mark.parametrize("kind", ["unbinned", "binned", "least squares"])
def test_fit_against_a_likelihood_in_scipy(kind):
    events = np.random.default_rng(3).normal(5.4, 1.15, 900)
    counts, edges = np.histogram(events, [0, 3, 4, 4.6, 5.3, 6, 7, 10])

    def twice_nll(pulls):
        shape, total = stats.norm(5 + 0.5 * pulls[1], 1 + 0.2 * pulls[2]), 1000 * (1 + 0.1 * pulls[0])
        expected = total * np.diff(shape.cdf(edges))
        if kind == "least squares":
            return ((counts - expected) ** 2 / counts).sum() + pulls @ pulls
        logs = counts @ np.log(expected) if kind == "binned" else np.log(total * shape.pdf(events)).sum()
        return 2 * (expected.sum() - logs) + pulls @ pulls

    model = hf.Model(uncertain())
    fit = (model.least_squares() if kind == "least squares" else model).fit(
        events if kind == "unbinned" else (counts, edges)
    )
    truth = optimize.minimize(twice_nll, np.ones(3) / 2, method="Nelder-Mead", options={"xatol": 1e-6}).x
    assert fit.valid
    assert [fit.values[f"peak_{name}"] for name in ("rate", "mean", "width")] == pytest.approx(truth, abs=2e-3)


def test_a_cut_spectrum_is_fitted_when_extended():
    model = hf.Model(hf.SplineTemplate(X, FALLING, extend=True).with_uncertainty(mean=0.2, name="b"))
    assert all(model.fit(model.generate(rng=seed)).valid for seed in range(5))
    assert model.fit(model.asimov({"b_mean": -1})).values["b_mean"] == pytest.approx(-1, abs=1e-4)


def test_limit_agrees_with_the_same_model_of_histograms():
    x, mu = hf.Observable("x", 0, 2), hf.Parameter("mu", 1.0)
    smooth = mu * 10 * hf.SplineTemplate(x, [2, 8]) + hf.SplineTemplate(x, [60, 30]).with_uncertainty(rate=0.1)
    samples = [hf.Sample("s", [2, 8], hf.NormFactor(mu)), hf.Sample("b", [60, 30], hf.Lumi(0.1))]
    found, truth = (
        hf.CLsCalculator(hf.Model({"main": content}, poi="mu"), hf.Histogram([58, 35], [0, 1, 2])).upper_limit()
        for content in (smooth, samples)
    )
    assert [found.observed, *found.expected] == pytest.approx([truth.observed, *truth.expected], rel=1e-4)


def test_plots_of_variations():
    plt.switch_backend("Agg")
    plot = hf.plot.variations(uncertain())
    panels = {ax.get_title(): ax for ax in plot.axes}
    for line, mean in zip(panels["peak_mean"].lines, (5, 5.5, 4.5), strict=True):
        np.testing.assert_allclose(line.get_ydata(), 1000 * stats.norm.pdf(line.get_xdata(), mean), atol=0.1)
    top = hf.Sample("top", [80, 40], hf.HistoSys("jes", up=[88, 42], down=[76, 30]), hf.StatError([1, 1]))
    model = hf.Model({"SR": [top, hf.Sample("other", [5, 5], hf.NormSys("xsec", up=1.2))]})
    (ratios,) = hf.plot.variations(model, sample="top").lower_axes
    np.testing.assert_allclose([patch.get_data().values for patch in ratios.patches], [[1.1, 1.05], [0.95, 0.75]])
    assert len(hf.plot.variations(model).axes) == 2
    plt.close("all")


def test_tutorial_over_a_thousand_samples(tmp_path, monkeypatch):
    plt.switch_backend("Agg")
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(Path(__file__).parents[1] / "tutorials" / "07_shape_systematics.py"))
    plt.close("all")
    assert found["systematics"].combined.shift > 3 * found["systematics"].combined.quadrature

    improved, size = found["improved"], 1000
    likelihood = improved.likelihood()
    truth = likelihood.start.copy()
    truth[[likelihood.positions[name] for name in found["truth"]]] = list(found["truth"].values())
    toys = likelihood.sample(truth, size, np.random.default_rng(1))
    assert np.std([toys.dataset(k).auxiliary["peak_mean"] for k in range(200)]) == pytest.approx(1, abs=0.2)
    signal, shape = toys.positions["n_sig"], np.array([toys.positions[name] for name in found["truth"]])

    def pulls_and_coverage(task):
        free, held = minimize(toys, task), minimize(toys, task.fixing(signal, 1000.0))
        assert free.converged.all()
        assert held.converged.all()
        singles = (task.starting(free.x).take(slice(k, k + 1)) for k in range(size))
        variances = [
            Covariance(toys, one, minimize(toys, one, warm=True), toys.unconstrained).variances[signal]
            for one in singles
        ]
        # A profile interval holds the truth when the likelihood ratio there is below its threshold.
        ratio = 2 * (held.value - free.value)
        return (free.x[:, signal] - 1000) / np.sqrt(variances), [(ratio < z * z).mean() for z in (1, 1.96)]

    # The naive model is the improved one with the mean and the width held as simulated.
    pulls, coverage = pulls_and_coverage(toys.task().fixing(shape, 0.0))
    assert pulls.mean() > 3
    assert coverage[1] < 0.05
    pulls, coverage = pulls_and_coverage(toys.task())
    assert abs(pulls.mean()) < 3 / size**0.5
    assert abs(pulls.std() - 1) < 3 / (2 * size) ** 0.5
    for covered, level in zip(coverage, (0.6827, 0.95), strict=True):
        assert abs(covered - level) < 3 * (level * (1 - level) / size) ** 0.5


def test_replacing_a_measured_parameter_replaces_its_measurement():
    count = hf.MeasuredParameter("count", 10, sigma=1)
    model = hf.Model({"bin": 1 * count})
    # The minimum of n - 20 ln n + (n - 12)^2 / 8 solves n^2 - 8 n - 80 = 0.
    changed = model.replace(count.replace(observed=12, sigma=2))
    assert changed.fit(20).values["count"] == pytest.approx(4 + 96**0.5, rel=1e-5)
    assert model.constraints["count"].scale == 1
    overridden = model.replace(constraints=[hf.GaussianConstraint(count, 11, 3)])
    assert overridden.fix(count=9).constraints["count"].scale == 3
