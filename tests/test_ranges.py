"""Fit ranges, least squares, correlated constraints and envelopes."""

import numpy as np
import pytest
from differences import assert_exact_derivatives
from scipy import optimize, stats

import hepfit as hf

P = hf.Parameter


def falling(offset=0.0, bins=None, extended=True):
    mass = hf.Observable("m", 100 + offset, 160 + offset, bins=bins)
    shape = hf.Exponential(mass, P("c", -0.06))
    return P("N", 1500) * shape if extended else shape


EVENTS = 100 - 25 * np.log(1 - (1 - np.exp(-2.4)) * (np.arange(2000) + 0.5) / 2000)


@pytest.mark.parametrize("offset", [0, 30000])
def test_blinded_sidebands_trap(offset):
    pdf = falling(offset)
    for model in (
        hf.Model(pdf).blind((120 + offset, 130 + offset)),
        hf.Model(pdf).restrict(
            [(130 + offset, 160 + offset), (100 + offset, 115 + offset), (110 + offset, 120 + offset)]
        ),
    ):
        fit = model.fit(EVENTS + offset)
        assert fit.valid
        assert fit.values["c"] == pytest.approx(-0.0399997, rel=1e-3)
        assert fit.values["N"] == pytest.approx(1999.8, rel=1e-3)
        assert fit.values["N"] * pdf.integral(120 + offset, 130 + offset, fit) == pytest.approx(325.795, rel=1e-3)
        assert len(fit.data["main"]) == 1674
        assert not fit.flags


@pytest.mark.parametrize("bins", [None, 12])
@pytest.mark.parametrize("extended", [True, False])
def test_blinded_data_do_not_matter_and_generated_data_lack_them(bins, extended):
    model = hf.Model(falling(bins=bins, extended=extended)).blind((120, 130))
    size = None if extended else 900

    def data(events):
        return np.histogram(events, bins, (100, 160)) if bins else events

    fit, loud = model.fit(data(EVENTS)), model.fit(data(np.append(EVENTS, np.full(500, 125.0))))
    assert dict(loud.values) == dict(fit.values)
    assert fit.values["c"] == pytest.approx(-0.04, rel=2e-3)
    assert dict(model.fit(model.asimov({"c": -0.03}, size=size)).values)["c"] == pytest.approx(-0.03, rel=1e-6)
    toy = model.generate(size=size, rng=1)["main"]
    counts = toy.counts if bins else np.histogram(toy["m"], 12, (100, 160))[0]
    shares = -np.diff(np.exp(-0.06 * np.arange(0, 61, 5))) / -np.expm1(-3.6)
    shares[4:6] = 0
    expected = 1500 * shares if extended else 900 * shares / shares.sum()
    assert not counts[4:6].any()
    assert extended or counts.sum() == 900
    assert (abs(counts - expected) <= 4 * np.sqrt(expected)).all()
    assert_exact_derivatives(model, data(EVENTS))


@pytest.mark.parametrize(
    ("ranges", "message"),
    [((130, 120), "empty"), ([], "empty"), ((90, 120), "beyond"), ({"x": (1, 2)}, "no observable"), (5, "pair")],
)
def test_bad_ranges(ranges, message):
    with pytest.raises(hf.ModelError, match=message):
        hf.Model(falling()).restrict(ranges)


def test_a_range_may_not_cut_a_bin():
    with pytest.raises(hf.DataError, match="122, inside a bin"):
        hf.Model(falling()).blind((122, 130)).fit(np.histogram(EVENTS, 12, (100, 160)))


def test_least_squares_is_linear_regression():
    signal, background = np.array([1.0, 4, 9, 2]), np.array([20.0, 10, 5, 1])
    counts, variances = np.array([25.0, 9, 16, -2]), np.array([30.0, 4, 9, 5])
    samples = [hf.Sample("s", signal, hf.NormFactor(P("mu", 1))), hf.Sample("b", background, hf.NormFactor("k"))]
    model, data = hf.Model({"SR": samples}, poi="mu").least_squares(), hf.Histogram(counts, variances=variances)
    design = np.column_stack([signal, background]) / np.sqrt(variances)[:, None]
    best, (chi2,), *_ = np.linalg.lstsq(design, counts / np.sqrt(variances))
    covariance = np.linalg.inv(design.T @ design)
    fit, sigma = model.fit(data), np.sqrt(covariance[0, 0])
    assert [fit.values["mu"], fit.values["k"]] == pytest.approx(best)
    assert fit.covariance == pytest.approx(covariance)
    assert 2 * fit.nll == pytest.approx(chi2)
    assert hf.ProfileCalculator(model, data).significance().z == pytest.approx(best[0] / sigma)
    limit = hf.CLsCalculator(model, data).upper_limit()
    assert limit.expected[2] == pytest.approx(stats.norm.ppf(0.975) * sigma)
    assert limit.observed == pytest.approx(best[0] + sigma * stats.norm.isf(0.05 * stats.norm.cdf(best[0] / sigma)))
    toys = [model.fit(model.generate(rng=seed)).nll for seed in range(200)]
    assert 2 * np.mean(toys) == pytest.approx(2, abs=4 * 2 / np.sqrt(200))


def test_least_squares_refuses_an_empty_bin_and_events():
    model = hf.Model(falling()).least_squares()
    with pytest.raises(hf.DataError, match=r"bin 2 of 3.*positive variance"):
        model.fit(hf.Histogram([5, 0, 2], [100, 120, 140, 160]))
    with pytest.raises(hf.DataError, match="needs a histogram"):
        model.fit(EVENTS)


COVARIANCE = np.array([[0.04, 0.03, -0.01], [0.03, 0.09, 0.0], [-0.01, 0.0, 0.01]])


def test_correlated_constraint():
    a, b, c = (P(name, 1.0) for name in "abc")
    model = hf.Model(10 * a * b + c, constraints=[hf.CorrelatedConstraint([a, b, c], [1.1, 0.9, 1.0], COVARIANCE)])
    point = {"a": 1.3, "b": 0.7, "c": 0.8}
    for observed in ([1.1, 0.9, 1.0], [1.1, 1.4, 1.0]):
        data = hf.Dataset({"main": 12}, auxiliary={"b": observed[1]})
        expected = -stats.poisson.logpmf(12, 9.9) - stats.multivariate_normal.logpdf(
            observed, [1.3, 0.7, 0.8], COVARIANCE
        )
        assert model.nll(data, point) == pytest.approx(expected)
    assert dict(model.asimov(point).auxiliary) == pytest.approx(point)
    toys = [[model.generate(rng=seed).auxiliary[name] for name in "abc"] for seed in range(400)]
    assert np.cov(np.transpose(toys)) == pytest.approx(COVARIANCE, abs=0.015)
    with pytest.raises(hf.ModelError, match="positive definite"):
        hf.CorrelatedConstraint([a, b], [0, 0], [[1, 2], [2, 1]])


def test_correlated_constraint_replaces_those_of_modifiers():
    sample = hf.Sample("b", [1e-9], hf.NormSys("a", 1.1), hf.NormSys("b", 1.2))
    constraint = hf.CorrelatedConstraint([P("a", 0), P("b", 0)], [0, 0], COVARIANCE[:2, :2])
    assert hf.Model({"SR": [sample]}, constraints=constraint).fit([0]).covariance == pytest.approx(COVARIANCE[:2, :2])


@pytest.mark.parametrize("bins", [None, 30])
@pytest.mark.parametrize("minimizer", ["newton", "minuit"])
def test_envelope_is_the_lowest_of_the_penalised_profiles(bins, minimizer):
    mass = hf.Observable("m", 100, 160, bins=bins)
    options = [
        hf.Chebyshev(mass, [P("a1", -0.3)]),
        hf.Exponential(mass, P("c", -0.01)),
        hf.Chebyshev(mass, [P("b1", -0.3), P("b2", 0.0)]),
    ]
    signal = P("s", 60.0) * hf.Gaussian(mass, 128.0, 5.0)
    models = [hf.Model(signal + P("n", 1500) * option, poi="s") for option in options]
    envelope = hf.Model(signal + P("n", 1500) * hf.Envelope(options), poi="s")
    data = models[1].generate({"c": -0.018}, rng=3)

    def profiles(s):
        return [2 * model.fix(s=s).fit(data).nll + count for model, count in zip(models, (1, 1, 2), strict=True)]

    minima = [2 * model.fit(data).nll + count for model, count in zip(models, (1, 1, 2), strict=True)]
    fit = envelope.fit(data, minimizer=minimizer)
    assert fit.valid
    assert 2 * fit.nll == pytest.approx(min(minima), abs=1e-4)
    assert fit.values["envelope"] == np.argmin(minima)
    assert set(fit.free) == {"s", "n", *options[np.argmin(minima)].parameters}
    if minimizer == "minuit":
        return
    values = np.linspace(-40, 160, 6)
    calculator = hf.ProfileCalculator(envelope, data)
    assert len({np.argmin(profiles(s)) for s in values}) > 1
    assert calculator.scan(values).q == pytest.approx([min(profiles(s)) - min(minima) for s in values], abs=1e-4)
    upper = optimize.brentq(lambda s: min(profiles(s)) - min(minima) - 4, fit.values["s"], 300, xtol=1e-3)
    assert fit.interval("s", 0.9544997).upper == pytest.approx(upper, rel=1e-3)
    assert calculator.significance().q0 == pytest.approx(min(profiles(0)) - min(minima), abs=1e-4)
    assert not any("local" in flag for flag in calculator.significance().flags)
    limits = hf.CLsCalculator(envelope, data)
    assert limits.test(limits.upper_limit().observed).cls == pytest.approx(0.05, rel=1e-3)
    assert 2 * envelope.fix(envelope=0).fit(data).nll == pytest.approx(minima[0])
