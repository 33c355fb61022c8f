"""Contours against exact regions and iminuit."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from iminuit import Minuit
from scipy import special, stats

import hepfit as hf

P = hf.Parameter
A, B, C = P("a", 0.3), P("b", 0.2), P("c", 0.1)


def gaussian_fit(*terms):
    """A likelihood that is the sum of the squares of `terms`, and so is known exactly."""
    # The last count has a parameter of its own, so it says nothing about the others.
    free = P("rest", 100.0) + 0 * sum(terms)
    constraints = [hf.GaussianConstraint(term, 0.0, 1.0, name=f"t{i}") for i, term in enumerate(terms)]
    return hf.Model(free, constraints=constraints).fit(100)


def test_exact_ellipse_with_a_nuisance_parameter():
    design = np.array([[1e3, 2e-3, 1], [0, 1e-3, -1], [500, 0, 2]])
    found = hf.contour(gaussian_fit(*(r[0] * A + r[1] * B + r[2] * C for r in design.tolist())), "a", B)
    form = np.linalg.inv(np.linalg.inv(design.T @ design)[:2, :2])
    assert not found.flags
    for cl, (line,) in found.curves.items():
        assert np.vecdot(line @ form, line) == pytest.approx(stats.chi2.ppf(cl, 2), rel=1e-5)
        assert (line[0] == line[-1]).all()


def test_against_mncontour():
    x = hf.Observable("x", -10, 10)
    model = hf.Model(P("s", 25) * hf.Gaussian(x, mean=P("m", 0), sigma=P("w", 1.0)) + P("b", 40) * hf.Uniform(x))
    data = np.array(model.generate(rng=3))

    def nll(s, m, w, b):
        area = w * (2 * np.pi) ** 0.5 * (special.ndtr((10 - m) / w) - special.ndtr((-10 - m) / w))
        return s + b - np.log(s * np.exp(-0.5 * ((data - m) / w) ** 2) / area + b / 20).sum()

    minuit = Minuit(nll, s=25, m=0, w=1, b=40)
    minuit.errordef, minuit.limits["w"], minuit.limits["s", "b"] = 0.5, (0.1, 5), (1, 200)
    theirs = np.array(minuit.migrad().mncontour("s", "w", cl=0.683, size=12))
    fit = model.fit(data)
    found = hf.contour(fit, "s", "w", cl=0.683, rays=200)
    ours, theirs = (
        ((line - found.best_fit) / [fit.errors["s"], fit.errors["w"]]) @ [1, 1j]
        for line in (found.curves[0.683][0], theirs)
    )
    radii = np.interp(np.angle(theirs), np.angle(ours), abs(ours), period=2 * np.pi)
    assert radii == pytest.approx(abs(theirs), rel=0.01)


@pytest.mark.parametrize("bound", [-0.5, 0.25])
def test_region_cut_by_a_bound(bound):
    found = hf.contour(gaussian_fit(A.replace(bounds=(bound, None)), B), "a", "b", cl=0.9)
    (line,) = found.curves[0.9]
    level = stats.chi2.ppf(0.9, 2) + max(bound, 0) ** 2
    on_bound = line[:, 0] < bound + 1e-9
    assert (line[~on_bound] ** 2).sum(axis=1) == pytest.approx(level, rel=1e-5)
    assert line[:, 0].min() == pytest.approx(bound)
    assert line[line[:, 0] < bound + 0.01, 1].max() == pytest.approx((level - bound**2) ** 0.5, rel=0.005)
    assert "cut by the bound a" in found.flags[0]


def test_region_cut_where_the_density_reaches_zero():
    x = hf.Observable("x", -1, 1)
    model = hf.Model(hf.Polynomial(x, coefficients=[P("a", 0.6), P("b", 0.1)]))
    data = np.linspace(-0.6, 0.95, 20)
    fit = model.fit(data)
    found = hf.contour(fit, "a", "b", cl=0.683)
    a, b = found.curves[0.683][0].T
    rise = 2 * (-np.log((1 + np.outer(data, a) + np.outer(data**2, b)) / (2 + 2 * b / 3)).sum(axis=0) - fit.nll)
    at_end = 1 - a + b
    assert at_end.min() > -1e-3
    assert rise[at_end > 1e-3] == pytest.approx(stats.chi2.ppf(0.683, 2), rel=1e-3)
    assert "reaches zero" in found.flags[0]
    assert not found.doubts


def test_banana_is_scanned_on_a_grid():
    found = hf.contour(gaussian_fit(A, B - 2 * A**2), "a", "b", cl=0.954)
    (line,) = found.curves[0.954]
    a, b = line.T
    assert "grid" in found.method
    assert not found.doubts
    assert np.hypot(a, b - 2 * a**2) == pytest.approx(stats.chi2.ppf(0.954, 2) ** 0.5, abs=0.05)
    assert (line[0] == line[-1]).all()


def test_open_region_is_flagged_and_left_open():
    found = hf.contour(gaussian_fit(2 * np.tanh(A), B), "a", "b")
    assert [doubt for doubt in found.doubts if "open" in doubt] == [
        "the 95.4% region is open: it goes on beyond the edge of the grid"
    ]
    assert [len(lines) for lines in found.curves.values()] == [1, 2]
    plt.switch_backend("Agg")
    plot = hf.plot.contour(found)
    assert "open" in plot.ax.get_title("left")
    assert np.isnan(plot.ax.lines[2].get_xdata()).sum() == 2
    plt.close("all")


def test_a_grid_finds_islands():
    fit = gaussian_fit(A**2 - 25, B)
    found = hf.contour(fit, "a", "b", cl=0.683, grid=(np.linspace(-6, 6, 241), np.linspace(-2, 2, 21)))
    assert sorted(round(line[:, 0].mean()) for line in found.curves[0.683]) == [-5, 5]


def test_weights_are_corrected():
    x = hf.Observable("x", -10, 10)
    model = hf.Model(hf.Gaussian(x, mean=P("m", 0), sigma=P("w", 1.0)))
    values = np.array(model.generate(size=200, rng=1))
    plain, weighted = (
        hf.contour(model.fit(data), "m", "w", cl=0.683) for data in (values, hf.Events(values, weights=np.full(200, 7)))
    )
    # The sandwich estimates the information anew, which differs by the sample's kurtosis.
    assert np.ptp(weighted.curves[0.683][0], axis=0) == pytest.approx(np.ptp(plain.curves[0.683][0], axis=0), rel=0.2)
    rng = np.random.default_rng(2)
    values = rng.normal(size=20_000)
    fit = model.fit(hf.Events(values, weights=rng.exponential(size=20_000) * (1 + values**2)))
    found = hf.contour(fit, "m", "w", cl=0.683, rays=8)
    offsets = found.curves[0.683][0] - found.best_fit
    assert np.vecdot(offsets @ np.linalg.inv(fit.covariance), offsets) == pytest.approx(2.298, rel=0.04)
    assert "weights" in found.method


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (("a", "a"), {}, "different"),
        (("a", "z"), {}, "no free parameter"),
        (("a", "b"), {"cl": 68}, "between 0 and 1"),
        (("a", "b"), {"rays": 2}, "at least 8"),
        (("a", "b"), {"grid": 30}, "pair of arrays"),
    ],
)
def test_bad_input(names, options, message):
    with pytest.raises(hf.ModelError, match=message):
        hf.contour(gaussian_fit(A, B), *names, **options)
