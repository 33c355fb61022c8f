"""Published likelihoods and open data, against pyhf 0.7.6, ROOT 6.38 and iminuit."""

import numpy as np
import pandas as pd
import pytest

import hepfit as hf

SEARCHES = [
    "atlas_displaced_leptons",
    "atlas_3l_rjr",
    "atlas_sbottom_a_1200_1150_60",
    "atlas_sbottom_a",
    "atlas_1lbb",
    "atlas_4top",
    "atlas_3l_offshell",
]
MEASUREMENTS = ["atlas_ttbar_ljets", "agc_ttbar", "agc_ttbar_ml"]
WITH_PATCHSETS = [
    "atlas_displaced_leptons",
    "atlas_3l_rjr",
    "atlas_sbottom_a",
    "atlas_1lbb",
    "atlas_3l_offshell",
]


@pytest.mark.parametrize("name", SEARCHES + MEASUREMENTS)
def test_likelihood_values(published, name):
    model, data, reference = published(name)
    assert len(model.parameters) == reference["n_parameters"]
    assert 2 * model.nll(data) == pytest.approx(reference["twice_nll_init"], abs=1e-6)
    perturbed = 2 * model.nll(data, reference["perturbed_point"])
    assert perturbed == pytest.approx(reference["twice_nll_perturbed"], abs=1e-6)


@pytest.mark.parametrize("name", SEARCHES + MEASUREMENTS)
def test_fit(published, name):
    model, data, reference = published(name)
    fit = model.fit(data)
    assert fit.valid
    assert 2 * fit.nll == pytest.approx(reference["twice_nll_best"], abs=0.005)
    assert fit.values[model.poi] == pytest.approx(reference["mu_hat"], abs=1e-3)
    assert list(fit.at_bound) == reference["parameters_at_bound"]
    if reference["mu_error_hesse"] is None:
        assert np.isnan(fit.errors[model.poi])
    else:
        assert fit.errors[model.poi] == pytest.approx(reference["mu_error_hesse"], rel=0.02)


@pytest.mark.parametrize("name", SEARCHES)
def test_tests_and_limits(published, name):
    model, data, reference = published(name)
    calculator = hf.CLsCalculator(model, data)
    test, limit = calculator.test(1.0), calculator.upper_limit()
    assert [test.cls, *test.expected] == pytest.approx([reference["cls_obs"], *reference["cls_exp"]], rel=0.005)
    limits = [reference["limit_obs"], *reference["limit_exp"]]
    assert [limit.observed, *limit.expected] == pytest.approx(limits, rel=0.003)
    assert hf.ProfileCalculator(model, data).significance().q0 == pytest.approx(reference["q0"], abs=0.005)


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_profile_interval(published, name):
    model, data, reference = published(name)
    assert list(model.fit(data).interval(model.poi)) == pytest.approx(reference["mu_interval_68"], abs=1e-4)
    assert list(hf.ProfileCalculator(model, data).interval()) == pytest.approx(reference["mu_interval_68"], abs=1e-4)


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_a_measurement_can_be_tested_against_no_signal(published, name):
    model, data, _ = published(name)
    assert hf.ProfileCalculator(model, data).significance().z > 50


@pytest.mark.parametrize("name", SEARCHES + MEASUREMENTS)
def test_toy_fits_converge_and_agree_with_minuit(published, name):
    model, data, _ = published(name)
    fit = model.fit(data)
    assert not hf.CLsCalculator(model, data, toys=10, rng=1).test(fit.values[model.poi] + 0.1).failed
    toy = model.generate(fit, rng=1)
    assert model.fit(toy, start=fit).nll <= model.fit(toy, start=fit, minimizer="minuit").nll + 1e-4


@pytest.mark.parametrize("name", SEARCHES + MEASUREMENTS)
def test_scattered_starts_reach_the_lowest_minimum(published, name):
    model, data, reference = published(name)
    rng = np.random.default_rng(1)
    for _ in range(8):
        start = {
            key: rng.normal(0, 1.5) if parameter.value == 0 else parameter.value * rng.lognormal(0, 0.3)
            for key, parameter in model.parameters.items()
            if not parameter.fixed
        }
        fit = model.fit(data, start=start)
        assert fit.valid
        assert 2 * fit.nll == pytest.approx(reference["twice_nll_best"], abs=0.005)


@pytest.mark.parametrize("name", WITH_PATCHSETS)
def test_every_patch_ends_no_higher_than_minuit(corpus, references, name):
    reference = references["histfactory"][name]
    patchset = hf.PatchSet(corpus / reference["patchset"])
    for signal in patchset:
        workspace = hf.Workspace.load(corpus / reference["workspace"], patchset=patchset, signal=signal)
        model, data = workspace.model(), workspace.data()
        fit, check = model.fit(data), model.fit(data, minimizer="minuit")
        assert fit.valid, signal
        assert check.converged, signal
        assert 2 * fit.nll <= 2 * check.nll + 1e-4, signal


def _parameters(reference):
    return {
        name: hf.Parameter(name, s["value"], bounds=(s.get("min"), s.get("max")), fixed=s.get("fixed", False))
        for name, s in reference["start"].items()
    }


def _assert_matches_roofit(model, events, reference):
    fit = model.fit(events)
    assert fit.valid
    assert sum(fit.excluded.values()) == reference["n_rows"] - reference["n_in_range"]
    assert model.nll(events) == pytest.approx(reference["nll_start"], abs=1e-4)
    assert fit.nll == pytest.approx(reference["nll_min"], abs=1e-3)
    for name, expected in reference["fit"].items():
        assert fit.values[name] == pytest.approx(expected["value"], abs=0.03 * expected["hesse"])
        assert fit.errors[name] == pytest.approx(expected["hesse"], rel=0.02)
        if "minos" in expected:
            offsets = np.array(list(fit.interval(name))) - fit.values[name]
            assert offsets == pytest.approx(expected["minos"], abs=0.03 * expected["hesse"])


def test_upsilon(corpus, references):
    reference = references["events"]["events/cms_upsilon_mumu.csv.gz"]
    mass, p = hf.Observable("M", *reference["range"]), _parameters(reference)
    pdf = p["nsig"] * hf.Gaussian(mass, p["mean"], p["sigma"]) + p["nbkg"] * hf.Chebyshev(mass, [p["c1"]])
    _assert_matches_roofit(hf.Model(pdf), pd.read_csv(corpus / "events/cms_upsilon_mumu.csv.gz"), reference)


def test_four_leptons(corpus, references):
    reference = references["events"]["events/cms_four_lepton/*.csv"]
    events = pd.concat(map(pd.read_csv, sorted((corpus / "events/cms_four_lepton").glob("*.csv"))))
    mass, p = hf.Observable("M", *reference["range"]), _parameters(reference)
    model = hf.Model(p["nsig"] * hf.Gaussian(mass, p["mean"], p["sigma"]) + p["nbkg"] * hf.Uniform(mass), poi="nsig")
    _assert_matches_roofit(model, events, reference)
    significance = hf.ProfileCalculator(model, events).significance()
    assert significance.q0 == pytest.approx(reference["q0"], abs=1e-3)
    assert any("local significance" in flag and "'mean'" in flag for flag in significance.flags)
