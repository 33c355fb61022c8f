"""Yield tables against closed forms and finite differences."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import hepfit as hf

X = hf.Observable("x", 0, 10)
EDGES = np.linspace(0, 10, 6)


def differenced(model, data, values, names, covariance, by):
    """Values and errors by region and sample, from differences of `Model.yields`."""

    def flat(point):
        found = {}
        for channel, samples in model.yields(point, like=data).items():
            for sample, events in (samples | {"Total": sum(samples.values())}).items():
                if by == "channel" or len(events) == 1:
                    found[channel, sample] = events.sum()
                else:
                    found |= {(f"{channel}[{i}]", sample): each for i, each in enumerate(events)}
        return found

    def moved(name, step):
        return np.array(list(flat({**values, name: values[name] + step}).values()))

    slopes = np.array([(moved(name, 1e-6) - moved(name, -1e-6)) / 2e-6 for name in names]).T
    errors = np.sqrt(np.vecdot(slopes @ covariance, slopes))
    return {key: (value, error) for (key, value), error in zip(flat(values).items(), errors, strict=True)}


def assert_agrees(table, expected):
    assert len(expected) == sum(len(samples) + 1 for samples in table.values.values())
    for (region, sample), pair in expected.items():
        values = {**table.values[region], "Total": table.totals[region]}
        errors = {**table.errors[region], "Total": table.total_errors[region]}
        assert (values[sample], errors[sample]) == pytest.approx(pair, rel=1e-5, abs=1e-7), (region, sample)


def example():
    workspace = hf.Workspace.load(Path(__file__).parents[1] / "tutorials" / "example.json")
    return workspace.model(), workspace.data()


def spectrum():
    peak = hf.Gaussian(X, mean=5.0, sigma=0.7, name="peak")
    fall = hf.Exponential(X, slope=hf.Parameter("slope", -0.2), name="fall")
    return hf.Parameter("s", 80.0) * peak + hf.Parameter("b", 600.0) * fall


@pytest.mark.parametrize("by", ["channel", "bin"])
def test_templates_after_the_fit(by):
    model, data = example()
    fit = model.fit(data)
    assert_agrees(hf.yield_table(fit, by=by), differenced(model, data, dict(fit.values), fit.free, fit.covariance, by))


@pytest.mark.parametrize("by", ["channel", "bin"])
@pytest.mark.parametrize("binned", [True, False])
def test_parametric_beside_templates_with_shared_per_bin_factors(binned, by):
    shared = hf.ShapeFactor("shape")
    channels = {
        "mass": spectrum(),
        "a": [hf.Sample("q", [30.0, 20.0], shared, hf.StatError([3.0, 2.0])), hf.Sample("r", [5.0, 4.0])],
        "c": [hf.Sample("q", [60.0, 50.0], shared, hf.NormSys("n", up=1.2, down=0.9))],
    }
    events = np.array(hf.Model(channels["mass"]).generate(rng=1))
    mass = hf.Histogram(np.histogram(events, EDGES)[0], EDGES) if binned else events
    model, data = hf.Model(channels), {"mass": mass, "a": [40, 21], "c": [55, 58]}
    fit = model.fit(data)
    table = hf.yield_table(fit, by=by)
    assert_agrees(table, differenced(model, data, dict(fit.values), fit.free, fit.covariance, by))
    if by == "channel":
        assert (table.data["mass"], table.total_errors["mass"]) == pytest.approx(
            (len(events), len(events) ** 0.5), rel=1e-4
        )


def test_templates_before_the_fit():
    table = hf.yield_table(*example())
    assert table.values["signal_region"] == pytest.approx({"signal": 17, "top": 144, "diboson": 43, "fakes": 15})
    assert table.errors["signal_region"]["fakes"] == pytest.approx(math.hypot(2, 1.2, 0.6, 0.3))
    assert table.errors["control_region"]["top"] == pytest.approx(((515 + 322 + 152) - (525 + 298 + 129)) / 2)
    assert table.data == {"signal_region": 225, "control_region": 1138}
    assert "'mu'" in table.flags[0]
    assert not table.fitted


def test_correlated_lognormal_and_poisson_constraints_before_the_fit():
    a, b, c, d, free = (hf.Parameter(name, 10.0) for name in ("a", "b", "c", "d", "free"))
    constraints = [
        hf.CorrelatedConstraint([a, b], [10, 10], [[4, -3], [-3, 9]]),
        hf.LogNormalConstraint(c, 10, 1.2),
        hf.PoissonConstraint(d, 40, tau=4),
    ]
    model = hf.Model({"a": a, "b": b, "sum": a + b + free, "c": c, "d": d}, constraints=constraints)
    data = dict.fromkeys(model.channels, 7)
    expected = {"a": 2, "b": 3, "sum": 7**0.5, "c": 10 * math.log(1.2), "d": 40**0.5 / 4}
    assert hf.yield_table(model, data).total_errors == pytest.approx(expected)
    del expected["sum"], expected["a"]
    assert hf.yield_table(model.fix(a=10), data).total_errors == pytest.approx(
        expected | {"a": 0, "b": 6.75**0.5, "sum": 6.75**0.5}
    )


def test_a_constraint_on_an_expression_determines_only_that():
    a, b = hf.Parameter("a", 2.0), hf.Parameter("b", 5.0)
    model = hf.Model({"product": 3 * a * b, "a": a}, constraints=[hf.GaussianConstraint(a * b, 10, 1)])
    data = {"product": 30, "a": 2}
    table = hf.yield_table(model, data)
    assert table.total_errors == pytest.approx({"product": 3, "a": math.nan}, nan_ok=True)
    assert "constraints do not determine" in table.flags[-1]
    both = model.replace(constraints=[hf.GaussianConstraint(b, 5, 1)])
    assert hf.yield_table(both, data).total_errors == pytest.approx({"product": 3, "a": 2 * math.hypot(0.1, 0.2)})


def test_a_signal_at_its_bound_leaves_a_useful_table():
    b = hf.Parameter("b", 100.0)
    samples = [hf.Sample("signal", [5.0], hf.NormFactor("mu")), hf.Sample("background", b)]
    fit = hf.Model({"SR": samples}, constraints=[hf.PoissonConstraint(b, 100)]).fit(80)
    table = hf.yield_table(fit)
    assert table.values["SR"] == pytest.approx({"signal": 0, "background": 90}, abs=1e-5)
    assert table.errors["SR"] == pytest.approx({"signal": math.nan, "background": 180**0.5 / 2}, nan_ok=True, rel=1e-5)
    assert table.total_errors["SR"] == pytest.approx(180**0.5 / 2, rel=1e-5)
    assert "0 +- ?" in str(table)
    assert "'mu' held at the bound" in str(table)
    assert json.loads(json.dumps(table.to_dict(), allow_nan=False))["errors"]["SR"]["signal"] is None


@pytest.mark.parametrize("binned", [True, False])
def test_blinded_data_stay_blind(binned):
    model = hf.Model(hf.Parameter("n", 50.0) * hf.Exponential(X, slope=0.0)).blind((4, 6))
    events = np.repeat([1.0, 3, 5, 7, 9], [20, 30, 777, 25, 25])
    data = hf.Histogram(np.histogram(events, EDGES)[0], EDGES) if binned else events
    fit = model.fit(data)
    table = hf.yield_table(fit)
    assert table.totals == pytest.approx({"main": 100, "main (not fitted)": 25}, rel=1e-5)
    assert table.total_errors == pytest.approx({"main": 10, "main (not fitted)": 2.5}, rel=1e-5)
    assert table.data == pytest.approx({"main": 100, "main (not fitted)": math.nan}, nan_ok=True)
    for each in (hf.yield_table(fit, by="bin"), hf.yield_table(model, data, by="bin")):
        assert "blind" in str(each)
        assert np.nansum(list(each.data.values())) == 100
        assert "777" not in str(each) + str(each.to_dict()["data"])


def test_a_channel_without_a_yield_has_binomial_errors():
    f, halves = hf.Parameter("mean", 5.0), np.array([0.0, 5, 10])
    fit = hf.Model(hf.Gaussian(X, mean=f, sigma=2.0)).fit(hf.Histogram([30, 70], halves))
    errors = list(hf.yield_table(fit, by="bin").total_errors.values())
    assert errors == pytest.approx([stats.binom.std(100, 0.3)] * 2, rel=1e-4)
    assert hf.yield_table(fit).total_errors == {"main": 0}


def test_undetermined_parameters_spoil_only_their_own_yields():
    a, b, c = (hf.Parameter(name, 5.0) for name in "abc")
    table = hf.yield_table(hf.Model({"flat": a + b, "fine": c}).fit({"flat": 9, "fine": 16}))
    assert table.total_errors == pytest.approx({"flat": math.nan, "fine": 4}, nan_ok=True, rel=1e-5)


def test_misuse():
    model, data = example()
    for arguments in ((model,), (model.fit(data), data)):
        with pytest.raises(hf.HepfitError, match="call yield_table"):
            hf.yield_table(*arguments)
    with pytest.raises(hf.HepfitError, match="`by`"):
        hf.yield_table(model, data, by="sample")
