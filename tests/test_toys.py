"""Toys and exact sums, against enumerated reference values and closed forms."""

import numpy as np
import pytest
from reference_cases import assert_matches, counting_cases, load
from scipy import optimize, stats

import hepfit as hf

P = hf.Parameter
MU = P("mu", 1.0, bounds=(0, None))


def on_off(s, b, tau=1):
    background = P("b", b, bounds=(0, None))
    return hf.Model({"on": s * MU + background, "off": tau * background}, poi="mu")


def bins(s, b, r=1.0, constraints=()):
    samples = [hf.Sample("s", s, hf.NormFactor(MU)), hf.Sample("b", b, hf.NormFactor(r))]
    return hf.Model({"SR": samples}, constraints=constraints, poi="mu")


@counting_cases("onoff_q0_exact_pvalue")
def test_exact_tail_of_q0(case):
    b, tau, q = (case["inputs"][key] for key in ("b", "tau", "q0_threshold"))
    distribution = hf.sample_statistic(on_off(1, b, tau), "q0", toys="exact", threshold=q)
    assert not distribution.failed
    assert_matches(case, p=distribution.tail(q).p)


@counting_cases("onoff_q0_exact_median")
def test_exact_median_of_q0(case):
    distribution = hf.sample_statistic(on_off(**case["inputs"]), "q0", mu_true=1, toys="exact")
    assert_matches(case, q0_median=distribution.quantile(0.5))


@counting_cases("onoff_qmu_exact_pvalue")
def test_exact_tail_of_q_mu(case):
    i = case["inputs"]
    model, q = on_off(i["s"], i["b"], i["tau"]), i["q_threshold"]
    distribution = hf.sample_statistic(
        model, i["statistic"], mu=i["mu"], mu_true=i["mu_true"], toys="exact", threshold=q
    )
    assert not distribution.failed
    assert_matches(case, p=distribution.tail(q).p)


@counting_cases("tevatron_moments")
def test_exact_moments_of_the_profiled_ratio(case):
    i = case["inputs"]
    distribution = hf.sample_statistic(
        on_off(i["s"], i["b"], i["tau"]), "ratio", mu=1, mu_true=i["mu_true"], toys="exact"
    )
    assert_matches(case, mean_exact=distribution.mean, var_exact=distribution.variance)


def assert_lnq(case, model, **options):
    test = hf.CLsCalculator(model, case["inputs"]["n"], statistic="fixed_ratio", toys="exact", **options).test(1)
    assert_matches(case, clsb=test.clsb, clb=test.clb, cls=test.cls, p_b=test.background.tail(test.q, upper=False).p)
    return test


@counting_cases("lnq_exact")
def test_exact_lnq(case):
    assert_matches(case, lnq=-assert_lnq(case, bins(case["inputs"]["s"], case["inputs"]["b"])).q / 2)


@counting_cases("lnq_hybrid")
def test_hybrid_lnq(case):
    i, r = case["inputs"], P("r", 1.0, bounds=(0, None))
    assert_lnq(case, bins(i["s"], i["b"], r, [hf.GaussianConstraint(r, 1, i["sd_r"])]), nuisance="prior")


def with_prior(prior):
    b = P("b", 5.0, bounds=(0, None))
    if prior["prior"] == "truncnorm":
        constraint = hf.GaussianConstraint(b, prior["loc"], prior["scale"])
    elif prior["prior"] == "gamma":
        shape = (prior["mean"] / prior["sd"]) ** 2
        constraint = hf.PoissonConstraint(b, shape - 1, tau=shape / prior["mean"])
    else:
        variance = np.log1p((prior["sd"] / prior["mean"]) ** 2)
        constraint = hf.LogNormalConstraint(b, prior["mean"] * np.exp(-variance / 2), np.exp(np.sqrt(variance)))
    return hf.Model(MU + b, constraints=[constraint], poi="mu")


@counting_cases("hybrid_significance")
def test_hybrid_significance(case):
    model, n = with_prior(case["inputs"]["background"]), case["inputs"]["n"]
    exact = hf.ProfileCalculator(model, n, toys="exact", nuisance="prior").significance()
    assert_matches(case, p=exact.p, z=exact.z)
    toys = hf.ProfileCalculator(model, n, toys=400_000, nuisance="prior", rng=1).significance()
    assert toys.p == pytest.approx(case["expected"]["p"], abs=4 * toys.p_error)


@counting_cases("poisson_upper_limit")
def test_exact_limits_under_each_rule(case):
    i, expected = case["inputs"], case["expected"]
    # The ratio orders outcomes by their count, and needs some background to do so.
    calculator = hf.CLsCalculator(
        hf.Model(MU + (i["b"] or 1e-12), poi="mu"), i["n"], statistic="fixed_ratio", toys="exact"
    )
    if stats.poisson.logcdf(i["n"], i["b"]) < np.log(1e-35):
        with pytest.raises(hf.ModelError, match="far below the background"):
            calculator.upper_limit(i["cl"])
        return
    assert calculator.upper_limit(i["cl"]).observed == pytest.approx(expected["cls"], rel=1e-6)
    assert calculator.upper_limit(i["cl"], rule="clsb").observed == pytest.approx(
        max(expected["classical"], 0), rel=1e-6
    )
    limit = calculator.upper_limit(i["cl"], rule="pcl", min_power=i["min_power"])
    assert limit.observed == pytest.approx(max(expected["pcl"], 0), rel=1e-6)


def test_ties_trap():
    case = next(case for case in load("traps") if case["id"] == "tied-toys-cls")
    workspace, expected = hf.Workspace.load(case["workspace"]), case["expected"]["cls"]
    test = hf.CLsCalculator(workspace.model(), workspace.data(), toys=100_000, rng=1).test(1)
    assert test.cls == pytest.approx(expected["value"], abs=expected["atol"])
    assert test.cls_error == pytest.approx(expected["atol"] / 4, rel=0.1)
    exact = hf.CLsCalculator(workspace.model(), workspace.data(), toys="exact").test(1)
    assert exact.cls == pytest.approx(expected["value"], rel=1e-5)


def test_importance_sampling_reaches_five_sigma():
    tail = hf.sample_statistic(on_off(1, 20), "q0", toys=100_000, importance=True, threshold=25, rng=1).tail(25)
    assert tail.error < 0.02 * tail.p
    assert tail.p == pytest.approx(stats.norm.sf(4.965), abs=4 * tail.error + 0.003 * tail.p)


def test_importance_sampling_of_events():
    x = hf.Observable("x", 0, 1)
    model = hf.Model((10 * MU + 20) * hf.Uniform(x), poi="mu")
    result = hf.ProfileCalculator(model, np.linspace(0, 1, 48), toys=4000, importance=True, rng=1).significance()
    assert result.p_error < 0.1 * result.p
    assert result.p == pytest.approx(stats.poisson.sf(47, 20), abs=4 * result.p_error)


def test_no_toy_beyond_the_data_gives_a_bound():
    result = hf.ProfileCalculator(on_off(1, 20), {"on": 90, "off": 20}, toys=1000, rng=1).significance()
    assert result.bound
    assert result.p == pytest.approx(1 - 0.05**0.001)
    assert "<" in repr(result)


@pytest.mark.parametrize("rule", ["cls", "pcl"])
def test_toy_limit_agrees_with_the_exact_one_within_its_errors(rule):
    model, data = on_off(6, 9), {"on": 11, "off": 9}
    limit = hf.CLsCalculator(model, data, toys=20_000, rng=2).upper_limit(rule=rule, precision=0.02)
    for index, (value, error) in enumerate(
        zip([*limit.expected, limit.observed], [*limit.expected_errors, limit.observed_error], strict=True)
    ):
        if rule == "cls":
            below, above = (hf.CLsCalculator(model, data, toys="exact").test(value + k * error) for k in (-4, 4))
            assert [*below.expected, below.cls][index] > 0.05 > [*above.expected, above.cls][index]
    assert limit.observed_error <= 0.021 * limit.observed
    assert rule == "cls" or limit.expected[0] == limit.expected[1]


def test_toys_of_a_gaussian_measurement_follow_the_formulae():
    model = hf.Model(300 * MU + 1e4 * (k := P("k", 1.0)), constraints=[hf.GaussianConstraint(k, 1, 0.02)], poi="mu")
    asymptotic, toys = (hf.CLsCalculator(model, 10100, toys=n, rng=3).test(1.5) for n in (None, 100_000))
    assert (abs(np.subtract(toys.expected, asymptotic.expected)) < 4 * np.array(toys.expected_errors)).all()
    assert toys.cls == pytest.approx(asymptotic.cls, abs=4 * toys.cls_error)
    assert not toys.failed


@pytest.mark.parametrize(("n", "toys"), [(6, "exact"), (10, "exact"), (10, 50_000), (2, 50_000)])
def test_unified_interval_is_feldman_and_cousins(n, toys):
    counts = np.arange(100)

    def rejected(s):
        ratio = stats.poisson.logpmf(counts, s + 3) - stats.poisson.logpmf(counts, np.maximum(counts, 3))
        return stats.poisson.pmf(counts, s + 3)[ratio > ratio[n]].sum() >= 0.9

    accepted = [s for s in np.arange(0, 20, 0.005) if not rejected(s)]
    interval = hf.ProfileCalculator(hf.Model(MU + 3, poi="mu"), n, toys=toys, rng=1).interval(0.9)
    # The p-value jumps at the ends, and toys can place a jump only roughly.
    assert list(interval) == pytest.approx([accepted[0], accepted[-1]], abs=0.006 if toys == "exact" else 0.3)


@pytest.mark.parametrize(
    ("rule", "power", "sigmas"), [("pcl", None, -1), ("pcl", 0.3, stats.norm.ppf(0.3)), ("both", None, 0)]
)
def test_asymptotic_power_constraint(rule, power, sigmas):
    model = hf.Model(MU + 100, poi="mu").least_squares()

    def limit(n):
        data = hf.Histogram([n], variances=[4])
        return hf.CLsCalculator(model, data, statistic="q_mu").upper_limit(rule=rule, min_power=power)

    z = stats.norm.ppf(0.95)
    assert limit(94).observed == pytest.approx(2 * (z + sigmas))
    assert any("power constraint" in flag for flag in limit(94).flags)
    assert limit(101).observed == pytest.approx(1 + 2 * z)
    assert limit(101).expected == pytest.approx(2 * (z + np.maximum([-2, -1, 0, 1, 2], sigmas)))


def test_toys_of_events_match_those_of_their_count():
    model = hf.Model((MU + 2) * hf.Uniform(hf.Observable("x", 0, 1)), poi="mu")
    limit = hf.CLsCalculator(model, [0.1, 0.5], toys=3000, rng=1).upper_limit(precision=0.06)
    expected = optimize.brentq(lambda s: stats.poisson.cdf(2, 2 + s) / stats.poisson.cdf(2, 2) - 0.05, 0, 20)
    assert limit.observed == pytest.approx(expected, abs=4 * limit.observed_error)
    assert not limit.failed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"toys": 0}, "at least 1"),
        ({"toys": "many"}, "exact"),
        ({"toys": 10, "nuisance": "bayes"}, "conditional"),
        ({"importance": True}, "without `toys`"),
        ({"toys": "exact", "importance": True}, "importance"),
        ({"toys": 10, "rng": -1}, "seed"),
        ({"statistic": "t_mu"}, "suitable statistic"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(hf.ModelError, match=message):
        hf.CLsCalculator(on_off(1, 5), {"on": 5, "off": 5}, **options)


def test_what_cannot_be_imitated_is_refused():
    with pytest.raises(hf.ModelError, match="weighted"):
        hf.CLsCalculator(hf.Model(MU + 3, poi="mu"), hf.Histogram([4], variances=[9]), toys=10)
    with pytest.raises(hf.ModelError, match="all Poisson counts"):
        hf.ProfileCalculator(with_prior({"prior": "truncnorm", "loc": 3, "scale": 1}), 9, toys="exact").significance()


def test_bounds_on_expected_cls_ascend_and_print_as_bounds():
    test = hf.CLsCalculator(on_off(6, 9), {"on": 14, "off": 9}, toys=1000, rng=1).test(20)
    assert test.bound
    assert all(test.expected_bounds)
    assert list(test.expected) == sorted(test.expected)
    assert (str(test).count("< "), str(test).count("+-")) == (7, 1)


def test_priors_are_refused_if_there_are_none():
    for options in ({"toys": 100}, {"statistic": "fixed_ratio"}):
        with pytest.raises(hf.ModelError, match="there is none"):
            hf.CLsCalculator(on_off(6, 9), {"on": 14, "off": 9}, nuisance="prior", **options)


def test_parameters_without_a_prior_are_flagged(tmp_path):
    b, r = P("b", 9.0, bounds=(0, None)), P("r", 1.0, bounds=(0, None))
    model = hf.Model({"on": 6 * MU + r * b, "off": b}, constraints=[hf.GaussianConstraint(r, 1, 0.1)], poi="mu")
    data, options = {"on": 14, "off": 9}, {"toys": 300, "rng": 1, "nuisance": "prior"}
    cls, profile = hf.CLsCalculator(model, data, **options), hf.ProfileCalculator(model, data, **options)
    hf.save_toys(profile.significance(), tmp_path / "toys.npz")
    saved = hf.load_toys(tmp_path / "toys.npz")
    for result in (saved, cls.test(1), cls.upper_limit(precision=0.5), profile.interval(precision=0.5)):
        assert sum("without a prior" in flag and "'b'" in flag for flag in result.flags) == 1


@pytest.mark.parametrize("n", [15, 30, 40, 44, 45, 46, 47, 60])
def test_an_exact_p_value_is_right_or_flagged(n):
    result, truth = hf.ProfileCalculator(hf.Model(MU + 3, poi="mu"), n, toys="exact").significance(), stats.poisson(3)
    if result.bound:
        assert result.p >= truth.sf(n - 1)
    elif not result.flags:
        assert result.p == pytest.approx(truth.sf(n - 1), rel=1e-3, abs=0)
    assert bool(result.flags) == (n > 40)


def test_bad_arguments_of_a_distribution():
    distribution = hf.sample_statistic(on_off(6, 9), "q0", toys=100, rng=1)
    for call, value in ((distribution.quantile, 50), (distribution.upper_quantile, -1), (distribution.tail, np.nan)):
        with pytest.raises(hf.ModelError, match="must"):
            call(value)
    for options in ({"toys": 10}, {"statistic": "fixed_ratio"}):
        with pytest.raises(hf.ModelError, match="the seed"):
            hf.CLsCalculator(on_off(6, 9), {"on": 14, "off": 9}, rng="a", **options)


def test_the_last_upper_quantile_of_weighted_toys_is_their_least_value():
    for seed in range(4):
        toys = hf.sample_statistic(on_off(6, 9), "q0", toys=500, importance=True, threshold=16, rng=seed)
        assert toys.upper_quantile(1) < 1


def test_a_scan_marks_its_bounds():
    scan = hf.CLsCalculator(bins([6.0], [9.0]), 9, toys=200, rng=1).scan([0.5, 10])
    assert [row[1].startswith("< ") for row in scan.table().rows] == [False, True]
    assert scan.tests[0].cls_error > 0
