"""Profiles with several valleys, edges where the model ends, and weights of any unit."""

import numpy as np
import pytest
from scipy import optimize, stats

import hepfit as hf

P = hf.Parameter
MASS = hf.Observable("m", 100, 160)
FALLING = hf.Exponential(MASS, P("slope", -0.03))
EVENTS = FALLING.sample(1000, rng=1)


def test_interference_gives_the_outermost_ends():
    mu = P("mu", 1.0, bounds=(0, None))
    model = hf.Model(100 + 10 * mu - 30 * np.sqrt(mu), poi="mu")
    expected = optimize.brentq(lambda n: 2 * (n - 100 + 100 * np.log(100 / n)) - stats.chi2.ppf(0.95, 1), 100, 200)
    upper = ((30 + np.sqrt(900 + 40 * (expected - 100))) / 20) ** 2
    interval, limit = hf.ProfileCalculator(model, 100).interval(0.95), hf.CLsCalculator(model, 100).upper_limit()
    assert list(interval) == pytest.approx([0, upper], rel=1e-5)
    assert limit.expected[2] == pytest.approx(upper, rel=1e-5)
    assert limit.observed > 9
    assert any("gaps" in flag for flag in interval.flags)
    assert any("gaps" in flag for flag in limit.flags)


def test_a_limit_needs_a_definite_signal():
    peak = hf.Gaussian(MASS, P("mh", 124.0, bounds=(105, 155)), 2.0)
    model = hf.Model(P("s", 20, bounds=(0, None)) * peak + P("b", 1000) * FALLING, poi="s")
    with pytest.raises(hf.ModelError, match="'mh' is free"):
        hf.CLsCalculator(model, EVENTS).upper_limit()
    constrained = model.replace(constraints=[hf.GaussianConstraint(model.parameters["mh"], 124, 0.01)])
    fixed = hf.CLsCalculator(model.fix(mh=124), EVENTS).upper_limit().observed
    assert hf.CLsCalculator(constrained, EVENTS).upper_limit().observed == pytest.approx(fixed, rel=1e-3)
    interval = hf.ProfileCalculator(model, EVENTS, poi="mh").interval(0.9999)
    assert np.isinf(interval.upper) or any("undefined beyond" in flag for flag in interval.flags)


@pytest.mark.parametrize("weight", [1e-4, 0.5, 100])
@pytest.mark.parametrize("binned", [True, False])
def test_a_weighted_channel_beside_a_plain_one(weight, binned):
    mu, a, flat = P("mu", 1.0), P("a", 1.0), hf.Uniform(MASS)

    def significance(w):
        events = hf.Events({"m": np.linspace(101, 159, 130)}, weights=np.full(130, w))
        data = {"SR": events.histogram({"m": [100, 160]}) if binned else events, "CR": 100}
        model = hf.Model({"SR": w * (10 * mu + 100 * a) * flat, "CR": 100 * a}, poi="mu")
        return hf.ProfileCalculator(model, data).significance().z

    on_off = np.sqrt(2 * (130 * np.log(130 / 115) + 100 * np.log(100 / 115)))
    assert significance(weight) == pytest.approx(on_off, rel=1e-4)


def test_blinding_twice_blinds_both():
    model = hf.Model(P("b", 1000) * FALLING)
    twice = model.blind((120, 125)).blind((125, 130)).restrict((100, 160))
    assert twice.fit(EVENTS).values["b"] == pytest.approx(model.blind((120, 130)).fit(EVENTS).values["b"])


def test_an_envelope_is_no_more_sensitive_than_the_function_that_is_true():
    signal, bent = P("s", 20) * hf.Gaussian(MASS, 125, 2), hf.Chebyshev(MASS, [P("c1", -0.8), P("c2", 0.17)])
    alone, either = (
        hf.AsimovCalculator(hf.Model(signal + P("b", 1000) * shape, poi="s")).upper_limit().expected
        for shape in (bent, hf.Envelope([bent, FALLING]))
    )
    assert (np.array(either) >= np.array(alone) * (1 - 1e-6)).all()


def test_a_negative_density_is_an_error_that_names_the_pdf():
    line = hf.Chebyshev(MASS, [2.0], name="sloped")
    model = hf.Model(P("n", 100) * line)
    for call in (lambda: line.pdf([100, 130]), lambda: model.fit([130.0, 150]), model.generate, model.asimov):
        with pytest.raises(hf.ModelError, match=r"sloped.*negative"):
            call()


def test_a_morph_of_noisy_templates_ends_in_the_lowest_ripple():
    binned, m = hf.Observable("x", 115, 135, bins=100), P("m", 122.0, bounds=(120, 130))
    rng = np.random.default_rng(0)
    references = {k: hf.Template(binned, np.histogram(rng.normal(k, 1.5, 600), binned.bins)) for k in (120, 130)}
    model = hf.Model(P("s", 300) * hf.Morph(m, references) + 300 * hf.Uniform(binned))
    for seed in range(10):
        data = model.generate({"m": 125}, rng=seed)
        assert model.fit(data).nll <= model.fit(data, start={"m": 125}).nll + 1e-6


@pytest.mark.parametrize("slope", [1.00001, 1.01, 30.0])
def test_a_negative_density_is_not_cured_by_a_vanishing_yield(slope):
    with pytest.raises(hf.ModelError, match="negative"):
        hf.Model(P("n", 100) * hf.Chebyshev(MASS, [slope])).fit([135.0, 150])
