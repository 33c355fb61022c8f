"""Goodness of fit against reference values, SciPy, closed forms, and the uniformity of p-values."""

import json
import math

import click.testing
import mpmath
import numpy as np
import pytest
from histfactory_examples import with_signal
from reference_cases import assert_matches, load
from scipy import stats

import hepfit as hf
from hepfit.cli.goodness import gof
from hepfit.studies.pvalues import chi2_log_p, p_value_fields

CASES = {case["method"]: case for case in load("goodness")}
P = hf.Parameter
X = hf.Observable("x", 0, 10)
EDGES = np.linspace(0, 10, 11)
FALLING = hf.Exponential(X, P("slope", -0.2))
FIXED = hf.Exponential(X, -0.2)
COUNTS = np.array([210.0, 180, 130, 120, 85, 80, 70, 45, 44, 36])


def counting(expected, *modifiers):
    return hf.Model({"c": [hf.Sample("s", expected, *modifiers)]})


def test_reference_cases():
    case = CASES["chi2_pvalue"]
    assert_matches(case, p=math.exp(chi2_log_p(case["inputs"]["q"], case["inputs"]["ndof"])))
    case = CASES["saturated_gof"]
    result = hf.goodness_of_fit(counting(case["inputs"]["nu"]).fit(case["inputs"]["n"]), toys=0)
    assert_matches(case, q=result.statistic, p=result.p)
    assert result.dof == case["inputs"]["ndof"]
    assert "use toys" in result.flags[-1]


@pytest.mark.parametrize(("q", "dof"), [(1500, 1), (2000, 51), (1e6, 7), (18000, 10000)])
def test_far_tail(q, dof):
    exact = mpmath.log(mpmath.gammainc(dof / 2, q / 2, regularized=True))
    assert chi2_log_p(q, dof) == pytest.approx(float(exact), rel=1e-11)


@pytest.mark.parametrize(("test", "power"), [("saturated", 0), ("pearson", 1)])
@pytest.mark.parametrize("pdf", [FALLING, P("n", 900.0) * FALLING], ids=["shape", "extended"])
@pytest.mark.parametrize("blind", [False, True])
def test_binned_against_scipy(test, power, pdf, blind):
    model, used = hf.Model(pdf), np.ones(10, dtype=bool)
    if blind:
        model, used[4:6] = model.blind((4, 6)), False
    fit = model.fit(hf.Histogram(COUNTS, EDGES))
    shares = np.diff(np.exp(fit.values["slope"] * EDGES))[used]
    truth = stats.power_divergence(COUNTS[used], COUNTS[used].sum() * shares / shares.sum(), 1, lambda_=power)
    result = hf.goodness_of_fit(fit, test)
    assert (result.statistic, result.p) == pytest.approx(tuple(truth), rel=1e-6)
    assert (result.dof, result.toys) == (used.sum() - 2, 0)


def test_constraints_are_measurements():
    r = P("r", 1.0)
    model = hf.Model(100 * r, constraints=[hf.GaussianConstraint(r, 1, 0.1)]).least_squares()
    result = hf.goodness_of_fit(model.fit(hf.Histogram([130.0], variances=[300.0])))
    assert (result.statistic, result.dof) == pytest.approx((30**2 / (300 + 100), 1))
    assert result.constraints == pytest.approx(0.75**2)
    held = hf.goodness_of_fit(model.fix(r=1.2).fit(hf.Histogram([130.0], variances=[300.0])))
    assert (held.statistic, held.dof) == pytest.approx((1 / 3, 1))
    assert "would add 4" in held.flags[-1]


def test_degrees_of_freedom():
    def dof(model, data):
        return hf.goodness_of_fit(model.fit(data), toys=0).dof

    assert dof(counting([50, 0, 30], hf.StatError([5, 0, 0])), [55, 0, 28]) == 2
    assert dof(counting([50, 40, 30], hf.NormFactor("a"), hf.NormFactor("b")), [55, 41, 28]) == 2
    search = hf.Model({"a": P("s", 1.0, bounds=(0, None)) + 50, "b": 50})
    assert [dof(search, {"a": n, "b": 45}) for n in (40, 60)] == [2, 1]


def test_toys_count_ties():
    counts = np.arange(40)
    exact = stats.poisson.pmf(counts, 1.5)[abs(counts - 1.5) >= 1.5].sum()
    result = hf.goodness_of_fit(counting([1.5]).fit([3]), "pearson", toys=20_000, rng=1)
    assert abs(result.p - exact) < 4 * result.p_error
    assert result.p_error == pytest.approx(math.sqrt(exact * (1 - exact) / 20_000), rel=0.02)


def test_bound_in_place_of_zero():
    result = hf.goodness_of_fit(counting([1.0, 2.0]).fit([30, 2]), rng=1)
    assert result.p_is_bound
    assert stats.binom.pmf(0, 1000, result.p) == pytest.approx(0.05)
    assert result.asymptotic_log10_p < -30
    assert "p < 0.00299" in repr(result)


def test_failed_toys_are_shown():
    fields = p_value_fields(2.0, None, [], 5, lambda _: np.array([1, 3, np.nan, 1, 1]), [])
    assert (fields["p"], fields["failed"]) == (0.25, 1)
    assert "between 0.2 and 0.4" in fields["flags"][0]
    with pytest.raises(hf.FitError, match="5 of 5"):
        p_value_fields(2.0, None, [], 5, lambda n: np.full(n, np.nan), [])


@pytest.mark.parametrize("blind", [False, True])
def test_kolmogorov_against_scipy(blind):
    model = hf.Model(FIXED).blind((4, 6)) if blind else hf.Model(FIXED)
    events = np.asarray(model.generate(size=80, rng=1))

    def area(x):
        return stats.expon.cdf(x, scale=5) - blind * (np.exp(-0.8) - np.exp(-0.2 * np.clip(x, 4, 6)))

    truth = stats.kstest(events, lambda x: area(x) / area(10))
    result = hf.goodness_of_fit(model.fit(events), "ks")
    assert (result.statistic, result.p) == pytest.approx((truth.statistic * math.sqrt(80), truth.pvalue))


@pytest.mark.parametrize("test", ["ks", "ad"])
def test_fitted_parameter_against_scipy(test):
    events = np.random.default_rng(2).normal(0.3, 1, 60)
    fit = hf.Model(hf.Gaussian(hf.Observable("x", -12, 12), P("mean", 0.0), P("sigma", 1.0))).fit(events)
    result = hf.goodness_of_fit(fit, test, rng=1)
    known = {"loc": events.mean(), "scale": events.std()}
    plain = stats.goodness_of_fit(stats.norm, events, known_params=known, statistic=test, n_mc_samples=9)
    assert result.statistic == pytest.approx(plain.statistic * (math.sqrt(60) if test == "ks" else 1), rel=1e-5)
    # SciPy refits the width with n - 1, which moves the p-value far less than these errors.
    truth = stats.goodness_of_fit(stats.norm, events, statistic=test, n_mc_samples=4000, rng=1)
    assert abs(result.p - truth.pvalue) < 4 * result.p_error


@pytest.mark.parametrize("test", ["ks", "ad"])
def test_fine_bins_approach_events(test):
    events = FIXED.sample(200, rng=3)
    both = (events, events.histogram({"x": np.linspace(0, 10, 5001)}))
    unbinned, binned = (hf.goodness_of_fit(hf.Model(FIXED).fit(data), test, toys=2, rng=1).statistic for data in both)
    assert binned == pytest.approx(unbinned, rel=0.02)


SPARSE = counting(np.linspace(2, 0.1, 25), hf.NormFactor("mu"), hf.NormSys("a", 1.2))
MIXED = hf.Model({"events": P("n", 40.0) * FALLING, "count": 2 * P("n", 40.0)})


@pytest.mark.parametrize(
    ("model", "test"),
    [
        (counting(COUNTS, hf.NormFactor("mu"), hf.ShapeSys("stat", COUNTS / 10)), "saturated"),
        (SPARSE, "saturated"),
        (SPARSE, "pearson"),
        (SPARSE, "ks"),
        (MIXED, "saturated"),
        (MIXED.blind((4, 6), channels="events"), "ad"),
    ],
)
def test_p_values_are_uniform(model, test):
    rng, toys = np.random.default_rng(5), 0 if "stat" in model.groups else 30
    found = [hf.goodness_of_fit(model.fit(model.generate(rng=rng)), test, toys=toys, rng=rng) for _ in range(80)]
    assert stats.kstest([0 if result.p_is_bound else result.p for result in found], "uniform").pvalue > 0.005


def test_unbinned_in_two_observables():
    y = hf.Observable("y", -3, 3)
    model = hf.Model(FALLING * hf.Gaussian(y, 0, 1))
    events = model.generate(size=500, rng=1)["main"]
    assert hf.goodness_of_fit(model.fit(events), toys=50, rng=1).p > 0.02
    correlated = {"x": np.sort(events["x"]), "y": np.sort(events["y"])}
    assert hf.goodness_of_fit(model.fit(correlated), toys=50, rng=1).p_is_bound
    with pytest.raises(hf.ModelError, match="one observable"):
        hf.goodness_of_fit(model.fit(events), "ks")


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (counting([5.0]), [4], {"test": "chi"}, "test"),
        (counting([5.0]), [4], {"toys": -1}, "toys must be"),
        (counting([5.0]), [4], {"test": "ad"}, "more than one bin"),
        (counting([5.0, 3]), [4, 1], {"test": "ks", "toys": 0}, "needs toys"),
        (counting([5.0, 3]), [0, 0], {"test": "ks"}, "no events"),
        (hf.Model(FALLING), hf.Model(FALLING).asimov(size=50), {}, "Asimov events"),
        (counting([5.0], hf.NormFactor("mu")), [4], {}, "nothing left to test"),
        (counting([5.0, 3]), hf.Histogram([4, 1], variances=[2, 1]), {}, "least_squares"),
    ],
)
def test_refusals(model, data, options, message):
    with pytest.raises(hf.HepfitError, match=message):
        hf.goodness_of_fit(model.fit(data), **options)


def test_command(tmp_path):
    path = tmp_path / "ws.json"
    path.write_text(json.dumps(with_signal()))
    printed = click.testing.CliRunner().invoke(gof, [str(path), "--toys", "50", "--seed", "1"])
    workspace = hf.Workspace.load(path)
    expected = hf.goodness_of_fit(workspace.model().fit(workspace.data()), toys=50, rng=1)
    assert json.loads(printed.stdout) == expected.to_dict()


@pytest.mark.parametrize("name", ["atlas_sbottom_a", "atlas_ttbar_ljets", "agc_ttbar"])
def test_published_statistic_is_the_likelihood_ratio(published, name):
    model, data, _ = published(name)
    fit = model.fit(data)
    result = hf.goodness_of_fit(fit, toys=0)
    assert result.statistic == pytest.approx(2 * fit.likelihood.value(fit.task.start, fit.task.datasets)[0], abs=1e-5)
