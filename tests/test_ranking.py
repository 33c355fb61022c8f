"""Pulls, rankings and breakdowns, against the closed forms of linear Gaussian models and against MIGRAD."""

import json

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import hepfit as hf
from hepfit.cli import main

# Three Gaussian bins that are linear in (mu, a, b).
DESIGN = np.array([[10.0, 4.0, 1.0], [3.0, 9.0, -6.0], [0.0, 5.0, 8.0]])
COUNTS, MEASURED = np.array([120.0, 95.0, 110.0]), np.array([0.2, -0.1])
INDEPENDENT, CORRELATED = np.diag([4.0, 0.25]), np.array([[4.0, 0.6], [0.6, 0.25]])


def linear(prior):
    """The model, its data, and the exact estimate and covariance."""
    mu, a, b = (hf.Parameter(name, 0.0) for name in ("mu", "a", "b"))
    channels = {f"c{i}": 100 + k[0] * mu + k[1] * a + k[2] * b for i, k in enumerate(DESIGN.tolist())}
    model = hf.Model(channels, constraints=[hf.CorrelatedConstraint([a, b], MEASURED, prior)], poi="mu")
    precision = np.pad(np.linalg.inv(prior), (1, 0))
    covariance = np.linalg.inv(DESIGN.T / COUNTS @ DESIGN + precision)
    best = covariance @ (DESIGN.T @ (1 - 100 / COUNTS) + precision @ [0, *MEASURED])
    return model.least_squares(), dict(zip(channels, COUNTS, strict=True)), best, covariance


def counting(constraint, bounds=(0, None)):
    mu, b = hf.Parameter("mu", 1.0, bounds=(0, 2)), hf.Parameter("b", 9.0, bounds=bounds)
    return hf.Model(6 * mu + b, constraints=[constraint(b)], poi="mu")


def impacts(result):
    return np.array([result.postfit_up, result.postfit_down, result.prefit_up, result.prefit_down])


@pytest.mark.parametrize("prior", [INDEPENDENT, CORRELATED])
def test_ranking_of_a_linear_model(prior):
    model, data, best, covariance = linear(prior)
    result = hf.ranking(model, data)
    before, after = np.sqrt(prior.diagonal()), np.sqrt(covariance.diagonal()[1:])
    post, pre = covariance[0, 1:] / after, covariance[0, 1:] / after**2 * before
    order = np.argsort(-abs(post))
    assert result.names == tuple(np.array(["a", "b"])[order])
    assert (result.best_fit, result.error**2) == approx((best[0], covariance[0, 0]))
    assert result.pulls == approx(((best[1:] - MEASURED) / before)[order])
    assert result.constraints == approx((after / before)[order])
    assert impacts(result) == approx(np.array([post, -post, pre, -pre])[:, order])
    pulls = hf.pulls(model.fit(data))
    assert pulls.names == ("a", "b")
    assert pulls.pulls[order] == approx(result.pulls)


@pytest.mark.parametrize("observed", [3, 60])
@pytest.mark.parametrize(
    ("constraint", "up", "down"),
    [
        (lambda b: hf.GaussianConstraint(b, 9, 2), 11, 7),
        (lambda b: hf.PoissonConstraint(b, 36, tau=4), 10.5, 7.5),
        (lambda b: hf.LogNormalConstraint(b, 9, 1.5), 13.5, 6),
    ],
)
def test_each_kind_of_constraint_with_the_signal_beyond_its_bounds(constraint, up, down, observed):
    result = hf.ranking(counting(constraint), observed)
    assert result.best_fit == approx((observed - 9) / 6)
    assert (result.pulls[0], result.constraints[0]) == approx((0, 1), abs=1e-3)
    assert impacts(result)[:, 0] == approx([(9 - up) / 6, (9 - down) / 6] * 2, abs=1e-3)


def test_pulls_refer_to_the_measurements_in_the_data():
    model = counting(lambda b: hf.GaussianConstraint(b, 9, 2))
    assert hf.pulls(model.fit(model.asimov({"b": 14.0}))).pulls == approx([0], abs=1e-5)


def test_a_shift_stops_at_a_bound():
    result = hf.ranking(counting(lambda b: hf.GaussianConstraint(b, 9, 2), bounds=(8, None)), 21)
    assert impacts(result)[:, 0] == approx([-2 / 6, 1 / 6] * 2, abs=1e-4)
    assert result.flags == ("shifted only as far as a bound: 'b'",)


def test_a_parameter_at_its_bound_moves_only_inwards():
    result = hf.ranking(counting(lambda b: hf.GaussianConstraint(b, 7, 2), bounds=(9, None)), 21)
    assert impacts(result)[:, 0] == approx([np.nan, np.nan, -2 / 6, np.nan], nan_ok=True)
    assert result.pulls == approx([1])
    assert "at a bound: 'b'" in result.flags


def test_an_unconstrained_parameter_has_only_postfit_impacts():
    mu, b = hf.Parameter("mu", 1.0), hf.Parameter("b", 9.0)
    model, data = hf.Model({"on": 6 * mu + b, "off": b}, poi="mu"), {"on": 36, "off": 9}
    assert impacts(hf.ranking(model, data))[:, 0] == approx([-0.5, 0.5, np.nan, np.nan], nan_ok=True, abs=1e-4)
    fit = model.fit(data)
    assert hf.pulls(fit).names == ()
    assert hf.systematics(fit).statistical == approx(fit.errors["mu"], rel=1e-4)
    part = hf.systematics(fit, "b")["b"]
    assert (part.quadrature, part.shift, part.covariance) == approx((0.5, np.nan, np.nan), nan_ok=True, abs=1e-4)


def test_a_model_without_nuisance_parameters():
    assert hf.ranking(hf.Model(6 * hf.Parameter("mu", 1.0) + 9, poi="mu"), 21).names == ()


def test_an_impossible_refit_is_flagged():
    mu, b = hf.Parameter("mu", 1.0), hf.Parameter("b", 1.0)
    model = hf.Model({"on": 6 * mu + b, "off": b}, constraints=[hf.GaussianConstraint(b, 1, 5)], poi="mu")
    result = hf.ranking(model, {"on": 21, "off": 2})
    assert np.isnan(result.prefit_down[0])
    assert result.prefit_up == approx([-5 / 6])
    assert result.flags == ("a refit FAILED, so an impact is missing: 'b'",)


def test_a_lower_minimum_met_by_a_refit_becomes_the_best_fit():
    mu, a = hf.Parameter("mu", 1.0), hf.Parameter("a", 1.0, bounds=(-2, 2))
    channels = {"on": 6 * mu + 20 + a, "off": 100 + hf.formula("90 * exp(-20 * a**2)", a=a)}
    model = hf.Model(channels, constraints=[hf.GaussianConstraint(a, 1, 1)], poi="mu")
    data = {"on": 30, "off": 150}
    lowest = min((model.fit(data, start={"a": start}) for start in (-0.2, 0.2, 1.5)), key=lambda fit: fit.nll)
    assert model.fit(data).nll > lowest.nll + 1
    assert hf.ranking(model, data).values == approx([lowest.values["a"]], abs=1e-4)


@pytest.mark.parametrize("name", ["atlas_sbottom_a_1200_1150_60", "atlas_1lbb", "atlas_ttbar_ljets"])
def test_published_rankings_agree_with_separate_minuit_fits(published, name):
    model, data, _ = published(name)
    result = hf.ranking(model, data)
    assert not any("FAILED" in flag for flag in result.flags)
    model = model.replace(model.parameters[model.poi].replace(bounds=(None, None)))
    best = model.fit(data)
    for row in (0, *np.random.default_rng(1).integers(1, len(result.names), 1)):
        nuisance = result.names[row]
        constraint = model.constraints.get(nuisance)
        width = np.nan if constraint is None or constraint.family != "normal" else constraint.scale
        for move, impact in zip(np.outer([result.errors[row], width], [1, -1]).flat, impacts(result), strict=True):
            if not np.isnan(move):
                start = {key: best.values[key] for key in best.free if key != nuisance}
                refit = model.fix({nuisance: best.values[nuisance] + move}).fit(data, start=start, minimizer="minuit")
                assert impact[row] == approx(refit.values[model.poi] - result.best_fit, abs=0.005 * result.error)


def test_workers_give_the_same_ranking(published):
    model, data, _ = published("atlas_sbottom_a_1200_1150_60")
    alone, shared = hf.ranking(model, data), hf.ranking(model, data, n_jobs=2)
    assert impacts(shared) == approx(impacts(alone), nan_ok=True, abs=1e-9)


@pytest.mark.parametrize("prior", [INDEPENDENT, CORRELATED])
def test_three_sizes_in_a_linear_model(prior):
    model, data, _, covariance = linear(prior)
    result = hf.systematics(model.fit(data))
    responses = np.linalg.solve(prior, covariance[0, 1:])
    for i, name in enumerate("ab"):
        before, after, part = np.sqrt(prior[i, i]), np.sqrt(covariance[i + 1, i + 1]), result[name]
        assert part.quadrature == approx(abs(covariance[0, i + 1]) / after)
        assert part.quadrature / part.shift == approx(after / before)
        assert part.covariance == approx(abs(responses[i]) * before)
    assert result.statistical == approx((DESIGN[:, 0] ** 2 / COUNTS).sum() ** -0.5)
    assert np.hypot(result.statistical, result.combined.quadrature) == approx(result.total)
    from_counts = ((DESIGN @ covariance[0]) ** 2 / COUNTS).sum()
    assert result.combined.covariance**2 + from_counts == approx(result.total**2)


@pytest.mark.parametrize(
    "constraint", [lambda b: hf.GammaConstraint(b, 9, 3), lambda b: hf.LogNormalConstraint(b, 9, 2)]
)
def test_covariance_impacts_of_other_constraints(constraint):
    result = hf.systematics(counting(constraint).fit(16))
    assert result["b"].covariance == approx(np.sqrt(result.total**2 - 16 / 36), rel=1e-3)


def test_groups_by_name_pattern_and_modifier(published):
    model, data, _ = published("atlas_ttbar_ljets")
    fit, (modifier, bins) = model.fit(data), next(iter(model.groups.items()))
    result = hf.systematics(fit, {"model": ["ttbar_*", "Lumi"], "bins": modifier, "one": bins[0]})
    assert set(result["model"].parameters) == {name for name in fit.free if name.startswith("ttbar_")} | {"Lumi"}
    assert (result["bins"].parameters, result["one"].parameters) == (bins, bins[:1])
    assert set(result.remaining.parameters) == set(result.combined.parameters) - {*result["model"].parameters, *bins}
    fixed = model.fix({name: fit.values[name] for name in result["model"].parameters}).fit(data)
    assert np.hypot(fixed.errors[model.poi], result["model"].quadrature) == approx(result.total, rel=1e-3)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"g": "z*"}, "group 'g': no free nuisance parameter named 'z"),
        ({"g": []}, "no members"),
        (["mu"], "no free nuisance parameter named 'mu'"),
        ({"g": 3}, "non-empty string"),
        (["a", "a"], "repeated"),
    ],
)
def test_bad_groups(groups, message):
    model, data, *_ = linear(INDEPENDENT)
    with pytest.raises(hf.ModelError, match=message):
        hf.systematics(model.fit(data), groups)


def test_a_signal_at_its_bound_has_no_breakdown():
    with pytest.raises(hf.FitError, match="'mu' has no error in this fit: at a bound"):
        hf.systematics(counting(lambda b: hf.GaussianConstraint(b, 9, 2)).fit(3))


def test_command(tmp_path, capsys):
    signal = {"name": "s", "data": [6.0], "modifiers": [{"name": "mu", "type": "normfactor", "data": None}]}
    modifiers = [
        {"name": "mc", "type": "shapesys", "data": [3.0]},
        {"name": "xs", "type": "normsys", "data": {"hi": 1.1, "lo": 0.9}},
    ]
    workspace = {
        "channels": [{"name": "c", "samples": [signal, {"name": "b", "data": [9.0], "modifiers": modifiers}]}],
        "observations": [{"name": "c", "data": [21.0]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    (path := tmp_path / "workspace.json").write_text(json.dumps(workspace))
    assert main(["ranking", str(path), "--top", "1"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["names"], document["prefit_up"]) == (["mc[0]"], approx([-0.5], abs=1e-4))
    assert main(["ranking", str(path), "--jobs", "0"]) == 2
