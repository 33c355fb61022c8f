"""Constraints, mixed models, generated data, and what can be done with a model and its fit."""

import json
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from differences import assert_exact_derivatives, hessian
from scipy import optimize, stats

import hepfit as hf

S, B, K = hf.Parameter("s", 30.0), hf.Parameter("b", 100.0), hf.Parameter("k", 1.1)
EDGES = np.linspace(0, 10, 6)


def mixed_model():
    x, y = hf.Observable("x", 0, 10), hf.Observable("y", 0, 10, bins=EDGES)
    mean, slope = hf.Parameter("mean", 5.0), hf.Parameter("slope", -0.2)
    channels = {
        "count": K * B,
        "unbinned": S * hf.Gaussian(x, mean, 1.0) + B * hf.Exponential(x, slope),
        "binned": K * S * hf.Gaussian(y, mean, 2.0) + 50 * hf.Uniform(y),
    }
    return hf.Model(channels, constraints=[hf.GaussianConstraint(K, 1.0, 0.1)], poi="s")


@pytest.fixture(scope="module")
def mixed():
    """A fit of three kinds of channel, and the same NLL by hand."""
    rng = np.random.default_rng(2)
    events = np.append(rng.normal(5, 1, 40), stats.truncexpon.rvs(2, scale=5, size=90, random_state=rng))
    counts = np.array([11, 19, 25, 16, 13])
    fit = mixed_model().fit({"count": 104, "unbinned": events, "binned": hf.Histogram(counts, EDGES)})

    def nll(x):
        s, b, k, mean, slope = (dict(zip(fit.free, x, strict=True))[key] for key in ("s", "b", "k", "mean", "slope"))
        peak = stats.norm.pdf(events, mean) / np.diff(stats.norm.cdf([0, 10], mean))
        continuum = slope * np.exp(slope * events) / np.expm1(10 * slope)
        shares = np.diff(stats.norm.cdf(EDGES, mean, 2))
        binned = stats.poisson.logpmf([104, *counts], [k * b, *(k * s * shares / shares.sum() + 10)]).sum()
        return s + b - np.log(s * peak + b * continuum).sum() - binned - stats.norm.logpdf(1, k, 0.1)

    return fit, nll


def test_mixed_model_against_scipy(mixed):
    fit, nll = mixed
    start = np.array([fit.model.parameters[name].value for name in fit.free])
    reference = optimize.minimize(lambda u: nll(start * (1 + u / 10)), 0 * start, method="BFGS")
    best = start * (1 + reference.x / 10)
    covariance = np.linalg.inv(hessian(nll, best, 1e-3 * abs(start)))
    assert (fit.valid, fit.flags) == (True, ())
    assert fit.nll == pytest.approx(reference.fun, abs=1e-6)
    np.testing.assert_allclose([fit.values[name] for name in fit.free], best, rtol=3e-4)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=3e-3)
    assert_exact_derivatives(fit.model, fit.data)


@pytest.mark.parametrize("name", ["s", "k", "mean"])
def test_minos_ends_raise_the_nll_by_half(mixed, name):
    fit, _ = mixed
    lower, upper = fit.interval(name)
    assert lower < fit.values[name] < upper
    for end in (lower, upper):
        assert fit.model.fix({name: end}).fit(fit.data).nll - fit.nll == pytest.approx(0.5, abs=1e-3)


def test_minuit_agrees(mixed):
    fit, _ = mixed
    other = fit.model.fit(fit.data, minimizer="minuit")
    assert (other.valid, other.method) == (True, "minuit")
    assert other.nll == pytest.approx(fit.nll, abs=1e-3)
    assert dict(other.errors) == pytest.approx(dict(fit.errors), rel=0.01)
    limits = [hf.CLsCalculator(fit.model, fit.data, minimizer=m).upper_limit() for m in ("newton", "minuit")]
    assert limits[1].observed == pytest.approx(limits[0].observed, rel=2e-3)
    assert limits[1].expected == pytest.approx(limits[0].expected, rel=2e-3)


def test_results_as_plain_data_and_pickles(mixed):
    fit, _ = mixed
    plain = json.loads(json.dumps(fit.to_dict(), allow_nan=False))
    assert (plain["values"], plain["covariance"]) == (dict(fit.values), fit.covariance.tolist())
    model, data = pickle.loads(pickle.dumps((fit.model, fit.data)))
    assert model.fit(data).nll == pytest.approx(fit.nll, abs=1e-9)
    assert pickle.loads(pickle.dumps(fit)).values == fit.values


def test_nothing_can_be_changed(mixed):
    fit, _ = mixed
    pdf = hf.Uniform(hf.Observable("x", 0, 1))
    for owner, attribute in (
        (fit, "nll"),
        (fit.model, "poi"),
        (S, "value"),
        (pdf, "name"),
        (pdf.observable, "low"),
    ):
        with pytest.raises(AttributeError):
            setattr(owner, attribute, 0)
    for mapping in (fit.values, fit.errors, fit.model.parameters, fit.model.channels, fit.data):
        with pytest.raises(TypeError):
            mapping["s"] = 0
    for array in (fit.covariance, fit.data["binned"].counts, fit.data["unbinned"]["x"]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_questions_leave_their_subject_alone(mixed):
    fit, _ = mixed
    before = repr(fit.model), fit.to_dict(), tuple(fit.interval("s"))
    hf.CLsCalculator(fit.model, fit.data).upper_limit()
    hf.ProfileCalculator(fit.model, fit.data).scan()
    fit.model.fix(s=0).fit(fit.data)
    assert (repr(fit.model), fit.model.fit(fit.data).to_dict(), tuple(fit.interval("s"))) == before


CONSTRAINTS = {
    "gaussian": ([hf.GaussianConstraint(K, 0.9, 0.2)], lambda s, k: stats.norm.logpdf(0.9, k, 0.2)),
    "poisson": ([hf.PoissonConstraint(K, 12, tau=10)], lambda s, k: stats.poisson.logpmf(12, 10 * k)),
    "log-normal": (
        [hf.LogNormalConstraint(K, 0.9, 1.3)],
        lambda s, k: stats.norm.logpdf(np.log(0.9), np.log(k), np.log(1.3)),
    ),
    "gamma": (
        [hf.GammaConstraint(K, 0.9, 0.2)],
        lambda s, k: stats.gamma.logpdf(k, 21.25, scale=0.04 / 0.9) - np.log(22.5),
    ),
    "gaussian-of-ratio": (
        [hf.GaussianConstraint(S / K, 20, 4)],
        lambda s, k: stats.norm.logpdf(20, s / k, 4),
    ),
    "poisson-of-product": (
        [hf.PoissonConstraint(S * K**2, 40)],
        lambda s, k: stats.poisson.logpmf(40, s * k**2),
    ),
    "two-on-one": (
        [
            hf.GaussianConstraint(K, 0.9, 0.2),
            hf.GaussianConstraint(K, 1.3, 0.1, name="again"),
            hf.PoissonConstraint(K, 3, name="count"),
        ],
        lambda s, k: stats.norm.logpdf([0.9, 1.3], k, [0.2, 0.1]).sum() + stats.poisson.logpmf(3, k),
    ),
}


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_constraint(name):
    constraints, log_likelihood = CONSTRAINTS[name]
    model, data = hf.Model({"a": S * K + 5, "b": S}, constraints=constraints), {"a": 41, "b": 25}

    def nll(x):
        s, k = x
        return -stats.poisson.logpmf([41, 25], [s * k + 5, s]).sum() - log_likelihood(s, k)

    reference = optimize.minimize(nll, [30, 1.1], method="Nelder-Mead", tol=1e-7)
    fit = model.fit(data)
    assert fit.nll == pytest.approx(reference.fun, abs=1e-6)
    errors = np.sqrt(np.linalg.inv(hessian(nll, reference.x, [1e-2, 1e-3])).diagonal())
    assert [fit.errors["s"], fit.errors["k"]] == pytest.approx(errors, rel=1e-3)
    assert_exact_derivatives(model, data)
    truth = {"s": 17, "k": 1.6}
    assert dict(model.fit(model.asimov(truth)).values) == pytest.approx(truth, rel=1e-3)


def test_generated_counts_and_auxiliary_data_have_the_right_moments():
    constraints = [
        hf.GaussianConstraint(K, 0.5, 0.2, name="normal"),
        hf.PoissonConstraint(K, 1, tau=10, name="count"),
        hf.LogNormalConstraint(K, 0.5, 1.3, name="log"),
    ]
    x, rng, size = hf.Observable("x", 0, 1), np.random.default_rng(1), 600
    model = hf.Model({"a": 8 * K, "u": 3 * K * hf.Uniform(x)}, constraints=constraints)
    toys = [model.generate({"k": 2}, rng=rng) for _ in range(size)]
    columns = np.array(
        [
            [
                t["a"].total,
                len(t["u"]),
                t.auxiliary["normal"],
                t.auxiliary["count"],
                np.log(t.auxiliary["log"]),
            ]
            for t in toys
        ]
    )
    pulls = (columns - [16, 6, 2, 20, np.log(2)]) / [4, 6**0.5, 0.2, 20**0.5, np.log(1.3)]
    np.testing.assert_allclose(pulls.mean(axis=0), 0, atol=4 / size**0.5)
    np.testing.assert_allclose(np.cov(pulls.T), np.eye(5), atol=4 * (2.2 / size) ** 0.5)
    assert dict(model.asimov({"k": 2}).auxiliary) == pytest.approx({"normal": 2, "count": 20, "log": 2})


def test_asimov_data_of_a_mixed_model_return_the_truth():
    model, truth = mixed_model(), {"s": 55, "b": 70, "k": 0.8, "mean": 3.9, "slope": -0.35}
    assert dict(model.fit(model.asimov(truth)).values) == pytest.approx(truth, rel=1e-3)


def test_a_seed_fixes_the_data():
    first, again, other = (mixed_model().generate(rng=seed)["unbinned"]["x"].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("bins", [None, 4])
def test_a_channel_without_a_yield_is_generated_at_the_given_size(bins):
    model = hf.Model(hf.Exponential(hf.Observable("x", 0, 1, bins=bins), hf.Parameter("slope", -1)))
    assert model.generate(size=37, rng=1)["main"].total == 37
    assert model.asimov(size=37)["main"].total == pytest.approx(37)


def test_fix_release_replace_and_select():
    model, data = hf.Model({"on": S + B, "off": 2 * B}, poi="s"), {"on": 30, "off": 40}
    fixed = model.fix(b=12)
    fit = fixed.fit(data)
    assert (fit.free, fit.values["b"], fit.errors["b"]) == (("s",), 12, 0)
    assert fit.values["s"] == pytest.approx(18, abs=1e-3)
    assert dict(fixed.release("b").fit(data).values) == pytest.approx({"s": 10, "b": 20}, abs=1e-3)
    assert dict(model.select("off").fit(data).values) == pytest.approx({"b": 20}, abs=1e-3)
    assert fixed.yields({"b": 4})["off"]["off"] == pytest.approx([8])
    assert model.parameters["b"] is B

    bounded = model.replace(S.replace(value=1, bounds=(0, 4))).fit(data)
    assert (bounded.values["s"], bounded.at_bound) == (4, ("s",))
    assert math.isnan(bounded.errors["s"])
    assert bounded.to_dict()["errors"]["s"] is None
    assert bounded.interval("s").upper == 4
    assert "at bound" in repr(bounded)


def test_select_keeps_only_the_constraints_that_matter():
    model = mixed_model()
    assert list(model.select("count").constraints) == ["k"]
    assert list(model.select("unbinned").constraints) == []


def test_names_stay_text_in_html():
    name = "<b>m&m</b>"
    model = hf.Model({"<i>": hf.Parameter(name, 3.0) + 2}, poi=name)
    profile, cls = hf.ProfileCalculator(model, 9), hf.CLsCalculator(model, 9)
    results = [
        model.fit(9),
        profile.significance(),
        profile.interval(),
        profile.scan(),
        cls.test(3),
        cls.scan(),
        cls.upper_limit(),
    ]
    for shown in (model, *results):
        assert name in repr(shown)
        assert name not in shown._repr_html_()
        assert "<i>" not in shown._repr_html_()
        assert "&lt;b&gt;m&amp;m" in shown._repr_html_()
    for result in results:
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()


def test_import_is_light_and_silent():
    code = "import sys, hepfit; print([m for m in ('matplotlib', 'scipy.stats') if m in sys.modules])"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (run.stdout, run.stderr) == ("[]\n", "")
