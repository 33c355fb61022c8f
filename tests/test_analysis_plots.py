"""The numbers drawn in pre-fit stacks, ratio panels, pulls, rankings and correlation matrices."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pytest

import hepfit as hf

pytestmark = pytest.mark.usefixtures("offscreen")


def labelled(ax, label):
    (found,) = (a for a in (*ax.lines, *ax.patches, *ax.containers) if a.get_label() == label)
    return found


def names(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def counting(widths=(3.0, 1.0)):
    mu, parts = hf.Parameter("mu", 1.0), [hf.Parameter(f"$b_{i}^", 20.0) for i in range(len(widths))]
    constraints = [hf.GaussianConstraint(b, 20, width) for b, width in zip(parts, widths, strict=True)]
    return hf.Model(10 * mu + sum(parts), constraints=constraints, poi="mu")


def test_prediction_with_band_and_ratio():
    model = hf.Model({"SR": [hf.Sample("b", [100.0, 50.0, 1.0], hf.StatError([10.0, 10.0, 0.5]), hf.NormFactor("k"))]})
    plot = hf.plot.prediction(model, [110, 40, 9])
    band = labelled(plot.ax, "Pre-fit \u00b1 1\u03c3").get_data()
    assert (band.baseline, band.values) == (pytest.approx([90, 40, 0.5]), pytest.approx([110, 60, 1.5]))
    (lower,) = plot.lower_axes
    assert np.array(labelled(lower, "Data")[0].get_ydata(), float) == pytest.approx([1.1, 0.8, 9])
    assert labelled(lower, "Uncertainty").get_data().values == pytest.approx([1.1, 1.2, 1.5])
    assert labelled(lower, "Off scale ^").get_xdata() == pytest.approx([2])


def test_ratio_of_a_blinded_curve():
    x = hf.Observable("x", 0, 10)
    n = hf.Parameter("n", 100.0)
    model = hf.Model(n * hf.Exponential(x, slope=0.0), constraints=[hf.GaussianConstraint(n, 100, 5)]).blind((4, 6))
    events = np.repeat([1.0, 3, 5, 7, 9], [20, 30, 777, 10, 20])
    for plot in (hf.plot.prediction(model, events, bins=5), hf.plot.fit(model.fit(events), bins=5, lower="ratio")):
        assert np.array(labelled(plot.lower_axes[0], "Data")[0].get_ydata(), float) == pytest.approx([1, 1.5, 0.5, 1])
    heights = hf.plot.prediction(model, events).lower_axes[0].collections[-1].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx((0.95, 1.05))


def test_samples_keep_their_colours_through_the_fit():
    model = hf.Model({"SR": [hf.Sample("s", [1.0, 9.0], hf.NormFactor("mu")), hf.Sample("b", [10.0, 5.0])]})
    plots = hf.plot.prediction(model, [15, 50]), hf.plot.fit(model.fit([15, 50]))
    assert len({labelled(plot.ax, "s").get_facecolor() for plot in plots}) == 1


def test_pulls():
    plot = hf.plot.pulls(counting((5.0,)).fix(mu=0.5).fit(25))
    points, _, (bars,) = labelled(plot.ax, "Pull")
    assert np.array(points.get_xdata(), float) == pytest.approx([0], abs=1e-6)
    assert bars.get_segments()[0][:, 0] == pytest.approx([-(0.5**0.5), 0.5**0.5], rel=1e-5)
    plot.savefig(io.BytesIO())


def test_many_parameters():
    fit = hf.Model({"SR": [hf.Sample("b", [100.0] * 60, hf.StatError([10.0] * 60))]}).fit([100] * 59 + [150])
    assert [len(names(ax)) for ax in hf.plot.pulls(fit).axes] == [30, 30]
    assert names(hf.plot.pulls(fit, top=1).ax) == [fit.free[-1]]
    assert len(names(hf.plot.correlation(fit).ax)) == 20
    assert not hf.plot.correlation(fit, top=60, ax=plt.figure().add_subplot()).ax.texts


def test_ranking():
    plot = hf.plot.ranking(hf.ranking(counting(), 50))
    assert names(plot.ax) == ["$b_0^", "$b_1^"]
    for when in ("Pre", "Post"):
        for way, sign in (("up", -1), ("down", 1)):
            widths = [bar.get_width() for bar in labelled(plot.axes[1], f"{when}-fit impact, {way}")]
            assert widths == pytest.approx([0.3 * sign, 0.1 * sign], rel=1e-4)
    plot.savefig(io.BytesIO())


def test_correlation():
    fit = counting().fit(50)
    plot = hf.plot.correlation(fit, top=2)
    assert names(plot.ax) == ["mu", "$b_0^"]
    assert plot.ax.images[0].get_array()[0, 1] == pytest.approx(-300 / 60**0.5, rel=1e-4)
    assert [text.get_text() for text in plot.ax.texts] == ["100", "-39", "-39", "100"]


def test_misuse():
    model = counting()
    fit = model.fit(50)
    for call, message in (
        (lambda: hf.plot.prediction(fit, 50), "draws a Model"),
        (lambda: hf.plot.fit(fit, lower="residuals"), "`lower`"),
        (lambda: hf.plot.ranking(fit), "hf.ranking"),
        (lambda: hf.plot.pulls(hf.Model(hf.Parameter("n", 3.0)).fit(4)), "no pulls"),
        (lambda: hf.plot.correlation(fit, parameters=["nu"]), "'nu'"),
    ):
        with pytest.raises(hf.HepfitError, match=message):
            call()
