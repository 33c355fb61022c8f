"""Errors carried to expressions, windows, bins and curves, against closed forms and differences."""

import numpy as np
import pytest
from scipy import stats

import hepfit as hf
from hepfit.plot.spectra import spectra

P = hf.Parameter
MASS = hf.Observable("mass", 100, 160, unit="GeV")
PEAK = hf.Gaussian(MASS, mean=P("mean", 125), sigma=2.0, name="Signal")
FALL = hf.Exponential(MASS, slope=P("slope", -0.03), name="Background")
MODEL = hf.Model(P("s", 150, bounds=(0, None)) * PEAK + P("b", 2000) * FALL)
DATA = np.array(MODEL.generate(rng=1))


pytestmark = pytest.mark.usefixtures("offscreen")


def by_differences(fit, function):
    steps = {name: 1e-4 * fit.errors[name] for name in fit.free}
    slopes = np.array(
        [
            np.subtract(*(function({**fit.values, name: fit.values[name] + s * h}) for s in (1, -1))) / (2 * h)
            for name, h in steps.items()
        ]
    )
    return np.sqrt(np.einsum("i...,ij,j...->...", slopes, fit.covariance, slopes))


def falling(x, slope):
    return slope * np.exp(slope * (x - 100)) / np.expm1(60 * slope)


def below(x, slope):
    return np.expm1(slope * (x - 100)) / np.expm1(60 * slope)


def test_efficiency_has_the_binomial_error():
    a, b = P("a", 50.0), P("b", 50.0)
    fit = hf.Model({"a": a, "b": b}).fit({"a": 300, "b": 100})
    found = hf.propagate(fit, {"efficiency": a / (a + b), "all": a + b, "scaled": a * P("k", 2, fixed=True), "b": "b"})
    assert list(found.values.values()) == pytest.approx([0.75, 400, 600, 100])
    assert list(found.errors.values()) == pytest.approx([(0.75 * 0.25 / 400) ** 0.5, 20, 2 * 300**0.5, 10], rel=1e-4)
    assert found.correlation[0, 1] == pytest.approx(0, abs=1e-4)
    assert not found.flags
    assert hf.propagate(fit, 3.0).error == 0
    assert "far from linear" in hf.propagate(fit, (a - 300) ** 2).flags[0]
    assert found.to_dict()["errors"]["b"] == pytest.approx(10, rel=1e-4)


def test_no_error_through_a_bound_or_a_flat_direction():
    s, b, c = P("s", 1, bounds=(0, None)), P("b", 9.0), P("c", 1.0)
    found = hf.propagate(hf.Model({"on": s + b, "off": b}).fit({"on": 5, "off": 11}), [s + b, s**2, "b"])
    assert np.isnan(list(found.errors.values())).tolist() == [True, True, False]
    assert "'s'" in found.flags[0]
    flat = hf.Model(b + c).fit(20)
    assert np.isnan(hf.propagate(flat, b + c).error)
    with pytest.raises(hf.FitError, match="do not determine"):
        hf.plot.fit(flat, band=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: hf.propagate(fit, P("typo", 1)), "no parameter named 'typo'"),
        (lambda fit: hf.propagate(fit, PEAK.density), "observable 'mass'"),
        (lambda fit: hf.propagate(fit, []), "at least one"),
        (lambda fit: hf.propagate(fit, np.log(MODEL.parameters["slope"])), "nan at the best fit"),
        (lambda fit: hf.propagate(fit, ["s", "b"]).error, "several"),
        (lambda fit: hf.propagate(MODEL, "s"), "model.fit"),
        (lambda fit: hf.yields_in(fit, (90, 130)), "within"),
        (lambda fit: hf.yields_in(fit, {"m": (120, 130)}), "no observable"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(hf.HepfitError, match=message):
        call(MODEL.fit(DATA))


def test_yields_in_a_window():
    def events(v):
        signal = v["s"] * np.diff(stats.norm.cdf([122, 130], v["mean"], 2))[0]
        background = v["b"] * (below(130, v["slope"]) - below(122, v["slope"]))
        return np.array([signal, background, signal + background])

    fit = MODEL.fit(DATA)
    found = hf.yields_in(fit, (122, 130))
    assert list(found.values) == ["Signal", "Background", "total"]
    assert list(found.values.values()) == pytest.approx(events(fit.values))
    assert list(found.errors.values()) == pytest.approx(by_differences(fit, events), rel=1e-6)
    assert hf.yields_in(fit).errors["total"] == pytest.approx(len(DATA) ** 0.5, rel=1e-4)


@pytest.mark.parametrize("data", [DATA, np.histogram(DATA, np.linspace(100, 160, 31))], ids=["unbinned", "binned"])
def test_band_of_a_curve(data):
    fit = MODEL.fit(data)
    (shown,) = spectra(fit, band=True)
    x = shown.grid
    truth = by_differences(fit, lambda v: v["s"] * stats.norm.pdf(x, v["mean"], 2) + v["b"] * falling(x, v["slope"]))
    assert shown.errors == pytest.approx(truth, rel=1e-5)
    band = next(c for c in hf.plot.fit(fit, band=True).ax.collections if c.get_label().startswith("Fit"))
    top = (sum(shown.curves.values()) + truth).max() * shown.reference_width
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(top)


def test_band_of_templates_with_per_bin_parameters():
    shared = hf.ShapeFactor("free")
    background = hf.Sample(
        "b", [50.0, 40, 20], hf.NormSys("n", up=1.1), hf.StatError([3.0, 4, 2]), hf.ShapeSys("e", [5.0, 2, 2]), shared
    )
    signal = hf.Sample("s", [2.0, 9, 14], hf.NormFactor("mu"))
    model = hf.Model({"SR": [signal, background], "CR": [hf.Sample("b", [90.0, 80, 70], shared)]})
    fit = model.fit({"SR": [55, 47, 39], "CR": [95, 77, 70]})
    for shown in spectra(fit, band=True):
        truth = by_differences(fit, lambda v, name=shown.title: sum(model.yields(v)[name].values()))
        assert shown.errors == pytest.approx(truth, rel=1e-5)
    assert len(hf.plot.fit(fit, band=True).axes) == 2


def test_band_of_counts_and_its_label_at_a_bound():
    s, b = P("s", 1, bounds=(0, None)), P("b", 9.0)
    fit = hf.Model({"on": s + b, "off": b}).fit({"on": 5, "off": 11})
    assert spectra(fit, band=True)[0].errors == pytest.approx([2, 2], rel=1e-4)
    assert any("s held at bound" in text.get_text() for text in hf.plot.fit(fit, band=True).ax.get_legend().texts)


@pytest.mark.parametrize("window", [(120, 130), (121.37, 128.9)])
@pytest.mark.parametrize("extended", [True, False])
def test_blinded_curve(window, extended):
    fit = hf.Model(P("b", 2000) * FALL if extended else FALL).blind(window).fit(DATA)
    (shown,) = spectra(fit, band=True)
    seen = ((window[0] > DATA) | (window[1] < DATA)).sum()

    def curve(v):
        events = v["b"] if extended else seen / (1 - np.diff(below(np.array(window), v["slope"]))[0])
        return events * falling(shown.grid, v["slope"])

    assert sum(shown.curves.values()) == pytest.approx(curve(fit.values))
    assert shown.errors == pytest.approx(by_differences(fit, curve), rel=1e-5, abs=1e-7)
    assert shown.total[~shown.blinded].sum() == pytest.approx(seen, rel=1e-5)
    assert np.diff(shown.edges)[shown.blinded].sum() == pytest.approx(window[1] - window[0])
    plot = hf.plot.fit(fit, band=True)
    x = plot.ax.containers[0].lines[0].get_xdata()
    assert len(x) == (~shown.blinded).sum()
    assert not ((x > window[0]) & (x < window[1])).any()
    assert not plot.lower_axes[0].patches[0].get_data().values[shown.blinded].any()
    with pytest.raises(hf.DataError, match="ends of the fitted region"):
        hf.plot.fit(fit, bins=7)


@pytest.mark.parametrize("extended", [True, False])
def test_blinded_stack(extended):
    x, edges = hf.Observable("x", 0, 4), np.arange(5.0)
    shapes = np.array([[1.0, 2, 3, 4], [4, 4, 1, 1]]) / 10
    pdf = hf.Sum([hf.Template(x, (row, edges)) for row in shapes], fractions=[P("f", 0.5)])
    fit = hf.Model(P("n", 100) * pdf if extended else pdf).blind((1, 2)).fit((np.array([30.0, 99, 22, 24]), edges))

    def counts(v):
        shares = np.array([v["f"], 1 - v["f"]]) @ shapes
        return shares * (v["n"] if extended else 76 / (1 - shares[1]))

    (shown,) = spectra(fit, band=True)
    assert shown.blinded.tolist() == [False, True, False, False]
    assert shown.total == pytest.approx(counts(fit.values))
    assert shown.errors == pytest.approx(by_differences(fit, counts), rel=1e-5)


def test_projection_of_a_plane_with_a_hole_follows_the_data():
    x, y = hf.Observable("x", 0, 4), hf.Observable("y", 0, 2)
    model = hf.Model(P("n", 800) * (hf.Uniform(x) * hf.Uniform(y)))
    fit = model.blind({"x": (1, 2), "y": (0, 1)}).fit(model.generate(rng=1))
    (shown,) = spectra(fit, bins=4, band=True)
    assert shown.total == pytest.approx(fit.values["n"] * np.array([2, 1, 2, 2]) / 8)
    heights = np.interp([0.5, 1.5, 3], shown.grid, shown.errors)
    assert heights == pytest.approx(fit.errors["n"] * np.array([2, 1, 2]) / 8)
    assert not shown.blinded.any()


def test_least_squares_is_drawn_with_gaussian_errors():
    fit = MODEL.least_squares().blind((140, 150)).fit(np.histogram(DATA, np.linspace(100, 160, 31)))
    (shown,) = spectra(fit)
    seen = ~shown.blinded
    drawn = hf.plot.fit(fit, band=True).lower_axes[0].patches[0].get_data().values
    assert drawn[seen] == pytest.approx((shown.counts - shown.total)[seen] / np.sqrt(shown.counts[seen]))
