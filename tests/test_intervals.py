"""Intervals, scans and limits where a closed form or a published table gives the answer."""

import math

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import xlogy

import hepfit as hf

MU = hf.Parameter("mu", 1.0, bounds=(0, None))
COUNT = hf.Model(2 * MU + 10, poi="mu")


def gaussian(measured):
    """A unit Gaussian measurement of mu, beside a count that says nothing."""
    return hf.Model({"idle": 5.0}, constraints=[hf.GaussianConstraint(MU, measured, 1)], poi="mu"), 5


def deviance(n, mean):
    return 2 * (mean - n + xlogy(n, n / mean))


# Feldman and Cousins, Phys. Rev. D 57 (1998) 3873, table X, which is given to two decimals.
@pytest.mark.parametrize(
    ("measured", "cl", "ends"),
    [
        (-2.0, 0.90, (0, 0.40)),
        (-1.0, 0.90, (0, 0.81)),
        (0.0, 0.90, (0, 1.64)),
        (1.0, 0.90, (0, 2.64)),
        (1.5, 0.90, (0.22, 3.14)),
        (2.0, 0.90, (0.58, 3.64)),
        (3.0, 0.90, (1.37, 4.64)),
        (-1.0, 0.6827, (0, 0.27)),
        (1.0, 0.6827, (0.24, 2.00)),
        (-1.0, 0.95, (0, 1.10)),
        (2.0, 0.95, (0.35, 3.96)),
    ],
)
def test_unified_interval(measured, cl, ends):
    interval = hf.ProfileCalculator(*gaussian(measured)).interval(cl, statistic="ttilde_mu")
    assert tuple(interval) == pytest.approx(ends, abs=0.01)


@pytest.mark.parametrize("measured", [-3, 0, 0.5, 6])
def test_gaussian_interval_and_limit(measured):
    interval = hf.ProfileCalculator(*gaussian(measured)).interval(0.9, statistic="t_mu")
    assert tuple(interval) == pytest.approx(stats.norm.interval(0.9, measured), abs=1e-4)
    for statistic in ("q_mu", "qtilde_mu"):
        limit = hf.CLsCalculator(*gaussian(measured), statistic=statistic).upper_limit()
        estimates = np.array([measured, -2, -1, 0, 1, 2])
        expected = estimates + stats.norm.isf(0.05 * stats.norm.cdf(estimates))
        assert [limit.observed, *limit.expected] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("n", [1, 6, 10, 25])
def test_poisson_interval(n):
    ends = [optimize.brentq(lambda mean: deviance(n, mean) - 1, n, far) for far in (1e-9, 100)]
    interval = hf.ProfileCalculator(COUNT, n).interval(statistic="t_mu")
    assert tuple(interval) == pytest.approx((np.array(ends) - 10) / 2, abs=1e-3)


def test_minos_interval_of_one_event():
    ends = [optimize.brentq(lambda mean: deviance(1, mean) - 1, 1, far) for far in (1e-9, 100)]
    assert tuple(hf.Model(hf.Parameter("s", 3.0)).fit(1).interval("s")) == pytest.approx(ends, rel=1e-4)


def test_interval_of_no_events_starts_where_the_expectation_vanishes():
    interval = hf.ProfileCalculator(COUNT, 0).interval(statistic="t_mu")
    assert tuple(interval) == pytest.approx((-5, -4.75), abs=1e-3)


def test_default_interval_stops_at_the_bound_and_says_so():
    interval = hf.ProfileCalculator(COUNT, 11).interval()
    assert interval.lower == 0
    assert any("lower end" in flag for flag in interval.flags)


@pytest.mark.parametrize("n", [0, 6, 17])
@pytest.mark.parametrize("statistic", ["t_mu", "ttilde_mu", "q_mu", "qtilde_mu"])
def test_scan_of_each_statistic(statistic, n):
    values, best = np.linspace(0.5, 8, 6), max(n, 10) if "tilde" in statistic else n
    expected = deviance(n, 2 * values + 10) - (deviance(n, best) if best else 0)
    if statistic.startswith("q"):
        expected[2 * values + 10 < n] = 0
    scan = hf.ProfileCalculator(COUNT, n).scan(values, statistic=statistic)
    np.testing.assert_allclose(scan.q, expected, atol=1e-4)


def test_default_scans_span_the_answer():
    assert hf.ProfileCalculator(COUNT, 40).scan().q[[0, -1]] == pytest.approx(9, abs=0.01)
    calculator = hf.CLsCalculator(COUNT, 12)
    scan = calculator.scan()
    assert scan.cls[0] == 1
    assert (np.diff(scan.cls) < 0).all()
    assert scan.expected[:, -1].max() < 0.05
    assert scan.cls[17] == pytest.approx(calculator.test(scan.values[17]).cls)


@pytest.mark.parametrize(
    ("channels", "data"),
    [
        ({"a": [hf.Sample("signal", [0, 0], hf.NormFactor(MU)), hf.Sample("top", [5, 6])]}, [5, 7]),
        ({"a": 10 + 2 * MU / (1 + MU)}, 11),
        ({"a": MU + hf.Parameter("b", 5.0)}, 11),
    ],
    ids=["no-signal", "saturating", "absorbed"],
)
def test_a_limit_that_does_not_exist_is_infinite(channels, data):
    model = hf.Model(channels, poi="mu")
    limit = hf.CLsCalculator(model, data).upper_limit()
    assert (limit.observed, limit.expected[2]) == (math.inf, math.inf)
    assert any("infinite" in flag for flag in limit.flags)
    assert limit.to_dict()["observed"] is None
    assert hf.ProfileCalculator(model, data).interval(0.95).upper == math.inf


def test_a_loose_efficiency_leaves_only_the_strong_band_edges():
    # The efficiency is 2.5 sigma from zero, so no signal can be excluded by more than that.
    efficiency = hf.Parameter("efficiency", 1.0, bounds=(0, None))
    model = hf.Model(MU * efficiency + 100, constraints=[hf.GaussianConstraint(efficiency, 1, 0.4)], poi="mu")
    band = hf.AsimovCalculator(model).upper_limit().expected
    assert np.isfinite(band).tolist() == [True, True, True, False, False]
