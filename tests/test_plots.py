"""The numbers in the drawn artists, against SciPy and closed forms."""

import io
import math

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hepfit as hf
from hepfit.core.expression import as_expression

X = hf.Observable("mass", 0, 10, unit="GeV")
EVENTS = np.random.default_rng(1).exponential(2.0, 120).clip(max=9.9)


pytestmark = pytest.mark.usefixtures("offscreen")


def artist(ax, label):
    (found,) = (a for a in (*ax.lines, *ax.patches, *ax.collections) if a.get_label() == label)
    return found


def points(ax):
    """Heights of the data, and the lower and upper ends of their bars."""
    markers, _, bars = ax.containers[0]
    return np.array(markers.get_ydata(), dtype=float), *np.array(bars[-1].get_segments())[:, :, 1].T


def pulls(plot):
    return artist(plot.lower_axes[0], "Pull").get_data().values


def stacked(ax, label):
    values, _, baseline = artist(ax, label).get_data()
    return values - baseline


def peak_model(sigma=0.4):
    peak = hf.Gaussian(X, mean=5.003, sigma=sigma, name="peak")
    tail = hf.Exponential(X, slope=-0.5, name="tail")
    return hf.Model(20 * peak + hf.Parameter("b", 100, bounds=(0, None)) * tail)


def counting():
    mu, b = hf.Parameter("mu", 1.0, bounds=(0, None)), hf.Parameter("b", 9.0, bounds=(0, None))
    return hf.Model({"on": 6 * mu + b, "off": b}, poi="mu"), {"on": 21, "off": 9}


def test_unbinned_points_curves_and_pulls():
    fit = peak_model().fit(EVENTS)
    plot, edges = hf.plot.fit(fit, bins=20), np.linspace(0, 10, 21)
    n, (heights, lows, highs) = np.histogram(EVENTS, edges)[0], points(plot.ax)
    assert (n == 0).any()
    assert_allclose(heights, n)
    assert_allclose(lows, np.nan_to_num(stats.chi2.ppf(stats.norm.cdf(-1), 2 * n) / 2))
    assert_allclose(highs, stats.chi2.ppf(stats.norm.cdf(1), 2 * n + 2) / 2)

    peak, tail, b = stats.norm(5.003, 0.4), stats.truncexpon(5, scale=2), fit.values["b"]
    x, y = artist(plot.ax, "Fit").get_data()
    assert_allclose(y, 0.5 * (20 * peak.pdf(x) + b * tail.pdf(x)))
    assert_allclose(artist(plot.ax, "tail").get_ydata(), 0.5 * b * tail.pdf(x))
    m = np.diff(20 * peak.cdf(edges) + b * tail.cdf(edges))
    deviance = 2 * (stats.poisson.logpmf(n, n) - stats.poisson.logpmf(n, m))
    assert_allclose(pulls(plot), np.sign(n - m) * np.sqrt(deviance), atol=1e-7)
    assert (plot.ax.get_ylabel(), plot.lower_axes[0].get_xlabel()) == ("Events / 0.5 GeV", "mass [GeV]")


def test_a_narrow_peak_keeps_its_top():
    plot = hf.plot.fit(peak_model(1e-4).fit(EVENTS), bins=10)
    assert_allclose(artist(plot.ax, "peak").get_ydata().max(), 20 * stats.norm.pdf(0, scale=1e-4), rtol=2e-3)


def test_uneven_bins_show_events_per_unit():
    counts, edges = np.histogram(EVENTS, [0, 0.5, 2, 5, 10])
    fit = peak_model().fit((counts, edges))
    plot = hf.plot.fit(fit, log=True)
    assert_allclose(points(plot.ax)[0], counts / np.diff(edges))
    x, y = artist(plot.ax, "tail").get_data()
    assert_allclose(y, fit.values["b"] * stats.truncexpon(5, scale=2).pdf(x))
    assert (plot.ax.get_ylabel(), plot.ax.get_yscale()) == ("Events / GeV", "log")


def test_weighted_events_without_a_yield():
    weights = np.random.default_rng(2).uniform(-0.2, 2, len(EVENTS))
    fit = hf.Model(hf.Exponential(X, slope=hf.Parameter("slope", -0.4))).fit(hf.Events(EVENTS, weights=weights))
    plot, edges = hf.plot.fit(fit, bins=4), np.linspace(0, 10, 5)
    n, variances = (np.histogram(EVENTS, edges, weights=w)[0] for w in (weights, weights**2))
    assert_allclose(points(plot.ax), [n, n - variances**0.5, n + variances**0.5])
    shares = np.diff(np.exp(fit.values["slope"] * edges))
    assert_allclose(pulls(plot), (n - weights.sum() * shares / shares.sum()) / variances**0.5)


def test_stack_with_a_negative_sample():
    samples = [hf.Sample("top", [10, 20], hf.NormFactor("k")), hf.Sample("interference", [-1, -2])]
    plot = hf.plot.fit(hf.Model({"SR": samples}).fit([19, 38]))
    assert_allclose(stacked(plot.ax, "top"), [20, 40], rtol=1e-4)
    assert_allclose(artist(plot.ax, "interference").get_data().values, [-1, -2])
    assert_allclose(artist(plot.ax, "Fit").get_data().values, [19, 38], rtol=1e-4)
    assert plot.ax.get_ylim()[0] < -2


def test_templates_keep_their_axis():
    template = hf.Template(X, ([30.0, 10.0], [0, 2, 10]), name="shape")
    plot = hf.plot.fit(hf.Model(hf.Parameter("n", 40) * template).fit(hf.Histogram([60, 20])))
    assert_allclose(stacked(plot.ax, "shape"), [30, 2.5], rtol=1e-4)


def test_counting_channels_share_a_panel():
    model, data = counting()
    plot = hf.plot.fit(model.fit(data))
    assert [label.get_text() for label in plot.lower_axes[0].get_xticklabels()] == ["on", "off"]
    assert_allclose(stacked(plot.ax, "Expected"), [21, 9], rtol=1e-4)
    assert_allclose(points(hf.plot.fit(model.fit(data), channel="off").ax)[0], [9])


def test_many_channels_and_samples_stay_apart():
    samples = [hf.Sample(f"a long name {i}", [1.0 + i, 2.0], hf.NormFactor("k")) for i in range(17)]
    model = hf.Model({f"region {i}": samples for i in range(3)})
    plot = hf.plot.fit(model.fit(model.asimov()))
    plot.figure.draw_without_rendering()
    assert len({(p.get_facecolor(), p.get_hatch()) for p in plot.ax.patches if p.get_fill()}) == 17
    assert len(plot.axes) == 3
    assert not plot.figure.legends[0].get_window_extent().count_overlaps([ax.bbox for ax in plot.axes])


@pytest.mark.parametrize("log", [False, True])
def test_the_legend_clears_flat_data(log):
    model = hf.Model(hf.Parameter("n", 3000) * hf.Uniform(X))
    plot = hf.plot.fit(model.fit(model.generate(rng=1)), log=log)
    plot.figure.draw_without_rendering()
    ends = np.concatenate(plot.ax.containers[0][2][-1].get_segments())
    assert plot.ax.get_legend().get_window_extent().count_contains(plot.ax.transData.transform(ends)) == 0


def test_names_stay_text_and_settings_stay_put():
    before, broken = dict(mpl.rcParams), r"$\nonsense^$"
    x = hf.Observable(broken, 0, 1, unit=broken)
    samples = [hf.Sample("_" + broken, [3.0], hf.NormFactor(broken))]
    model = hf.Model({broken: samples, broken * 2: 5 * hf.Uniform(x)}, poi=broken)
    data = {broken: 4, broken * 2: [0.2, 0.7]}
    plot, scan = hf.plot.fit(model.fit(data)), hf.ProfileCalculator(model, data).scan()
    assert "_" + broken in [text.get_text() for text in plot.figure.legends[0].get_texts()]
    for each in (plot, hf.plot.profile({broken: scan})):
        assert each._repr_png_().startswith(b"\x89PNG")
    assert dict(mpl.rcParams) == before


def test_given_axes_and_style():
    fit = peak_model().fit(EVENTS)
    with plt.style.context("dark_background"):
        figure, axes = plt.subplots(2)
        plot = hf.plot.fit(fit, ax=axes)
    assert (plot.figure, plot.ax, plot.lower_axes) == (figure, axes[0], (axes[1],))
    assert plot.ax.containers[0][0].get_color() == "white"
    assert hf.plot.fit(fit, lower=None).lower_axes == ()


def test_profile():
    mu = hf.Parameter("mu", 1.0, bounds=(0, None))
    plot = hf.plot.profile(hf.ProfileCalculator(hf.Model(5 * mu, poi="mu"), 10).scan([3, 1, 2]))
    x, q = plot.ax.lines[0].get_data()
    assert_allclose(x, [1, 2, 3])
    assert_allclose(q, 2 * (stats.poisson.logpmf(10, 10) - stats.poisson.logpmf(10, 5 * x)), atol=1e-6)
    assert [line.get_ydata()[0] for line in plot.ax.lines[1:]] == [1, 4]


def test_cls():
    scan = hf.CLsCalculator(*counting()).scan([1.0, 2.0, 4.0])
    ax = hf.plot.cls(scan, cl=0.9).ax
    assert_allclose(artist(ax, "Observed").get_ydata(), scan.cls)
    assert_allclose(artist(ax, "Expected").get_ydata(), scan.expected[2])
    assert_allclose(artist(ax, "90% CL").get_ydata(), 0.1)
    for band, rows in zip(ax.collections, ([0, 4], [1, 3]), strict=True):
        assert set(band.get_paths()[0].vertices[:, 1]) == set(scan.expected[rows].ravel())


def test_bad_requests():
    model, data = counting()
    fit, scan = model.fit(data), hf.ProfileCalculator(model, data).scan()
    other = hf.ProfileCalculator(model, data, poi="b").scan()
    for request, message in (
        (lambda: hf.plot.fit(fit, channel="of"), "channel.*'of'"),
        (lambda: hf.plot.fit(fit, observable="x"), "observable.*'x'"),
        (lambda: hf.plot.fit(fit, bins=5), "unbinned"),
        (lambda: hf.plot.fit(fit, ax="left"), "Axes"),
        (lambda: hf.plot.fit(model), "model.fit"),
        (lambda: hf.plot.cls(scan), "CLsCalculator.scan"),
        (lambda: hf.plot.profile([scan, other]), "different parameters"),
    ):
        with pytest.raises(hf.HepfitError, match=message):
            request()


def test_33_published_channels(corpus):
    workspace = hf.Workspace.load(corpus / "histfactory/atlas_3l_offshell.bkg.json.gz", **first_signal(corpus))
    plot = hf.plot.fit(workspace.model().fit(workspace.data()))
    plot.savefig(io.BytesIO())
    labels = plot.lower_axes[0].get_xticklabels()
    assert_allclose(points(plot.ax)[0], [np.sum(workspace.data()[label.get_text()]) for label in labels])
    boxes = [label.get_window_extent() for label in labels]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 33


def first_signal(corpus):
    patchset = hf.PatchSet(corpus / "histfactory/atlas_3l_offshell.patchset.json.gz")
    return {"patchset": patchset, "signal": next(iter(patchset))}


class Plane(hf.PDF):
    """The density (x + y) / 3 on [0, 1] x [0, 2]."""

    non_negative = True

    def __init__(self):
        self._freeze([hf.Observable("x", 0, 1), hf.Observable("y", 0, 2)], None)

    def marginal(self, box):
        x, y = (sum(box[o.name]) / 2 if o.name in box else o for o in self.observables)
        return math.prod((high - low for low, high in box.values()), start=as_expression((x + y) / 3))


@pytest.mark.parametrize("binned", [True, False])
def test_projection_of_two_observables(binned):
    model, rng = hf.Model(hf.Parameter("n", 100) * Plane()), np.random.default_rng(1)
    events = hf.Events({"x": rng.uniform(0, 1, 90), "y": rng.uniform(0, 2, 90)})
    data = events.histogram({"x": [0, 0.5, 1], "y": [0, 1, 2]}) if binned else events
    plot = hf.plot.fit(model.fit(data), observable="y", bins=None if binned else 2)
    assert_allclose(points(plot.ax)[0], np.histogram(events["y"], [0, 1, 2])[0])
    grid, curve = artist(plot.ax, "Fit").get_data()
    assert_allclose(curve, 90 * (0.5 + grid) / 3, rtol=1e-4)
