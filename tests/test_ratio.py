"""L(s+b) / L(b) without toys: the Gaussian approximation and the FFT."""

import numpy as np
import pytest
from reference_cases import assert_matches, counting_cases
from scipy import stats

import hepfit as hf

MU = hf.Parameter("mu", 1.0)


def fixed(s, b, n, scale=1.0, constraints=(), **options):
    channels = {f"bin{i}": MU * s[i] + scale * b[i] for i in range(len(s))}
    model = hf.Model(channels, constraints=list(constraints), poi="mu")
    return hf.CLsCalculator(model, dict(zip(channels, n, strict=True)), statistic="fixed_ratio", **options)


def on_off(s, b, tau):
    background = hf.Parameter("b", b, bounds=(0, None))
    return hf.Model({"on": s * MU + background, "off": tau * background}, poi="mu")


@counting_cases("tevatron_moments")
def test_gaussian_moments(case):
    s, b, tau, mu = (case["inputs"][key] for key in ("s", "b", "tau", "mu_true"))
    tests = (
        hf.CLsCalculator(on_off(s, b, tau), {"on": mu * s + b, "off": tau * b}, statistic="ratio", distribution=d)
        for d in (None, "fisher")
    )
    default, fisher = (getattr(calculator.test(1), "signal" if mu else "background") for calculator in tests)
    assert_matches(case, q_asimov=default.mean, mean_wald=fisher.mean, var_wald=fisher.variance)
    assert_matches(case, sigma2_fisher=4 / fisher.variance)
    assert default.variance == pytest.approx(case["expected"]["var_exact"], rel=0.13)


def assert_tails(case, calculator):
    test = calculator.test(1)
    assert_matches(case, clsb=test.clsb, clb=test.clb, cls=test.cls, p_b=calculator.significance(1).p)
    return test


@counting_cases("lnq_exact")
def test_fft_equals_enumeration(case):
    assert_matches(case, lnq=-assert_tails(case, fixed(**case["inputs"])).q / 2)


@counting_cases("lnq_distribution")
def test_fft_distribution(case):
    i = case["inputs"]
    test = fixed(i["s"], i["b"], [1] * len(i["s"])).test(1)
    found = test.signal if i["mu"] else test.background
    sf = [found.tail(-2 * threshold, upper=False).p for threshold in i["thresholds"]]
    assert_matches(case, sf=sf, mean=-found.mean / 2, variance=found.variance / 4)


@counting_cases("lnq_hybrid")
def test_hybrid(case):
    i, r = case["inputs"], hf.Parameter("r", 1.0, bounds=(0, None))
    test = assert_tails(
        case, fixed(i["s"], i["b"], i["n"], r, [hf.GaussianConstraint(r, 1, i["sd_r"])], nuisance="prior")
    )
    assert "over priors" in test.method
    assert any("averaged" in flag and "'r'" in flag for flag in test.flags)


def test_drawn_priors_against_toys():
    factors = [hf.Parameter(name, 1.0, bounds=(0, None)) for name in "uvw"]
    scale, constraints = factors[0] * factors[1] * factors[2], [hf.GaussianConstraint(f, 1, 0.1) for f in factors]
    found, toys = (
        fixed([3, 1.5], [1, 4], [2, 5], scale, constraints, nuisance="prior", rng=1, toys=n).test(1)
        for n in (None, 50_000)
    )
    assert found.clsb == pytest.approx(toys.clsb, abs=4 * np.hypot(toys.clsb_error, found.signal.tail(found.q).error))
    assert any("uncertain" in flag for flag in found.flags)


@pytest.mark.parametrize(("b", "n"), [(3, 60), (0.01, 12), (1e6, 1_008_000), (200, 0), (200, 40)])
def test_far_tails_of_one_count(b, n):
    calculator = fixed([5], [b], [n])
    assert calculator.significance(1).p == pytest.approx(stats.poisson.sf(n - 1, b), rel=1e-7, abs=0)
    assert calculator.test(1).clsb == pytest.approx(stats.poisson.cdf(n, b + 5), rel=1e-7, abs=0)


def test_ties_between_different_bins():
    # The weights are ln 2, ln 3 and ln 6.
    found, exact = (fixed([1, 2, 5], [1, 1, 1], [2, 2, 1], toys=toys) for toys in (None, "exact"))
    assert found.test(1).expected == pytest.approx(exact.test(1).expected, rel=1e-8)
    assert found.significance(1).p == pytest.approx(exact.significance(1).p, rel=1e-8)


def test_bins_without_background():
    assert fixed([2, 1], [3, 0], [2, 0]).test(1).clsb == pytest.approx(stats.poisson.cdf(2, 5) / np.e)
    assert fixed([2, 1], [3, 0], [2, 1]).significance(1).p == 0
    assert fixed([1], [0], [0]).upper_limit().observed == pytest.approx(-np.log(0.05), rel=1e-4)


@pytest.mark.parametrize("rule", ["cls", "clsb", "pcl", "both"])
def test_limits_equal_those_of_the_exact_sum(rule):
    found, exact = (fixed([1], [6.5], [4], toys=toys).upper_limit(rule=rule) for toys in (None, "exact"))
    assert [found.observed, *found.expected] == pytest.approx([exact.observed, *exact.expected], rel=1e-3)


def test_gaussian_limit_in_a_large_sample():
    model, data = on_off(100, 1e5, 1), {"on": 100_200, "off": 100_000}
    calculator, usual = hf.CLsCalculator(model, data, statistic="ratio"), hf.CLsCalculator(model, data).upper_limit()
    limit = calculator.upper_limit()
    assert [limit.observed, *limit.expected] == pytest.approx([usual.observed, *usual.expected], rel=5e-3)
    assert calculator.scan([0, limit.observed]).cls == pytest.approx([1, 0.05], rel=1e-3)


def test_mixed_model_against_toys():
    x = hf.Observable("x", 0, 10)
    events = MU * 5 * hf.Gaussian(x, mean=5.0, sigma=1.5) + 8 * hf.Exponential(x, slope=-0.2)
    model = hf.Model({"events": events, "count": 2 * MU + 3}, poi="mu")
    data = model.generate(rng=2)
    found, toys = (
        hf.CLsCalculator(model, data, statistic="fixed_ratio", toys=n, rng=1).test(1) for n in (None, 40_000)
    )
    assert found.q == pytest.approx(toys.q, abs=1e-6)
    assert found.clsb == pytest.approx(toys.clsb, abs=4 * toys.clsb_error)
    assert found.clb == pytest.approx(toys.clb, abs=4 * toys.clb_error)
    assert found.signal.density(np.linspace(-80, 20, 21)).sum() * 5 == pytest.approx(1)


def test_fixed_nuisance_parameters_are_named():
    calculator = hf.CLsCalculator(on_off(10, 20, 1), {"on": 25, "off": 20}, statistic="fixed_ratio")
    for result in (calculator.test(1), calculator.significance(1), calculator.upper_limit(), calculator.scan([1])):
        assert "fixed" in result.method.removeprefix("fixed_ratio")
        assert any("'b'" in flag for flag in result.flags)


@pytest.mark.parametrize(
    ("b", "n", "options", "message"),
    [
        (1, 1, {"distribution": "fisher"}, "distribution of fixed_ratio"),
        (1, 1, {"distribution": "fft", "toys": 10}, "not with toys"),
        (1, 1, {"nuisance": "none"}, "treatment"),
        (0, 0, {"distribution": "gaussian"}, "not Gaussian"),
        (1, 1.5, {}, "whole numbers"),
    ],
)
def test_refusals(b, n, options, message):
    with pytest.raises(hf.HepfitError, match=message):
        fixed([1], [b], [n], **options).test(1)


def test_a_weak_bin_breaks_ties_or_is_flagged():
    result = fixed([3, 0.001], [1, 30], [12, 45]).significance(1)
    truth = stats.poisson.sf(12, 1) + stats.poisson.pmf(12, 1) * stats.poisson.sf(44, 30)
    assert result.p == pytest.approx(truth, rel=1e-6)
    assert not result.flags
    assert "rounding ties" in fixed([3, 1e-7], [1, 30], [12, 45]).significance(1).flags[0]
    assert not fixed([3, 1.5], [1, 4], [9, 8]).significance(1).flags


def test_importance_sampling_is_refused():
    with pytest.raises(hf.ModelError, match="importance sampling does not go"):
        fixed([5], [3], [18], toys=100, importance=True).significance(1)
