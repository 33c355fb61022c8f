"""Bernstein enlargement, against reference values and likelihoods written out."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from reference_cases import assert_matches, load
from scipy import optimize, stats

import hepfit as hf

CASES = load("enlargement")
X = hf.Observable("x", 0, 1)
EDGES = np.linspace(0, 1, 21)
CENTRES = (EDGES[1:] + EDGES[:-1]) / 2
NOMINAL, COUNTS = (np.array(CASES[0]["inputs"][key], dtype=float) for key in ("template", "n"))
Q_SAT = CASES[0]["expected"]["q_sat"]
TEMPLATE, DATA = hf.Template(X, NOMINAL), hf.Histogram(COUNTS, EDGES)
N = hf.Parameter("n", 3000, bounds=(0, None))


def basis(t, order):
    return stats.binom.pmf(np.arange(order + 1), order, np.asarray(t)[:, None])


def deviance(fit, counts=COUNTS):
    return 2 * (fit.nll + stats.poisson.logpmf(counts, counts).sum())


def minimum(nll, start):
    return optimize.minimize(nll, start, method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-9, "maxfev": 9999})


@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_reference(case):
    given = case["inputs"]
    template, data = hf.Template(X, given["template"]), hf.Histogram(given["n"], EDGES)
    every = hf.enlarge(template, data, threshold=1, max_order=given["max_order"])
    assert_matches(case, q_sat=[s.goodness.statistic for s in every.steps], p_step=[s.p for s in every.steps[1:]])
    assert [step.goodness.dof for step in every.steps] == list(range(20, 13, -1))
    assert "max_order" in every.flags[0]
    result = hf.enlarge(template, data, threshold=given["threshold"], max_order=given["max_order"])
    assert result.order == case["expected"]["order"]
    assert result.model.nll(data) == pytest.approx(result.fit.nll)
    assert hf.Model(result.pdf).nll(data) == pytest.approx(result.fit.nll)
    assert result.to_dict()["order"] == result.order
    if result.order == 1:
        assert "still bad" in result.flags[0]
        assert "order 3 would fit" in result.flags[0]
    else:
        assert result.flags == ()


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize(
    "build",
    [
        lambda m: hf.BernsteinEnlarged(TEMPLATE, order=m),
        lambda m: N * hf.BernsteinEnlarged(TEMPLATE, order=m),
        lambda m: hf.BernsteinEnlarged(N * TEMPLATE, order=m),
    ],
    ids=["bare", "outside", "inside"],
)
def test_one_rate_however_it_is_written(build, order):
    fit = hf.Model(build(order)).fit(DATA)
    assert fit.valid
    assert len(fit.free) == order + 1
    assert deviance(fit) == pytest.approx(Q_SAT[order + 1], abs=1e-5)
    assert fit.values.get("n", COUNTS.sum()) == pytest.approx(COUNTS.sum())


def test_a_good_template_is_kept():
    result = hf.enlarge(TEMPLATE, hf.Histogram(NOMINAL.round(), EDGES))
    assert (result.order, result.pdf, result.flags) == (None, TEMPLATE, ())


def test_uneven_and_empty_bins_and_a_negative_end_coefficient():
    edges, contents = np.array([0, 0.2, 0.3, 0.35, 0.6, 0.9, 1]), np.array([0, 50, 80, 0, 90, 40.0])
    truth = [-0.2, 1.0, 2.0]
    data = hf.Histogram(contents * (basis((edges[1:] + edges[:-1]) / 2, 2) @ truth), edges)
    enlarged = hf.BernsteinEnlarged(hf.Template(X, (contents, edges)), order=2)
    fit = hf.Model(enlarged).fit(data)
    assert [c.evaluate(fit.values) for c in enlarged.coefficients] == pytest.approx(truth, abs=1e-5)
    assert hf.Model(N * enlarged).fit(data).nll == pytest.approx(fit.nll)


def test_regions_with_other_templates_share_the_shape_under_any_yield():
    other, truth = np.linspace(10, 30, 20), np.array([0.6, 1.7, 0.9])
    control = hf.BernsteinEnlarged(TEMPLATE, order=2)
    model = hf.Model({"cr": control, "sr": N * control.applied_to(hf.Template(X, other))})
    factors = basis(CENTRES, 2) @ truth
    fit = model.fit({"cr": hf.Histogram(NOMINAL * factors, EDGES), "sr": hf.Histogram(3 * other * factors, EDGES)})
    assert fit.valid
    assert [c.evaluate(fit.values) for c in control.coefficients] == pytest.approx(truth, abs=1e-5)
    assert fit.values["n"] == pytest.approx(3 * other @ factors)


@pytest.mark.parametrize("free_yield", [False, True])
def test_constrained_coefficients(free_yield):
    enlarged = hf.BernsteinEnlarged(TEMPLATE, order=2)
    pdf = N * enlarged if free_yield else enlarged
    fit = hf.Model(pdf, constraints=hf.coefficient_constraints(pdf, 0.1)).fit(DATA)

    def nll(beta):
        expected = NOMINAL * (basis(CENTRES, 2) @ beta)
        expected *= COUNTS.sum() / expected.sum() if free_yield else 1
        return -stats.poisson.logpmf(COUNTS, expected).sum() - stats.norm.logpdf(beta, 1, 0.1).sum()

    assert fit.valid
    assert fit.nll == pytest.approx(minimum(nll, np.ones(3)).fun, abs=1e-5)


@pytest.mark.parametrize(("modifier", "first"), [(hf.NormFactor("k"), 1), (hf.NormSys("xsec", 1.01), 0)])
def test_a_sample_in_two_channels_beside_a_signal(modifier, first):
    signal, control = 20 * stats.norm.pdf(CENTRES, 0.5, 0.05), np.linspace(900, 300, 10)
    model = hf.Model(
        {
            "sr": [hf.Sample("signal", signal, hf.NormFactor("mu")), hf.Sample("top", NOMINAL, modifier)],
            "cr": [hf.Sample("top", control, modifier)],
        },
        poi="mu",
    )
    truth = [0.6, 1.9, 1.3]
    data = {
        "sr": 0.7 * signal + NOMINAL * (basis(CENTRES, 2) @ truth),
        "cr": control * (basis(np.arange(0.05, 1, 0.1), 2) @ truth),
    }
    result = hf.enlarge("top", data, model=model)
    assert (result.steps[1].order, result.order, result.fit.valid) == (first, 2, True)
    assert result.fit.values["mu"] == pytest.approx(0.7, abs=1e-4)
    assert result.model.parameters["mu"].value == 1
    assert 0.7 < hf.CLsCalculator(result.model, data).upper_limit().observed < 2
    hf.plot.enlargement(result)
    plt.close("all")


def test_unbinned_shape_without_a_yield():
    shape = hf.Exponential(X, -2.0)
    events = hf.BernsteinEnlarged(shape, coefficients=[0.3, 2.0]).sample(2000, rng=1)["x"]
    result = hf.enlarge(shape, events)
    mean = stats.truncexpon.mean(2, scale=0.5)
    best = minimum(lambda a: -np.log((1 + a[0] * events) / (1 + a[0] * mean)).sum(), [1.0])
    assert result.steps[1].order == result.order == 1
    assert result.steps[1].statistic == pytest.approx(-2 * best.fun, abs=1e-5)
    assert len(hf.plot.enlargement(result).axes) == 2
    plt.close("all")


def test_unbinned_density_stays_non_negative():
    enlarged = hf.BernsteinEnlarged(hf.Uniform(X), order=1)
    fit = hf.Model(enlarged).fit([0.7, 0.8, 0.9, 0.95])
    assert enlarged.pdf([0.0, 1.0], fit) == pytest.approx([0, 2], abs=1e-5)


def test_along_one_of_two_observables():
    y, contents = hf.Observable("y", 0, 3), np.array([[1.0, 2, 3], [4, 5, 6]])
    enlarged = hf.BernsteinEnlarged(hf.Template([X, y], contents), coefficients=[0.0, 6.0], along=y)
    (found,) = hf.Model(enlarged).yields()["main"].values()
    assert found.ravel() == pytest.approx((contents * [1, 3, 5]).ravel())


def test_weighted_data_by_least_squares():
    data = hf.Histogram(COUNTS, EDGES, variances=2 * COUNTS)
    with pytest.raises(hf.HepfitError, match="weighted"):
        hf.enlarge(TEMPLATE, data)
    result = hf.enlarge(TEMPLATE, data, model=hf.Model(TEMPLATE).least_squares())
    errors = np.sqrt(2 * COUNTS)
    chi2 = [np.linalg.lstsq(basis(CENTRES, m) * (NOMINAL / errors)[:, None], COUNTS / errors)[1][0] for m in (0, 1)]
    assert result.steps[2].statistic == pytest.approx(chi2[0] - chi2[1])


def test_no_degree_of_freedom_left():
    result = hf.enlarge(hf.Template(X, [100, 100]), hf.Histogram([100, 300], [0, 0.5, 1]))
    assert result.order == 1
    assert any("order 2 could not be tested" in flag for flag in result.flags)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: hf.BernsteinEnlarged(TEMPLATE, order=-1), "order"),
        (lambda: hf.BernsteinEnlarged(TEMPLATE), "either"),
        (lambda: hf.BernsteinEnlarged(NOMINAL, order=1), "needs a PDF"),
        (lambda: hf.enlarge(TEMPLATE, DATA, threshold=5), "p-value"),
        (lambda: hf.enlarge("top", DATA), "model"),
        (lambda: hf.enlarge("top", DATA, model=hf.Model(TEMPLATE)), "neither a sample"),
        (lambda: hf.enlarge(N * TEMPLATE, DATA, max_order=0), "at least 1"),
        (lambda: hf.enlarge(hf.Template(X, NOMINAL * (CENTRES > 0.1)), DATA), "bin"),
        (
            lambda: hf.enlarge("a", [1, 2], model=hf.Model({"c": [hf.Sample("a", [1, 2], hf.ShapeFactor("f"))]})),
            "Shape",
        ),
        (
            lambda: hf.enlarge("a", [1, 2], model=hf.Model({"c": [hf.Sample("a", [-1, 2]), hf.Sample("b", [3, 3])]})),
            "negative",
        ),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(hf.HepfitError, match=cause):
        call()


def test_a_spline_with_a_rate_uncertainty_is_a_bare_template():
    spline = hf.SplineTemplate(X, (NOMINAL, EDGES), name="top").with_uncertainty(rate=0.01)
    result = hf.enlarge(spline, DATA)
    assert (result.order, result.fit.valid) == (2, True)
    assert result.steps[1].fit.values["top_beta0_rate"] == pytest.approx(COUNTS.sum() / NOMINAL.sum())


def test_unnamed_templates_share_a_correction_only_if_asked():
    first, other = hf.BernsteinEnlarged(TEMPLATE, order=1), hf.Template(X, NOMINAL[::-1])
    with pytest.raises(hf.ModelError, match=r"unnamed PDF.*applied_to"):
        hf.Model({"a": first, "b": hf.BernsteinEnlarged(other, order=1)})
    assert len(hf.Model({"a": first, "b": first.applied_to(other)}).fix(beta1_1=1.1).parameters) == 2
    named = [hf.BernsteinEnlarged(each, order=1, prefix="top") for each in (TEMPLATE, other)]
    assert len(hf.Model(named[0] + named[1]).parameters) == 2


def test_bare_counts_are_data():
    for counts in (COUNTS, COUNTS.astype(int).tolist()):
        assert hf.enlarge(TEMPLATE, counts).steps[0].goodness.statistic == pytest.approx(Q_SAT[0])


def test_enlarging_keeps_an_uncertain_rate_once():
    spline = hf.SplineTemplate(X, NOMINAL).with_uncertainty(rate={"r": 0.1})
    model = hf.enlarge(3000 * spline, DATA, threshold=1, max_order=1).model
    assert model.asimov({"r": 1})["main"].total == pytest.approx(3300)


def test_a_refused_modifier_comes_with_advice():
    model = hf.Model({"a": hf.Sample("top", [80, 40], hf.HistoSys("jes", up=[88, 42], down=[76, 30]))})
    with pytest.raises(hf.ModelError, match=r"HistoSys; leave that out.*SplineTemplate"):
        hf.enlarge("top", {"a": [80, 40]}, model=model)


@pytest.mark.parametrize("kind", [hf.Template, hf.SplineTemplate])
def test_an_empty_bin_is_no_degree_of_freedom(kind):
    filled = np.arange(20) % 7 != 3
    result = hf.enlarge(kind(X, NOMINAL * filled), COUNTS * filled, threshold=1, max_order=2)
    assert [step.goodness.dof for step in result.steps] == [17, 16, 15, 14]
