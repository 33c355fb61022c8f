"""The forms that data may take, and the errors that bad input gets."""

import boost_histogram as bh
import numpy as np
import pandas as pd
import pytest

import hepfit as hf

X = hf.Observable("x", -10, 10)
N, MEAN = hf.Parameter("n", 50, bounds=(0, None)), hf.Parameter("mean", 0.0)
PEAK = hf.Gaussian(X, MEAN, hf.Parameter("sigma", 1.0))
MODEL = hf.Model(N * PEAK, poi="n")
COUNTING = hf.Model({"on": N + 3, "off": [hf.Sample("top", [4.0, 5.0])]}, poi="n")
COUNTS = {"on": 5, "off": [4, 5]}
EVENTS = np.random.default_rng(1).normal(0.4, 1.2, 200)


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        np.array,
        hf.Events,
        pd.Series,
        lambda v: v[:, None],
        lambda v: {"x": v},
        lambda v: {"main": v},
        lambda v: pd.DataFrame({"label": "text", "x": v}),
        lambda v: hf.Dataset({"main": hf.Events({"x": v})}),
    ],
)
def test_forms_of_events(form):
    fit, width = MODEL.fit(form(EVENTS)), EVENTS.std()
    assert dict(fit.values) == pytest.approx({"n": 200, "mean": EVENTS.mean(), "sigma": width}, rel=1e-4)
    assert dict(fit.errors) == pytest.approx({"n": 200**0.5, "mean": width / 200**0.5, "sigma": width / 20}, rel=1e-3)


def test_more_events_than_one_chunk():
    events = np.random.default_rng(1).normal(0.4, 1.2, 30_001)
    assert dict(MODEL.fit(events).values) == pytest.approx(
        {"n": 30_001, "mean": events.mean(), "sigma": events.std()}, rel=1e-4
    )


def filled(weight=None, storage=None, limit=10):
    histogram = bh.Histogram(bh.axis.Regular(2 * limit, -limit, limit), storage=storage or bh.storage.Double())
    return histogram.fill(EVENTS, weight=weight)


def test_forms_of_histograms():
    counts, edges = np.histogram(EVENTS, 20, (-10, 10))
    expected = MODEL.fit(hf.Histogram(counts, edges))
    for data in ((counts, edges), filled(), filled(limit=12), filled(storage=bh.storage.Weight())):
        fit = MODEL.fit(data)
        assert (fit.nll, dict(fit.errors)) == (
            pytest.approx(expected.nll),
            pytest.approx(dict(expected.errors)),
        )


@pytest.mark.parametrize("weight", [2.5, 1e-3])
def test_a_common_weight_adds_no_information(weight):
    binned = filled(), filled(weight, bh.storage.Weight())
    for plain, weighted in (binned, (EVENTS, hf.Events(EVENTS, weights=np.full(200, weight)))):
        expected, fit = MODEL.fit(plain), MODEL.fit(weighted)
        assert "sandwich" in fit.method
        assert fit.errors["n"] == pytest.approx(weight * 200**0.5, rel=1e-3)
        assert fit.errors["mean"] == pytest.approx(expected.errors["mean"], rel=0.03)
        assert tuple(fit.interval("n")) == pytest.approx([weight * end for end in expected.interval("n")], rel=1e-3)


def test_events_out_of_range_are_left_out_and_counted():
    fit = MODEL.fit([*EVENTS, -11, 10.5, 400])
    assert fit.nll == pytest.approx(MODEL.fit(EVENTS).nll)
    assert dict(fit.excluded) == {"main": 3}
    assert "3 events" in repr(fit)


def test_no_events():
    model = hf.Model(N * hf.Gaussian(X, 0, 1) + 2 * hf.Uniform(X), poi="n")
    fit = model.fit([])
    assert (fit.values["n"], fit.at_bound, fit.nll) == (0, ("n",), pytest.approx(2))
    assert hf.ProfileCalculator(model, []).significance().z == 0
    assert hf.ProfileCalculator(model, []).interval().upper == pytest.approx(0.5, rel=1e-3)
    assert not MODEL.fit([]).valid


def test_a_width_stays_positive():
    events = np.random.default_rng(1).uniform(0, 0.01, 50)
    fit = hf.Model(hf.Gaussian(X, 0, hf.Parameter("sigma", 8.0))).fit(events)
    assert fit.values["sigma"] == pytest.approx(np.sqrt(np.mean(events**2)), rel=1e-3)


def test_the_callers_arrays_are_copied():
    nominal = np.array([4.0, 5.0])
    model = hf.Model({"a": [hf.Sample("top", nominal, hf.NormFactor("k"))]})
    nominal[:] = 0
    assert model.yields()["a"]["top"].tolist() == [4, 5]


BAD = {
    "event 2 .*not finite": lambda: MODEL.fit([1, np.nan]),
    "event 2 .*not a number": lambda: MODEL.fit([1.0, None]),
    "'b'.*not a number|'1'.*not a number": lambda: MODEL.fit(["1", "b"]),
    "main": lambda: MODEL.fit([[1, 2], [3]]),
    "shape": lambda: MODEL.fit(np.ones((4, 3))),
    "column.*'x'": lambda: MODEL.fit(pd.DataFrame({"y": EVENTS})),
    "units": lambda: MODEL.fit(EVENTS + 1000),
    "no data": lambda: MODEL.fit(None),
    "lost its variances": lambda: MODEL.fit(filled(2.0)),
    "bin edges": lambda: MODEL.fit(np.histogram(EVENTS)),
    "one length": lambda: hf.Events([1, 2], weights=[1]),
    "'off'": lambda: COUNTING.fit({"on": 3}),
    "'off'.*bin 2 .*negative": lambda: COUNTING.fit({"on": 3, "off": [1, -1]}),
    "'off'.*3 bins.*2": lambda: COUNTING.fit({"on": 3, "off": [1, 1, 1]}),
    "'typo'": lambda: COUNTING.fit(hf.Dataset(COUNTS, auxiliary={"typo": 1})),
    "'meen'.*'mean'": lambda: MODEL.fix(meen=1),
    "'simplex'": lambda: MODEL.fit(EVENTS, minimizer="simplex"),
    "sigma must be positive": lambda: MODEL.generate({"sigma": -1}),
    "number of events is -1": lambda: MODEL.generate({"n": -1}),
    "size": lambda: hf.Model(PEAK).generate(),
    "whole|integer": lambda: PEAK.sample(-1),
    "whole|integer|2.5": lambda: hf.Model(PEAK).generate(size=2.5),
    "name|dictionary|mapping": lambda: MODEL.generate([1.0]),
    "repeated": lambda: MODEL.replace(constraints=[hf.GaussianConstraint(N, value, 1) for value in (1, 2)]),
    "negative": lambda: hf.Model(N * hf.Polynomial(X, [0.15])).fit([1.0, 2.0]),
    "scan|value": lambda: hf.ProfileCalculator(COUNTING, COUNTS).scan([]),
    "declared twice": lambda: hf.Model({"a": N, "b": hf.Parameter("n", 2)}),
    "absent.*'mu'": lambda: hf.Model(N * PEAK, poi="mu"),
    "no yield": lambda: PEAK + hf.Uniform(X),
    "outside the bounds": lambda: hf.Parameter("a", 3, bounds=(0, 1)),
    "empty": lambda: hf.Observable("x", 1, 1),
    "density is negative": lambda: hf.Polynomial(X, [1.0]).sample(5),
    "element-wise": lambda: hf.CustomPDF(X, lambda x: 1 if x > 0 else 2),
    "'top'.*'jes' has 1 bins, expected 2": lambda: hf.Sample("top", [1, 2], hf.HistoSys("jes", [1], [1])),
    "interpolation code": lambda: hf.NormSys("a", 1.1, interpolation="4p"),
    "kappa": lambda: hf.LogNormalConstraint(N, 1, 0.2),
    "no parameter of interest": lambda: hf.CLsCalculator(hf.Model(N * PEAK), EVENTS),
    "between 0 and 1": lambda: hf.CLsCalculator(COUNTING, COUNTS).upper_limit(95),
    "zero or more": lambda: hf.CLsCalculator(COUNTING, COUNTS).test(-1),
    "'q0'": lambda: hf.CLsCalculator(COUNTING, COUNTS, statistic="q0"),
    "scan|tested|value": lambda: hf.CLsCalculator(COUNTING, COUNTS).scan([]),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises(hf.HepfitError, match=message):
        BAD[message]()
