"""The numbers drawn for a search, and those of its tutorials."""

import dataclasses
import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import ndimage, optimize, stats

import hepfit as hf

NAME = "$m_^"
X = hf.Observable("x", 0, 20, bins=40)
PEAK = hf.Gaussian(X, hf.Parameter(NAME, 8.0, fixed=True), hf.Parameter("w", 0.6, fixed=True))
MODEL = hf.Model(hf.Parameter("s", 100) * PEAK + 10_000 * hf.Uniform(X), poi="s")
COUNTS = np.random.default_rng(4).poisson(250 + 100 * np.diff(stats.norm.cdf(np.linspace(0, 20, 41), 8, 0.6)))
DATA = hf.Histogram(COUNTS, np.linspace(0, 20, 41))
MASSES = np.linspace(2, 18, 33)
SCATTERED = [(12.0, 0.5), (8.0, 0.7), (3.0, 1.1), (7.5, 1.3)]


pytestmark = pytest.mark.usefixtures("offscreen")


def true_z(mass, width=0.6, *, asimov=False):
    shape = np.diff(stats.norm.cdf(np.linspace(0, 20, 41), mass, width))
    shape /= shape.sum()
    n = 250 + 100 * shape if asimov else COUNTS
    best = optimize.minimize_scalar(lambda s: s - n @ np.log1p(s * shape / 250), bounds=(0, 500), method="bounded")
    return np.sqrt(max(-2 * best.fun, 0))


def search(**scan):
    return hf.LEECalculator(MODEL, DATA, scan={NAME: MASSES} | scan, rng=1)


def family():
    models = {(mass, width): MODEL.fix({NAME: mass, "w": width}) for mass, width in SCATTERED}
    return hf.LEECalculator(models, DATA, scan=[NAME, "w"], rng=1)


def lines(plot):
    plot.savefig(io.BytesIO())
    return {line.get_label(): line for line in plot.ax.lines}


@pytest.mark.parametrize("scan", [{}, {NAME: MASSES[::-1]}, {"w": [0.6]}])
def test_local_p_against_a_likelihood_written_out(scan):
    plot = hf.plot.local_p(search(**scan).local_scan())
    drawn = lines(plot)
    for label, asimov in (("Observed", False), ("Expected for a signal there", True)):
        assert drawn[label].get_xdata() == pytest.approx(MASSES)
        assert stats.norm.isf(drawn[label].get_ydata()) == pytest.approx(
            [true_z(mass, asimov=asimov) for mass in MASSES], abs=2e-3
        )
    ((mass, p),) = drawn["Largest excess"].get_xydata()
    assert stats.norm.isf(p) == pytest.approx(true_z(mass), abs=1e-3)
    assert plot.ax.get_ylim()[0] < p <= drawn["Observed"].get_ydata().min()
    assert (plot.ax.get_yscale(), plot.ax.get_xlabel()) == ("log", NAME)
    levels = {text.get_text(): text.xy[1] for text in plot.ax.texts}
    assert [levels[rf"${n}\sigma$"] for n in (1, 2, 3)] == pytest.approx([0.158655, 0.0227501, 0.0013499], rel=1e-5)


def test_failed_points_leave_gaps_and_a_lone_point_is_a_dot():
    scan, ax = search().local_scan(), plt.subplot()
    failed = np.isin(np.arange(33), [5, 7])
    plot = hf.plot.local_p(dataclasses.replace(scan, z=np.where(failed, np.nan, scan.z)), expected=False, ax=ax)
    drawn = lines(plot)
    assert plot.ax is ax
    assert "Expected for a signal there" not in drawn
    assert np.array_equal(np.isnan(drawn["Observed"].get_ydata()), failed)
    assert np.flatnonzero(drawn["Observed"].get_markevery()).tolist() == [6]


def test_a_p_value_that_underflows_leaves_a_usable_axis():
    plot = hf.plot.local_p(hf.LEECalculator(MODEL, MODEL.asimov({"s": 3000}), scan={NAME: MASSES}).local_scan())
    assert lines(plot)["Observed"].get_ydata().min() == 0
    assert 0 < plot.ax.get_ylim()[0] < stats.norm.sf(30)


def test_map_of_an_unsorted_grid():
    scan = search(**{NAME: [9.0, 7.0, 8.0]}, w=[1.0, 0.5]).local_scan()
    failed = np.array([[True, False], [False, False], [False, False]])
    plot = hf.plot.local_p(dataclasses.replace(scan, z=np.where(failed, np.nan, scan.z)))
    assert lines(plot)["Largest excess"].get_xydata().tolist() == [[scan.at[NAME], scan.at["w"]]]
    truth = np.array([[true_z(mass, width) for mass in (7, 8, 9)] for width in (0.5, 1)])
    truth[1, 2] = np.nan
    assert plot.ax.collections[0].get_array().filled(np.nan) == pytest.approx(truth, abs=2e-3, nan_ok=True)


def test_scattered_family():
    truth = np.array([true_z(*point) for point in SCATTERED])
    (discs,) = hf.plot.local_p(family().local_scan()).ax.collections
    assert np.array_equal(discs.get_offsets(), SCATTERED)
    assert discs.get_array().tolist() == pytest.approx(truth, abs=2e-3)
    (discs,) = hf.plot.upcrossings(family().significance(toys=10), toys=0).ax.collections
    assert np.array_equal(discs.get_array(), truth**2 > 0.5)


def test_upcrossings_are_marked_where_the_curve_rises_through_the_level():
    result = dataclasses.replace(
        search().significance("observed"),
        values={NAME: np.arange(7.0)},
        observed=np.array([2, 0, 1, 0, np.nan, 3, 0]),
        scans=np.array([[0, 2, 0, 0, 0.25, 0.75, 0]]),
    )
    plot = hf.plot.upcrossings(result)
    drawn = lines(plot)
    assert drawn["Observed, upcrossings"].get_xydata().tolist() == [[1.5, 0.5]]
    assert drawn["Toy 1, upcrossings"].get_xydata().tolist() == [[0.25, 0.5], [4.5, 0.5]]
    labels = [text.get_text() for text in plot.ax.get_legend().get_texts()]
    assert labels == ["Observed: 1 upcrossing", "Toy 1: 2 upcrossings", "Level 0.5"]


def test_the_marks_are_those_that_the_calculator_counted():
    result = search().significance(toys=10)
    drawn = lines(hf.plot.upcrossings(result, toys=10))
    assert np.mean([len(drawn[f"Toy {n}, upcrossings"].get_xdata()) for n in range(1, 11)]) == result.upcrossings
    mass, q0 = drawn["Observed"].get_data()
    assert np.sqrt(q0) == pytest.approx([true_z(each) for each in mass], abs=2e-3)


def test_excursion_sets():
    result = search(w=[0.5, 0.7, 0.9]).significance(toys=10)
    plot = hf.plot.upcrossings(result, toys=2)
    plot.savefig(io.BytesIO())
    for ax, q0 in zip(plot.axes, [result.observed, *result.scans[:2]], strict=True):
        above = q0 > 0.5
        assert np.array_equal(ax.collections[0].get_array(), above.T)
        lakes = ndimage.label(np.pad(~above, 1, constant_values=True), np.ones((3, 3)))[1] - 1
        assert ax.get_title().endswith(f"Euler characteristic {ndimage.label(above)[1] - lakes}")
    ax = plt.figure().add_subplot()
    assert hf.plot.upcrossings(result, ax=ax).axes == (ax,)


def test_bad_input():
    scan, result = search().local_scan(), search().significance("observed")
    with pytest.raises(hf.HepfitError, match="local_scan"):
        hf.plot.local_p(result)
    with pytest.raises(hf.HepfitError, match="significance"):
        hf.plot.upcrossings(scan)
    with pytest.raises(hf.HepfitError, match="toys"):
        hf.plot.upcrossings(result, toys=-1)
    with pytest.raises(hf.HepfitError, match="one or two coordinates"):
        hf.plot.local_p(dataclasses.replace(scan, values=dict.fromkeys("abc", MASSES)))


def tutorial_shapes(mass, slope):
    edges = np.linspace(100, 160, 61)
    shapes = np.diff([stats.norm.cdf(edges, mass, 2), np.exp(slope * edges)])
    return shapes / shapes.sum(axis=1, keepdims=True)


def tutorial_fit(counts, mass, signal):
    """-2 ln L with the background profiled, and that background."""

    def deviance(x):
        expected = [signal, 10_000 * x[0]] @ tutorial_shapes(mass, x[1] / 30)
        return 2 * np.sum(expected - counts + counts * np.log(counts / expected))

    best = optimize.minimize(deviance, [1, -0.9], method="Nelder-Mead", options={"fatol": 1e-8, "xatol": 1e-6})
    return best.fun, 10_000 * best.x[0] * tutorial_shapes(mass, best.x[1] / 30)[1]


def tutorial_counts(found):
    (histogram,) = found["data"].values()
    return histogram.counts


def test_bump_search_tutorial(tutorial):
    found, _, directory = tutorial("12_bump_search.py")
    counts, result, brute = tutorial_counts(found), found["result"], found["brute"]
    best = optimize.minimize(lambda x: tutorial_fit(counts, *x)[0], [125, 120], method="Powell")
    null, background = tutorial_fit(counts, 125, 0)
    assert result.local.q0 == pytest.approx(null - best.fun, abs=2e-3)
    assert [result.at["mh"], found["fit"].values["mh"]] == pytest.approx([best.x[0]] * 2, abs=0.01)

    # Rice's formula: a unit Gaussian field rises through z at the rate exp(-z^2 / 2) / 2 pi along its path.
    nuisances = np.sqrt(background)[:, None] * np.vander(np.arange(60), 2)
    signals = np.array([tutorial_shapes(mass, -0.03)[0] / np.sqrt(background) for mass in np.linspace(106, 154, 500)])
    signals -= signals @ nuisances @ np.linalg.pinv(nuisances)
    signals /= np.linalg.norm(signals, axis=1, keepdims=True)
    rate = np.linalg.norm(np.diff(signals, axis=0), axis=1).sum() / (2 * np.pi)
    truth = result.local.p + rate * np.exp(-result.local.q0 / 2)
    assert abs(result.p - truth) < result.p_error
    assert abs(brute.p - truth) < 3 * np.sqrt(truth / brute.toys)
    assert found["global_p"](result.local.q0) == pytest.approx(result.p)
    assert found["slope"] == pytest.approx(np.sqrt(2 * np.pi) * rate, rel=0.15)
    assert (np.diff(found["trials"][:4]) > 0).all()

    for level in (1, 4, 9):
        half = stats.chi2.sf(level, 1) / 2
        assert abs(found["fixed"].tail(level).p - half) < 3 * np.sqrt(half / 20_000)
        assert found["floating_tail"]([level])[0] > stats.chi2.sf(level, 2)
    assert len(list(directory.glob("*.png"))) == 4


def test_limit_against_mass_tutorial(tutorial):
    found = tutorial("13_limit_against_mass.py")[0]
    counts, scan, index = tutorial_counts(found), found["scan"], found["masses"].tolist().index(125)
    background, limit = tutorial_fit(counts, 125, 0)[1], scan.observed[index]
    best = optimize.minimize_scalar(lambda s: tutorial_fit(counts, 125, s)[0], bounds=(0, 400), method="bounded")
    depth = np.sqrt(tutorial_fit(counts, 125, limit)[0] - best.fun)
    reach = np.sqrt(tutorial_fit(background, 125, limit)[0])
    assert stats.norm.sf(depth) / stats.norm.cdf(reach - depth) == pytest.approx(0.05, rel=5e-3)
    assert tutorial_fit(background, 125, scan.expected[2, index])[0] == pytest.approx(1.959964**2, rel=2e-3)

    # The number of toys below each edge of a band is binomial.
    below = (found["limits"][:, None] < found["bands"]).sum(axis=0)
    low, high = stats.binom.interval(0.999, found["TOYS"], stats.norm.cdf(np.arange(-2, 3))[:, None])
    assert ((low <= below) & (below <= high)).all()
