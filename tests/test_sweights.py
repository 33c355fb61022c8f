"""sWeights against their formula, and the pulls of weighted fits."""

import numpy as np
import pytest
from scipy import stats

import hepfit as hf

P = hf.Parameter
MASS, TIME = hf.Observable("mass", 5.0, 5.6), hf.Observable("t", 0, 10)
PEAK = hf.Gaussian(MASS, mean=P("mean", 5.28), sigma=P("sigma", 0.03), name="Signal")
FALL = hf.Exponential(MASS, slope=P("slope", -2.0))
MODEL = hf.Model(P("s", 500) * PEAK + P("b", 1500) * FALL)
DATA = np.array(MODEL.generate(rng=1))
LIFETIME = hf.Model(hf.Exponential(TIME, slope=-1 / P("tau", 1.5, bounds=(0.01, None))))


def test_formula_and_identities():
    fit = MODEL.fit(DATA)
    v, found = fit.values, hf.sweights(fit)
    f = np.array(
        [
            stats.norm.pdf(DATA, v["mean"], v["sigma"]),
            stats.truncexpon.pdf(DATA, -0.6 * v["slope"], 5, -1 / v["slope"]),
        ]
    )
    total = v["s"] * f[0] + v["b"] * f[1]
    matrix = np.linalg.inv([[np.sum(a * b / total**2) for a in f] for b in f])
    weights = np.array([found["Signal"], found["b"]])
    assert weights == pytest.approx(matrix @ f / total, abs=1e-9)
    assert weights.sum(axis=0) == pytest.approx(1, abs=1e-6)
    assert weights.sum(axis=1) == pytest.approx([v["s"], v["b"]])
    assert found.covariance == pytest.approx(matrix)
    assert "effective events" in repr(found)


def test_weights_line_up_with_events_outside_the_range():
    data = np.insert(DATA, [0, 700], [4.0, 6.0])
    fit = MODEL.fit({"mass": data})
    with pytest.raises(hf.DataError, match="line up"):
        hf.sweights(fit)
    with pytest.raises(hf.DataError, match="same order"):
        hf.sweights(fit, data[::-1])
    found = hf.sweights(fit, {"mass": data})
    assert found["Signal"] == pytest.approx(np.insert(hf.sweights(MODEL.fit(DATA))["Signal"], [0, 700], 0))
    events = found.events("Signal", {"index": np.arange(len(data))})
    assert events["index"].tolist() == [i for i in range(len(data)) if i not in (0, 701)]
    with pytest.raises(hf.DataError, match="weights for"):
        found.events("Signal", DATA)


def test_a_mixture_is_one_species_and_weights_multiply():
    wide = hf.Gaussian(MASS, mean=5.28, sigma=0.06)
    model = hf.Model(P("s", 500) * hf.Sum([PEAK, wide], fractions=[0.8]) + P("b", 1500) * FALL)
    own = np.random.default_rng(1).uniform(0.5, 2, len(DATA))
    fit = model.fit(hf.Events(DATA, weights=own))
    found = hf.sweights(fit)
    assert list(found.weights) == ["s", "b"]
    assert found["s"] + found["b"] == pytest.approx(own, abs=1e-5)
    assert found["s"].sum() == pytest.approx(fit.values["s"])


def test_weights_sum_to_the_yields_in_a_fitted_region():
    fit = MODEL.blind((5.4, 5.5)).fit(DATA)
    found = hf.sweights(fit, DATA)
    assert found["Signal"] + found["b"] == pytest.approx(1.0 * ((DATA < 5.4) | (DATA > 5.5)), abs=1e-5)
    assert found["b"].sum() == pytest.approx(fit.values["b"] - hf.yields_in(fit, (5.4, 5.5)).values["b"])


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: MODEL.fix(s=400).fit(DATA), "fixed, constrained"),
        (lambda: MODEL.fit(np.histogram(DATA, np.linspace(5, 5.6, 31))), "unbinned"),
        (lambda: hf.Model(FALL).fit(DATA), "with yields"),
        (lambda: hf.Model(P("a", 900) * FALL + P("b", 900) * FALL).fit(DATA), "apart"),
    ],
)
def test_refusals(fit, message):
    with pytest.raises(hf.HepfitError, match=message):
        hf.sweights(fit())


def lifetimes(rng, tau, size):
    return -tau * np.log1p(rng.random(size) * np.expm1(-10 / tau))


def assert_standard(fits):
    pulls = np.array([(fit.values["tau"] - 1.5) / fit.errors["tau"] for fit in fits])
    print(f"mean {pulls.mean():.3f}, width {pulls.std():.3f}")
    assert abs(pulls.mean()) < 3.5 / len(pulls) ** 0.5
    assert abs(pulls.std() - 1) < 3.5 / (2 * len(pulls)) ** 0.5


def test_pulls_with_weights_that_undo_an_efficiency():
    rng = np.random.default_rng(1)

    def fit():
        t = lifetimes(rng, 1.5, rng.poisson(8000))
        efficiency = 0.15 + 0.08 * t
        kept = rng.random(len(t)) < efficiency
        return LIFETIME.fit(hf.Events(t[kept], weights=1 / efficiency[kept]))

    assert_standard([fit() for _ in range(1000)])


def test_pulls_with_sweights_of_known_shapes():
    rng, model = np.random.default_rng(2), MODEL.fix(mean=5.28, sigma=0.03, slope=-2.0)

    def fit():
        s, b = rng.poisson([1000, 3000])
        mass = np.concatenate([PEAK.sample(s, rng=rng)["mass"], FALL.sample(b, rng=rng)["mass"]])
        t = np.concatenate([lifetimes(rng, 1.5, s), lifetimes(rng, 0.5, b)])
        return LIFETIME.fit(hf.sweights(model.fit(mass)).events("Signal", t))

    assert_standard([fit() for _ in range(1000)])
