"""Searches over a mass, against closed forms, RooFit, single fits and brute-force toys."""

import json

import numpy as np
import pandas as pd
import pytest
from reference_cases import assert_matches, load
from scipy import stats

import hepfit as hf
from hepfit.calculators import excursions
from hepfit.workspace import WorkspaceLoader

MASSES = {"m": np.linspace(3, 17, 29)}
PLANE = {"m": np.linspace(4, 16, 21), "w": [0.8, 1.1, 1.5, 2]}


def cases(method):
    found = [case for case in load("look_elsewhere") if case["method"] == method]
    assert found
    return pytest.mark.parametrize("case", found, ids=[case["id"] for case in found])


def bump(events=20_000, bins=25, width=1.0):
    x = hf.Observable("x", 0, 20, bins=bins)
    peak = hf.Gaussian(x, hf.Parameter("m", 9.2), hf.Parameter("w", width, fixed=True))
    s, b = (hf.Parameter(name, value, bounds=(0, None)) for name, value in (("s", 1.6 * events**0.5), ("b", events)))
    return hf.Model(s * peak + b * hf.Uniform(x), poi="s")


def search(model, data, scan=MASSES, **options):
    return hf.LEECalculator(model, data, scan=scan, rng=1, **options)


@cases("global_pvalue_1d")
def test_upcrossing_bound(case):
    given = case["inputs"]
    p = excursions.upcrossing_bound(
        given["q"], given["n_up"], given["c0"], dof=given["dof"], one_sided=given["one_sided"]
    )
    assert_matches(case, p_global=p, z_global=stats.norm.isf(p))


@cases("global_pvalue_2d")
def test_expected_euler(case):
    n1, n2 = excursions.euler_coefficients(case["inputs"]["u"], case["inputs"]["phi"])
    assert_matches(case, n1=n1, n2=n2, p_global=excursions.expected_euler(case["inputs"]["q"], (n1, n2)))


@cases("count_upcrossings")
def test_count_upcrossings(case):
    assert_matches(case, count=excursions.count_upcrossings(**case["inputs"]))


@cases("euler_characteristic")
def test_euler_characteristic(case):
    assert_matches(case, phi=excursions.euler_characteristic(**case["inputs"]))


def test_four_leptons(corpus, references):
    reference = references["events"]["events/cms_four_lepton/*.csv"]
    events = pd.concat(map(pd.read_csv, sorted((corpus / "events/cms_four_lepton").glob("*.csv"))))
    mass = hf.Observable("M", *reference["range"])
    peak = hf.Parameter("s", 8, bounds=(0, 60)) * hf.Gaussian(mass, hf.Parameter("mean", 125, bounds=(110, 175)), 2)
    model = hf.Model(peak + hf.Parameter("b", 30, bounds=(0, 200)) * hf.Uniform(mass), poi="s")
    calculator = search(model, events, {"mean": [float(key) for key in reference["q0_scan"]]})
    scan = calculator.local_scan()
    assert scan.q0 == pytest.approx(list(reference["q0_scan"].values()), abs=0.01)
    assert scan.maximum.q0 == pytest.approx(reference["q0"], abs=1e-3)
    assert scan.at["mean"] == pytest.approx(reference["fit"]["mean"]["value"], abs=0.02)
    quick, brute = calculator.significance(), calculator.significance("toys", toys=1000)
    assert not quick.failed + brute.failed
    assert abs(quick.p - brute.p) < 2 * np.hypot(quick.p_error, brute.p_error)


@pytest.mark.parametrize("model", [bump(), bump(150, None)], ids=["binned", "unbinned"])
def test_scan_matches_single_fits(model):
    data, masses = model.generate(rng=3), [12, 9, 3, 9, 10]
    scan = search(model, data, {"m": masses}).local_scan()
    single = [hf.ProfileCalculator(model.fix(m=m), data).significance().q0 for m in masses]
    assert scan.q0 == pytest.approx(single, abs=1e-3)
    assert scan.maximum.q0 == pytest.approx(hf.ProfileCalculator(model, data).significance().q0, abs=1e-3)
    assert scan.at["m"] == pytest.approx(model.fit(data).values["m"], abs=0.01)
    background = model.fix(s=0, m=9).fit(data).values["b"]
    at_null = model.replace(hf.Parameter("b", background, bounds=(0, None)))
    expected = [hf.AsimovCalculator(at_null.fix(m=m)).significance().z for m in masses]
    assert scan.expected == pytest.approx(expected, abs=1e-3)
    assert json.loads(json.dumps(scan.to_dict()))["expected"] == pytest.approx(expected, abs=1e-3)


def test_one_point_has_no_trials():
    result = search(bump(), bump().asimov(), {"m": [9]}).significance()
    assert (result.z, result.trials_factor) == pytest.approx((result.local.z, 1))


@pytest.mark.parametrize("masses", [[3, 17], [17, 3, 12, 12, 5]])
def test_coarse_and_unsorted_grids(masses):
    fine, coarse = (search(bump(), bump().asimov(), scan).significance() for scan in (MASSES, {"m": masses}))
    assert coarse.at["m"] == pytest.approx(9.2, abs=1e-3)
    assert coarse.p == pytest.approx(fine.p, abs=fine.p_error)


def test_coarse_grid_on_which_no_toy_shows_an_excess():
    model, data = bump(4, None, 0.003), [2.0, 9.2, 9.201, 15.0]
    result = search(model, data, {"m": [9, 9.5]}).significance()
    assert result.at["m"] == pytest.approx(9.2005, abs=1e-4)


@pytest.mark.parametrize("method", [None, "observed", "toys"])
def test_no_excess(method):
    result = search(bump(), bump().asimov({"s": 0})).significance(method, toys=20)
    assert (result.p, result.z, result.z_error) == (1, 0, 0)


def test_huge_excess():
    modest, huge = (search(bump(), bump().asimov({"s": s})).significance() for s in (700, 20_000))
    assert huge.p == 0
    assert 0 < huge.z_error < huge.local.z - huge.z < 0.1
    assert huge.trials_factor / huge.local.z == pytest.approx(modest.trials_factor / modest.local.z, rel=0.1)
    assert huge.trials_factor_error > 0.1 * huge.trials_factor
    bounded = search(bump(), bump().asimov({"s": 20_000})).significance("toys", toys=20)
    assert "upper bound" in bounded.flags[-1]
    assert np.isnan(bounded.trials_factor)


def test_signal_beyond_the_data():
    model, data = bump(), bump().asimov()
    inside, beyond = (search(model, data, scan).significance() for scan in (MASSES, {"m": [-5, 25]}))
    assert beyond.local.z == pytest.approx(inside.local.z)
    assert inside.p < beyond.p < 2 * inside.p
    with pytest.raises(hf.HepfitError, match="mean = 200"):
        search(model, data, {"m": [9, 200]})


@pytest.mark.parametrize("widths", [(), (1, 2)])
def test_families(widths):
    model, data = bump(), bump().asimov()
    family = {(m, w): model.fix(m=m, w=w) for m in range(4, 17) for w in widths}
    family = family or {m: model.fix(m=m) for m in (9, *range(16, 9, -1), *range(4, 9))}
    calculator = search(family, data, ["m", "w"] if widths else "m")
    single = [hf.ProfileCalculator(member, data).significance().q0 for member in family.values()]
    assert calculator.local_scan().q0 == pytest.approx(single, abs=1e-3)
    quick, brute = calculator.significance(), calculator.significance("toys", toys=2000)
    assert abs(quick.p - brute.p) < 2 * np.hypot(quick.p_error, brute.p_error)


def test_independent_signals_are_whole_trials():
    def model(signal):
        return hf.Model({"a": [hf.Sample("s", signal, hf.NormFactor("mu")), hf.Sample("b", [1e4] * 5)]}, poi="mu")

    family, data = {i: model(100 * row) for i, row in enumerate(np.eye(5))}, [1e4, 1e4, 10_400, 1e4, 1e4]
    assert search(family, data, None).significance().trials_factor == pytest.approx(5, rel=0.02)
    assert search({2: family[2]}, data, None).significance().trials_factor == pytest.approx(1)


def test_different_backgrounds_are_flagged():
    def flags(*backgrounds):
        family = {b: hf.Model({"SR": hf.Parameter("s", 1.0) + b}, poi="s") for b in backgrounds}
        return search(family, {"SR": 60}, None).significance(toys=20).flags

    gap = 2 * (stats.poisson.logpmf(60, 55) - stats.poisson.logpmf(60, 45))
    assert f"signals 55 and 45 differ, by {gap:.3g} in" in flags(45, 55)[0]
    assert not any("differ" in flag for flag in flags(55, 55.5))


def test_shared_statistical_errors_are_no_other_background(corpus):
    folder = corpus / "histfactory"
    family = WorkspaceLoader(
        folder / "atlas_1lbb.bkg.json.gz", patchset=folder / "atlas_1lbb.patchset.json.gz"
    ).models()
    assert hf.LEECalculator(family, family.data).local_scan().flags == ()


def test_patchset(corpus):
    folder = corpus / "histfactory"
    loader = WorkspaceLoader(folder / "atlas_3l_rjr.bkg.json.gz", patchset=folder / "atlas_3l_rjr.patchset.json.gz")
    spaces = {point: loader.load(name) for name, point in list(loader.patchset.points.items())[:4]}
    family, data = {point: space.model() for point, space in spaces.items()}, next(iter(spaces.values())).data()
    result = search(family, data, loader.patchset.labels).significance(toys=30)
    single = [hf.ProfileCalculator(space.model(), space.data()).significance().q0 for space in spaces.values()]
    assert result.observed == pytest.approx(single, abs=1e-3)
    assert 1 <= result.trials_factor <= 4


def test_workers_do_not_change_the_result():
    one, two = (search(bump(), bump().asimov(), n_jobs=n).significance("toys", toys=200) for n in (1, 2))
    np.testing.assert_array_equal(one.maxima, two.maxima)


@pytest.mark.parametrize("scan", [MASSES, PLANE], ids=["upcrossings", "euler"])
@pytest.mark.parametrize("model", [bump(), bump(150, None)], ids=["binned", "unbinned"])
def test_extrapolation_agrees_with_brute_force(model, scan):
    b = model.parameters["b"].value
    data = model.asimov() if b > 1000 else np.r_[np.linspace(0, 20, 130), stats.norm(9).ppf(np.arange(0.5, 20) / 20)]
    calculator = search(model, data, scan)
    quick, brute = calculator.significance(), calculator.significance("toys", toys=1500)
    assert 1.9 < quick.z < 2.7
    assert not brute.failed
    assert abs(quick.p - brute.p) < 2 * np.hypot(quick.p_error, brute.p_error)


def test_a_floating_signal_parameter_is_not_overlooked():
    calculator = search(bump(), bump().asimov(), {"w": [1, 2]})
    assert "'m' floats" in calculator.local_scan().flags[-1]
    with pytest.raises(hf.HepfitError, match="only the signal has 'm'"):
        calculator.significance()


@pytest.mark.parametrize(
    ("scan", "message"),
    [
        (None, "scan="),
        ({}, "one or two"),
        ({"mass": [1]}, "mass"),
        ({"m": []}, "at least one"),
        ({"m": [np.nan]}, "value of m"),
        ({"s": [1]}, "size of the signal"),
        ({"b": [1e4, 2e4]}, "background"),
        ({"w": [-1, 1]}, "sigma must be positive"),
    ],
)
def test_bad_scans(scan, message):
    with pytest.raises(hf.HepfitError, match=message):
        search(bump(), bump().asimov(), scan)


def test_bad_methods_and_weights():
    with pytest.raises(hf.HepfitError, match="euler"):
        search(bump(), bump().asimov()).significance("euler")
    with pytest.raises(hf.HepfitError, match="toys"):
        search(bump(), bump().asimov()).significance(toys=1)
    with pytest.raises(hf.HepfitError, match="weighted data"):
        search(bump(3, None), hf.Events([1.0, 5, 9], weights=[0.5, 2, 1]))
