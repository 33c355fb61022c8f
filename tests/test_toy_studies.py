"""The check of the asymptotic formulae, pull studies, their plots and the tutorials on toys."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from test_toys import MU, P, on_off

import hepfit as hf
from hepfit.studies.toys import over_toys

X = hf.Observable("x", 0, 10)


pytestmark = pytest.mark.usefixtures("offscreen")


@pytest.mark.parametrize("statistic", ["q0", "q_mu", "qtilde_mu", "t_mu", "ttilde_mu"])
def test_formulae_are_exact_for_a_gaussian_measurement(statistic):
    model, data = hf.Model(MU + 100, poi="mu").least_squares(), hf.Histogram([101], variances=[4])
    check = hf.check_asymptotics(model, data, statistic=statistic, mu=3, toys=50_000, rng=1)
    assert (check.verdict, check.sigma) == ("agree", pytest.approx(2))
    for row in check.rows:
        assert row.p == pytest.approx(row.asymptotic_p, abs=4 * row.p_error)


def test_sampled_tails_are_poisson_sums():
    check, n = hf.check_asymptotics(hf.Model(4 * MU + 2, poi="mu"), toys="exact"), np.arange(3, 60)
    q0 = 2 * (2 - n + n * np.log(n / 2))
    for row in check.rows:
        assert row.p == pytest.approx(stats.poisson.pmf(n, 4 * row.true_value + 2)[q0 >= row.q].sum())
    assert [row.q for row in check.rows[:3]] == pytest.approx([1, 4, 9])
    assert "discrete" in {row.verdict for row in check.rows}


@pytest.mark.parametrize(
    ("b", "options", "verdict"),
    [
        (2, {"toys": "exact"}, "differ"),
        (2, {}, "differ"),
        (100, {"toys": 100}, "inconclusive"),
        (100, {"sigmas": [5]}, "inconclusive"),
        (100, {"sigmas": [5], "importance": True}, "agree"),
    ],
)
def test_verdict(b, options, verdict):
    assert hf.check_asymptotics(on_off(3 * b**0.5, b), rng=1, **options).verdict == verdict


def test_pulls_of_a_count_against_poisson_sums():
    result = hf.pull_study(hf.Model(MU + 0), params={"mu": 3}, toys=40_000, rng=1).parameters["mu"]
    n = np.arange(1, 50)
    pull, weight = (n - 3) / np.sqrt(n), stats.poisson.pmf(n, 3) / stats.poisson.sf(0, 3)
    assert result.bias == pytest.approx(0, abs=4 * result.bias_error)
    assert result.bias_error == pytest.approx(np.sqrt(3 / 40_000), rel=0.02)
    assert result.mean == pytest.approx(weight @ pull, abs=4 * result.mean_error)
    assert result.width == pytest.approx(np.sqrt(weight @ pull**2 - (weight @ pull) ** 2), abs=4 * result.width_error)
    assert result.coverage == pytest.approx(weight[abs(pull) <= 1].sum(), abs=4 * result.coverage_error)
    assert result.at_bound == pytest.approx(40_000 * np.exp(-3), abs=180)


def test_each_toy_has_the_errors_of_its_own_fit():
    signal = hf.Sample("s", [2, 4, 1], hf.NormFactor(MU))
    model = hf.Model({"SR": [signal, hf.Sample("b", [30, 20, 10], hf.ShapeSys("stat", [3, 2, 2]))]}, poi="mu")
    study, source = hf.pull_study(model, toys=30, rng=1), model.likelihood(model.asimov())

    def one_by_one(batch):
        return np.array([[model.fit(batch.dataset(i)).errors[n] for n in study.parameters] for i in range(len(batch))])

    errors = np.array([parameter.errors for parameter in study.parameters.values()]).T
    assert errors == pytest.approx(over_toys(source, source.start, 30, 1, one_by_one), rel=1e-3, nan_ok=True)
    assert study.parameters["mu"].at_bound > 0
    assert "distorts" in repr(study)


def test_a_flat_direction_has_no_pulls():
    study = hf.pull_study(hf.Model({"a": P("u", 50.0) + P("v", 50.0), "b": P("w", 100.0) + 0}), toys=50, rng=1)
    assert [study.parameters[name].undetermined for name in "uvw"] == [50, 50, 0]
    assert study.to_dict()["parameters"]["u"]["width"] is None
    assert len(hf.plot.pull_study(study).axes) == 3


def test_bias_from_another_model():
    s = P("s", 50.0)
    result = hf.pull_study(hf.Model(s + 120), fit_model=hf.Model(s + 100), toys=500, rng=1).parameters["s"]
    assert result.bias == pytest.approx(20, abs=4 * result.bias_error)


def test_workers_leave_no_trace():
    model = hf.Model(hf.Gaussian(X, mean=P("m", 5.0), sigma=0.5))
    one, two = (hf.pull_study(model, size=10_000, toys=150, rng=1, n_jobs=n).parameters["m"] for n in (1, 2))
    assert np.array_equal(one.pulls, two.pulls)
    assert len(set(one.values)) == 150
    assert one.errors == pytest.approx(0.005, rel=1e-3)


def test_plots_show_the_probabilities():
    model = on_off(6, 9)
    test = hf.CLsCalculator(model, {"on": 8, "off": 9}, toys=1000, rng=1).test(1)
    significance = hf.ProfileCalculator(model, {"on": 15, "off": 9}, toys="exact").significance()
    for result in (test, significance, test.signal):
        assert hf.plot.distributions(result).ax.patches[0].get_data().values.sum() == pytest.approx(1, abs=2e-4)
    assert hf.plot.distributions(test).ax.lines[0].get_xdata()[0] == test.q
    ax = hf.plot.asymptotics(hf.check_asymptotics(model, toys="exact")).ax
    assert ax.lines[0].get_ydata()[0] == pytest.approx(stats.norm.cdf(ax.patches[0].get_data().edges[1] ** 0.5))
    study = hf.pull_study(model, toys=100, rng=1)
    assert hf.plot.pull_study(study, "b").ax.patches[0].get_data().values.sum() == 100
    summary = hf.plot.pull_study(study, ax=plt.figure().add_subplot()).ax
    assert [label.get_text() for label in summary.get_yticklabels()] == ["mu", "b"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: hf.check_asymptotics(m, mu=0), "positive"),
        (lambda m: hf.check_asymptotics(m, sigmas=[-1]), "sigmas"),
        (lambda m: hf.check_asymptotics(m, statistic="ratio"), "statistic"),
        (lambda m: hf.pull_study(m, toys=1), "at least 2"),
        (lambda m: hf.pull_study(m.fix(mu=1, b=9)), "no free parameter"),
        (lambda m: hf.plot.distributions(m), "by toys"),
        (lambda m: hf.plot.asymptotics(m), "check_asymptotics"),
        (lambda m: hf.plot.pull_study(hf.pull_study(m, toys=5, rng=1), "c"), "parameter"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(hf.HepfitError, match=message):
        call(on_off(6, 9))


def test_discovery_tutorial(tutorial):
    found = tutorial("08_discovery_toys.py")[0]
    exact = found["exact"]
    z = [stats.norm.isf(exact[b].tail(16).p) for b in (0.5, 2, 5, 10)]
    assert z == pytest.approx([7.26, 5.08, 3.96, 3.94], abs=0.005)
    assert stats.norm.isf(exact[20].tail(25).p) == pytest.approx(4.965, abs=5e-4)
    for name, q in (("plain", 16), ("weighted", 25)):
        assert found[name].tail(q).p == pytest.approx(exact[20].tail(q).p, abs=4 * found[name].tail(q).error)
    assert found["median_z"](10, 1) == pytest.approx([5.61, 5.72], abs=0.005)


def test_limit_statistics_tutorial(tutorial):
    assert tutorial("09_limit_statistics.py")[0]["sizes"] == pytest.approx(
        {"q_mu": 0.055, "qtilde_mu": 0.046}, abs=5e-4
    )


def test_rules_tutorial(tutorial):
    found, z = tutorial("10_limit_rules.py")[0], stats.norm.isf(0.05)
    for x, row in zip(found["measured"], found["gaussian"], strict=True):
        cls = x + stats.norm.isf(0.05 * stats.norm.cdf(x))
        expected = {"clsb": max(x + z, 0), "cls": cls, "pcl": max(x, -1) + z, "both": max(x, 0) + z}
        assert row == pytest.approx(expected, abs=1e-4)
    assert found["poisson"][0]["cls"] == pytest.approx(-np.log(0.05))
    for n, row in enumerate(found["poisson"]):
        assert row["clsb"] == pytest.approx(max(stats.gamma.isf(0.05, n + 1) - 3, 0), rel=1e-5)
