"""Counting experiments against exact reference values."""

import math

import pytest
from reference_cases import assert_matches, counting_cases

import hepfit as hf

MU = hf.Parameter("mu", 1.0, bounds=(0, None))


def on_off_channels(s, b, tau, label=""):
    background = hf.Parameter(f"b{label}", b, bounds=(0, None))
    return {f"on{label}": MU * s + background, f"off{label}": tau * background}


def on_off(s, b, tau):
    return hf.Model(on_off_channels(s, b, tau), poi="mu")


def cls_calculator(inputs):
    model, data = on_off(inputs["s"], 1.0, inputs["tau"]), {"on": inputs["n"], "off": inputs["m"]}
    return hf.CLsCalculator(model, data, statistic=inputs["statistic"])


@counting_cases("asymptotic_distribution")
def test_distribution(case):
    inputs = dict(case["inputs"])
    q = inputs.pop("q")
    distribution = hf.AsymptoticDistribution(**inputs)
    assert_matches(case, cdf=distribution.cdf(q), sf=distribution.sf(q), pdf=distribution.pdf(q))


@counting_cases("onoff_asymptotic_test")
def test_on_off_cls(case):
    test = cls_calculator(case["inputs"]).test(case["inputs"]["mu"])
    found = {key: getattr(test, key) for key in ("q", "q_asimov", "sigma", "clsb", "clb", "cls")}
    assert_matches(case, cls_expected=test.expected, **found)


@pytest.mark.parametrize("rule", ["cls", "clsb"])
@counting_cases("onoff_asymptotic_limit")
def test_on_off_limit(case, rule):
    limit = cls_calculator(case["inputs"]).upper_limit(case["inputs"]["cl"], rule=rule)
    assert_matches(case, **{f"{rule}_limit": limit.observed, f"{rule}_band": limit.expected})


@counting_cases("onoff_asymptotic_limit")
def test_on_off_expected_limit(case):
    n, m, tau, s = (case["inputs"][key] for key in ("n", "m", "tau", "s"))
    declared = hf.AsimovCalculator(on_off(s, (n + m) / (1 + tau), tau))
    fitted = hf.AsimovCalculator(on_off(s, 1.0, tau), {"on": n, "off": m})
    for calculator in (declared, fitted):
        assert_matches(case, cls_band=calculator.upper_limit(statistic=case["inputs"]["statistic"]).expected)


@counting_cases("onoff_asimov")
def test_on_off_median_significance(case):
    assert_matches(case, z_asimov=hf.AsimovCalculator(on_off(**case["inputs"])).significance().z)


@counting_cases("combined_asimov")
def test_combination(case):
    channels, groups = {}, {}
    for label, settings in enumerate(zip(*(case["inputs"][key] for key in ("s", "b", "tau")), strict=True)):
        pair = on_off_channels(*settings, label)
        channels |= pair
        groups[str(label)] = list(pair)
    calculator = hf.AsimovCalculator(hf.Model(channels, poi="mu"))
    assert_matches(case, z_asimov=calculator.significance().z)
    for combination in (calculator.combination(), calculator.combination(groups)):
        assert_matches(case, z_asimov=combination.combined)
        assert_matches(case, z_asimov=math.hypot(*combination.separate.values()))


@counting_cases("known_b_asimov")
def test_known_background_median_significance(case):
    model = hf.Model(MU * case["inputs"]["s"] + case["inputs"]["b"], poi="mu")
    assert_matches(case, z_asimov=hf.AsimovCalculator(model).significance().z)


@counting_cases("known_b_significance")
def test_known_background_significance(case):
    model = hf.Model(MU + case["inputs"]["b"], poi="mu")
    assert_matches(case, z_asymptotic=hf.ProfileCalculator(model, case["inputs"]["n"]).significance().z)


@counting_cases("onoff_significance")
def test_on_off_significance(case):
    n, m, tau = (case["inputs"][key] for key in ("n", "m", "tau"))
    calculator = hf.ProfileCalculator(on_off(1.0, 1.0, tau), {"on": n, "off": m})
    assert_matches(case, z_pl=calculator.significance().z)


@counting_cases("onoff_q0_exact_median")
def test_on_off_asimov_q0(case):
    assert_matches(case, q0_asimov=hf.AsimovCalculator(on_off(**case["inputs"])).significance().q0)


@counting_cases("tevatron_moments")
def test_sigma_from_the_hessian(case):
    s, b, tau, mu = (case["inputs"][key] for key in ("s", "b", "tau", "mu_true"))
    assert_matches(case, sigma2_fisher=hf.AsimovCalculator(on_off(s, b, tau)).sigma(mu) ** 2)
