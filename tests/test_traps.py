"""Inputs on which fitting tools are known to give plausible wrong answers, and variations of them."""

import copy
import math

import numpy as np
import pytest
from reference_cases import load
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtri

import hepfit as hf

TRAPS = {case["id"]: case for case in load("traps")}
LIMITS = [name for name, case in TRAPS.items() if case.get("task", {}).get("type") == "upper_limit"]
MALFORMED = {variant["name"]: variant["workspace"] for variant in TRAPS["malformed-binned-inputs"]["variants"]}


def document(name):
    return copy.deepcopy(TRAPS[name]["workspace"])


def read(source):
    workspace = hf.Workspace.load(source)
    return workspace.model(), workspace.data()


def assert_expected(name, **found):
    for key, value in found.items():
        expected = TRAPS[name]["expected"][key]
        assert value == pytest.approx(expected["value"], rel=expected.get("rtol"), abs=expected.get("atol", 0))


@pytest.mark.parametrize("scale", [1, 1e-7, 1e7])
@pytest.mark.parametrize("name", LIMITS)
def test_limit_at_any_signal_scale(name, scale):
    source = document(name)
    signal = source["channels"][0]["samples"][0]
    signal["data"] = [scale * value for value in signal["data"]]
    limit = hf.CLsCalculator(*read(source)).upper_limit(TRAPS[name]["task"]["cl"])
    assert_expected(name, observed_limit=limit.observed * scale, expected_limit=limit.expected[2] * scale)
    assert (np.diff(limit.expected) > 0).all()


@pytest.mark.parametrize("name", LIMITS)
def test_declared_upper_bound_is_not_the_limit(name):
    model, data = read(document(name))
    model, cl = model.replace(hf.Parameter("mu", 0, bounds=(0, 1e-8))), TRAPS[name]["task"]["cl"]
    calculator = hf.CLsCalculator(model, data)
    limit = calculator.upper_limit(cl).observed
    assert_expected(name, observed_limit=limit)
    assert calculator.test(limit).cls == pytest.approx(1 - cl, rel=1e-3)


def test_far_tail():
    found = hf.ProfileCalculator(*read(document("far-tail-significance"))).significance()
    assert_expected("far-tail-significance", significance=found.z, log10_p=found.log10_p)


@pytest.mark.parametrize(("n", "b"), [(1e4, 1), (1e9, 1e8), (3, 1e-30)])
def test_far_tail_of_a_count(n, b):
    found = hf.ProfileCalculator(hf.Model(hf.Parameter("s", 1) + b, poi="s"), n).significance()
    z = math.sqrt(2 * (n * math.log(n / b) + b - n))
    assert (found.z, found.log10_p) == pytest.approx((z, log_ndtr(-z) / math.log(10)), rel=1e-8)


@pytest.mark.parametrize(("n", "b"), [(0, 3), (0, 5000), (10, 1e5), (0, 1e-3)])
def test_deficit_of_a_count(n, b):
    def log_cls(s):
        q, asimov = (2 * (s - count * math.log1p(s / b)) for count in (n, b))
        return np.subtract(*log_ndtr(-np.array([q + asimov, q - asimov]) / (2 * math.sqrt(asimov))))

    limit = hf.CLsCalculator(hf.Model(hf.Parameter("s", 1) + b, poi="s"), n).upper_limit()
    assert limit.observed == pytest.approx(brentq(lambda s: log_cls(s) - math.log(0.05), 0.5, 50), rel=1e-4)


@pytest.mark.parametrize("start", [0, 1.5, -1, 4])
@pytest.mark.parametrize("side", [1, -1])
def test_one_sided_systematic(side, start):
    source = document("one-sided-systematic")
    variations = source["channels"][0]["samples"][1]["modifiers"][0]["data"]
    variations["hi_data"], variations["lo_data"] = (variations["hi_data"], variations["lo_data"])[::side]
    model, data = read(source)
    values = model.fit(data, start={"generator": start}).values
    assert_expected("one-sided-systematic", mu=values["mu"], generator=side * values["generator"])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("negative-count", ["SR", "bin 2", "negative"]),
        ("short-observation", ["SR", "2", "3"]),
        ("duplicate-sample", ["SR", "background", "repeated"]),
        ("name-reused", ["bkg_norm", "normsys", "normfactor"]),
        ("zero-down-variation", ["fakes", "positive"]),
        ("events-where-none-can-be", ["SR", "bin 3", "expect"]),
        ("negative-total-yield", ["SR", "bin 3", "negative"]),
    ],
)
def test_malformed(name, words):
    assert_refused(MALFORMED[name], words)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("in_template", [False, True])
def test_not_finite(in_template, value):
    source = copy.deepcopy(MALFORMED["non-finite"])
    (source["channels"][0]["samples"][1] if in_template else source["observations"][0])["data"][1] = value
    assert_refused(source, ["SR", "bin 2", str(value)] + ["background"] * in_template)


def assert_refused(source, words):
    with pytest.raises(hf.HepfitError) as caught:
        hf.Model.fit(*read(source))
    assert [word for word in words if word.lower() not in str(caught.value).lower()] == []


@pytest.mark.parametrize("start", [1, 0.01, 30])
def test_degenerate_factors(start):
    model, data = read(document("degenerate-factors"))
    fit = model.fit(data, start={"acceptance": start})
    assert set(fit.undetermined) == {"mu", "acceptance"}
    assert not fit.valid
    assert np.isnan([fit.errors["mu"], fit.errors["acceptance"]]).all()
    product = fit.values["mu"] * fit.values["acceptance"]
    assert_expected("degenerate-factors", product_mu_acceptance_if_a_fit_is_returned=product)


def test_degenerate_sum_spares_the_other_parameters():
    a, b, c = (hf.Parameter(name, 3.0) for name in "abc")
    fit = hf.Model({"one": a + b, "two": c}).fit({"one": 20, "two": 16})
    assert set(fit.undetermined) == {"a", "b"}
    assert fit.errors["c"] == pytest.approx(4, rel=1e-4)


@pytest.mark.parametrize("scale", [1, 1e-6, 1e4])
def test_weighted_errors(scale):
    t = -2 * np.log(1 - (np.arange(400) + 0.5) / 400)
    decay = hf.Exponential(hf.Observable("t", 0, 200), slope=-1 / hf.Parameter("tau", 1.0, bounds=(0, None)))
    model = hf.Model(hf.Parameter("N", 400 * scale) * decay)
    fit = model.fit(hf.Events(t, weights=scale * np.tile([3, 1, -0.5, 1.5], 100)))
    assert_expected("weighted-errors", tau=fit.values["tau"], tau_error=fit.errors["tau"])
    assert_expected("weighted-errors", N=fit.values["N"] / scale, N_error=fit.errors["N"] / scale)


@pytest.mark.parametrize("custom", [False, True])
@pytest.mark.parametrize("shift", [0, 30000])
def test_coarse_bins(shift, custom):
    m, data = hf.Observable("m", 119 + shift, 131 + shift), TRAPS["coarse-bins"]["data"]
    shape = {"mean": hf.Parameter("mean", 125 + shift), "sigma": hf.Parameter("sigma", 1.5)}
    pdf = hf.CustomPDF(m, bell, **shape) if custom else hf.Gaussian(m, **shape)
    values = hf.Model(pdf).fit(hf.Histogram(data["counts"], np.add(data["edges"], shift))).values
    assert_expected("coarse-bins", mean=values["mean"] - shift, sigma=values["sigma"])


def bell(x, mean, sigma):
    return np.exp(-0.5 * ((x - mean) / sigma) ** 2)


def narrow_peak_fit(mean, width, peak):
    x = hf.Observable("x", 0, 3000)
    signal = mean + width * ndtri((np.arange(150) + 0.5) / 150)
    shape = peak(x, mean=mean, sigma=hf.Parameter("s", 1.25 * width))
    model = hf.Model(hf.Sum([shape, hf.Uniform(x)], fractions=[hf.Parameter("f", 0.3)]))
    return dict(model.fit(np.append(signal, 3000 * (np.arange(850) + 0.5) / 850)).values)


def custom_peak(x, **shape):
    return hf.CustomPDF(x, bell, **shape)


def test_narrow_custom_peak():
    assert_expected("narrow-custom-peak", **narrow_peak_fit(1371.9, 0.08, custom_peak))


@pytest.mark.parametrize(("mean", "width"), [(0.7, 0.08), (2222.2, 0.001), (1500, 0.01)])
def test_narrow_custom_peak_elsewhere(mean, width):
    expected = narrow_peak_fit(mean, width, hf.Gaussian)
    assert narrow_peak_fit(mean, width, custom_peak) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    "line",
    [
        lambda x, c: hf.Polynomial(x, [c]),
        lambda x, c: hf.Chebyshev(x, [c]),
        lambda x, c: hf.CustomPDF(x, lambda x, c: 1 + c * x, c=c),
        lambda x, c: hf.Sum([hf.Polynomial(x, [1.0]), hf.Uniform(x)], fractions=[c]),
    ],
    ids=["polynomial", "chebyshev", "custom", "mixture"],
)
def test_density_stays_non_negative(line, side):
    model = hf.Model(line(hf.Observable("x", -1, 1), hf.Parameter("c", 0, bounds=(-30, 30))))
    fit = model.fit(side * np.array(TRAPS["density-goes-negative"]["data"]))
    assert fit.values["c"] == pytest.approx(-side, abs=0.002)
    assert any("reaches zero" in flag for flag in fit.flags)
