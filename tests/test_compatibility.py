"""The compatibility of channels, and the spurious signal."""

import numpy as np
import pytest
from scipy import optimize, stats

import hepfit as hf

P = hf.Parameter
MU = P("mu", 1.0, bounds=(0, None))
X = hf.Observable("x", 0, 10)
BINNED = hf.Observable("x", 0, 10, bins=20)


def templates(**signals):
    return hf.Model({name: [hf.Sample("s", [s], hf.NormFactor("mu"))] for name, s in signals.items()}, poi="mu")


def test_counts_against_the_g_test():
    model, data = templates(a=100, b=200, c=300), {"a": 120, "b": 180, "c": 300}
    result = hf.compatibility(model, data)
    truth = stats.power_divergence([120, 180, 300], [100, 200, 300], lambda_=0)
    assert (result.statistic, result.p, result.dof, result.toys) == pytest.approx((*truth, 2, 0))
    grouped = hf.compatibility(model, data, {"a": "a", "rest": ["b", "c"]})
    assert grouped.statistic == pytest.approx(stats.power_divergence([120, 480], [100, 500], lambda_=0).statistic)
    assert dict(grouped.values) == pytest.approx({"a": 1.2, "rest": 0.96})


def test_shared_background_and_deficit():
    b = P("b", 100.0)
    model = hf.Model({"a": 10 * MU + b, "b": 10 * MU + b, "control": b}, poi="mu")
    result = hf.compatibility(model, {"a": 130, "b": 80, "control": 100})
    assert dict(result.values) == pytest.approx({"a": 3, "b": -2}, rel=1e-5)
    assert result.statistic == pytest.approx(stats.power_divergence([130, 80], lambda_=0).statistic)


def test_mean_of_unbinned_channels():
    peak, rng = hf.Gaussian(X, P("m", 5.0), 0.5), np.random.default_rng(1)
    data = {"a": rng.normal(5, 0.5, 50), "b": rng.normal(5.1, 0.5, 50)}
    model = hf.Model({"a": peak, "b": peak}, poi="m")
    result, by_toys = hf.compatibility(model, data), hf.compatibility(model, data, toys=400, rng=1)
    assert result.statistic == pytest.approx((data["a"].mean() - data["b"].mean()) ** 2 / 0.01)
    assert abs(by_toys.p - result.p) < 4 * by_toys.p_error


def test_few_events_use_toys():
    result = hf.compatibility(templates(a=2, b=2), {"a": 4, "b": 0}, rng=1)
    a, b = np.meshgrid(np.arange(25), np.arange(25))
    ratios = 2 * sum(stats.poisson.logpmf(n, n) - stats.poisson.logpmf(n, (a + b) / 2) for n in (a, b))
    exact = (stats.poisson.pmf(a, 2) * stats.poisson.pmf(b, 2))[ratios > 8 * np.log(2) - 1e-9].sum()
    assert (result.toys, result.failed) == (1000, 0)
    assert abs(result.p - exact) < 4 * result.p_error


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"x": "a"}, "in no group"),
        ({"x": ["a", "b"]}, "at least two"),
        ({"x": "a", "y": ["a", "b"]}, "repeated"),
        ({"x": "a", "y": "typo"}, "typo"),
        (["a", "b"], "dictionary"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(hf.ModelError, match=message):
        hf.compatibility(templates(a=10, b=10), {"a": 9, "b": 12}, groups)


def search(x):
    peak = hf.Gaussian(x, P("m", 5.0, fixed=True), 0.5)
    return hf.Model(P("s", 1.0, bounds=(0, None)) * peak + P("b", 1000.0) * hf.Uniform(x), poi="s")


def test_spurious_signal_against_scipy():
    edges = np.linspace(0, 10, 21)
    counts = 1000 * np.diff(stats.truncexpon.cdf(edges, 1, scale=10))
    result = hf.spurious_signal(search(BINNED), 1000 * hf.Exponential(BINNED, -0.1), scan={"m": [2.5, 7.5]})
    for mass, bias, error in zip((2.5, 7.5), result.bias, result.error, strict=True):
        shapes = np.array([np.diff(stats.truncnorm.cdf(edges, -2 * mass, 20 - 2 * mass, mass, 0.5)), [0.05] * 20])
        best = optimize.root(lambda v, shapes=shapes: shapes @ (counts / (v @ shapes) - 1), [0, 1000]).x
        covariance = np.linalg.inv(shapes * counts / (best @ shapes) ** 2 @ shapes.T)
        assert (bias, error) == pytest.approx((best[0], covariance[0, 0] ** 0.5), rel=1e-4)
    assert result.ratio[1] < 0 < result.ratio[0]

    simulated = hf.Histogram(counts, edges, variances=counts / 100)
    given = hf.spurious_signal(search(BINNED), simulated, scan={"m": [2.5, 7.5]})
    np.testing.assert_allclose(
        [given.bias, given.error, 10 * given.bias_error], [result.bias, *[result.error] * 2], 1e-4
    )


@pytest.mark.parametrize("x", [X, BINNED], ids=["events", "bins"])
def test_toys_agree_with_asimov_data(x):
    model, truth = search(x).fix(m=2), 1000 * hf.Exponential(x, -0.1)
    asimov, toys = hf.spurious_signal(model, truth), hf.spurious_signal(model, truth, toys=200, rng=1)
    assert abs(toys.bias - asimov.bias) < 4 * toys.bias_error
    assert toys.bias_error == pytest.approx(asimov.error / 200**0.5, rel=0.2)


def test_true_model_has_no_bias():
    result = hf.spurious_signal(search(X), search(X), injected=50, scan={"m": [3, 6]})
    np.testing.assert_allclose(result.fitted, 50, atol=1e-3)
    with pytest.raises(hf.ModelError, match="inject"):
        hf.spurious_signal(search(X), 100 * hf.Uniform(X), injected=5)
