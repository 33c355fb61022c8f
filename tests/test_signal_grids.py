"""Limits, excluded ranges and contours over grids of signals."""

import hashlib
import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import hepfit as hf
from hepfit.cli import main
from hepfit.plot.limits import exclusion, limits
from hepfit.studies.families import SignalModels

B = 50.0
# The asymptotic limit on a signal when the count equals a known background.
S95 = brentq(lambda s: 2 * (s - B * np.log1p(s / B)) - norm.isf(0.025) ** 2, 1, 100)


def counting(signal):
    return hf.Model({"SR": hf.Parameter("mu", 1.0) * signal + B}, poi="mu")


def falling():
    return counting(1000 / hf.Parameter("m", 100.0))


def test_limits_match_the_closed_form_in_both_forms():
    masses = np.array([80.0, 20.0, 50.0])
    scanned = hf.limit_scan(falling(), {"SR": B}, scan={"m": masses})
    family = hf.limit_scan({m: counting(1000 / m) for m in masses}, {"SR": B}, scan=["m"])
    for result in (scanned, family):
        assert result.values["m"].tolist() == masses.tolist()
        assert result.observed == pytest.approx(S95 * masses / 1000, rel=1e-4)
        assert result.expected[2] == pytest.approx(result.observed, rel=1e-4)


def test_ranges_cross_run_off_the_grid_and_stop_at_failures():
    family = {m: counting(S95 * np.exp(abs(m - 4) - 1.5)) for m in range(10)} | {8: hf.Model({"SR": B})}
    result = hf.limit_scan(family, {"SR": B})
    assert np.isnan(result.observed).tolist() == [m == 8 for m in range(10)]
    assert "no parameter of interest" in result.failures["signal = 8"]
    for theory in (1, np.ones(10), lambda _: 1):
        ranges = result.excluded(theory).observed
        assert np.array([list(each) for each in ranges]) == pytest.approx(
            np.array([[0, 2.5], [5.5, 7], [9, 9]]), abs=1e-3
        )
        assert [(each.lower_end, each.upper_end) for each in ranges] == [
            ("edge of the grid", "crossing"),
            ("crossing", "failed point"),
            ("failed point", "edge of the grid"),
        ]
    assert result.excluded(0).observed == ()
    with pytest.raises(hf.ModelError, match="2 values"):
        result.excluded([1, 2])


def test_a_deficit_is_no_note_but_another_bound_is():
    assert hf.limit_scan(falling(), {"SR": B - 5}, scan={"m": [50, 100]}).flags == ()
    model = hf.Parameter("mu", 1.0) * 10 + hf.Parameter("extra", 1.0, bounds=(0, None)) + B
    result = hf.limit_scan({1: hf.Model({"SR": model}, poi="mu")}, {"SR": B - 5})
    assert result.flags == ("signal = 1: at a bound: 'extra'",)


@pytest.mark.parametrize("ask", [hf.limit_scan, hf.exclusion_contour, hf.LEECalculator])
def test_families_that_would_be_mislabelled_are_refused(ask):
    family = SignalModels(["m1", "m2"])
    for key in ((1, 0), (2, 0), (2, 1)):
        family[key], family.names[key] = counting(10), str(key)
    with pytest.raises(hf.ModelError, match="'m1', 'm2', in that order"):
        ask(family, {"SR": B}, scan=["m2", "m1"])
    with pytest.raises(hf.ModelError, match="same parameter of interest, but have 'mu', 'n'"):
        ask(family | {(3, 1): hf.Model({"SR": hf.Parameter("n", 1.0) + B}, poi="n")}, {"SR": B})
    with pytest.raises(hf.ModelError, match="dictionary of models"):
        ask({1: [1.0, 2.0]}, {"SR": B})


def test_pdf_templates_in_two_channels_equal_models_built_directly():
    x = hf.Observable("x", 100, 160, bins=30)

    def peaks(mass):
        return {"A": 30 * hf.Gaussian(x, mass, 2.0), "B": 10 * hf.Gaussian(x, mass, 4.0)}

    def model(mass):
        modifiers = hf.NormFactor("mu"), hf.NormSys("efficiency", up=1.2)
        background = hf.Sample("b", hf.Parameter("b", 2000) * hf.Uniform(x))
        channels = [
            hf.Channel(name, [hf.Sample("s", pdf, *modifiers), background]) for name, pdf in peaks(mass).items()
        ]
        return hf.Model(channels, poi="mu")

    data, masses = model(120).generate(rng=1), (140, 110)
    family = hf.signal_family(model(120), "s", {mass: peaks(mass) for mass in masses})
    direct = [hf.CLsCalculator(model(mass), data).upper_limit().observed for mass in masses]
    assert hf.limit_scan(family, data).observed == pytest.approx(direct, rel=1e-6)


def test_each_point_has_its_own_stream():
    options = {"toys": 200, "rng": 3, "precision": 0.2}
    both = hf.limit_scan(dict.fromkeys((1, 2), counting(10)), {"SR": B}, n_jobs=2, **options)
    alone = hf.limit_scan({2: counting(10)}, {"SR": B}, **options)
    assert both.observed[0] != both.observed[1] == alone.observed[0]


def test_contour_of_a_model_is_where_the_signal_meets_the_limit():
    model = counting(S95 * (2.05 - hf.Parameter("x", 0.0) / 1000 - hf.Parameter("y", 0.0)))
    contour = hf.exclusion_contour(model, {"SR": B}, scan={"x": np.linspace(0, 1000, 11), "y": np.linspace(0, 1, 11)})
    for (line,) in (contour.observed, contour.expected[2]):
        assert line[:, 0] / 1000 + line[:, 1] == pytest.approx(1.05, abs=2e-3)


def test_scattered_contour_and_band_are_known_ellipses():
    u, v = np.random.default_rng(1).uniform(-2, 2, (2, 1500))
    z = norm.isf(0.025) + 1 - np.hypot(u, v)
    band = [2 * norm.sf(z - 0.2 * n) for n in range(-2, 3)]
    contour = hf.ExclusionContour.from_cls({"m": 500 * u, "tau": 10**v}, band[2], band, log="tau")
    for n, (line,) in zip(range(-2, 3), contour.expected, strict=True):
        assert np.hypot(line[:, 0] / 500, np.log10(line[:, 1])) == pytest.approx(1 - 0.2 * n, abs=0.03)
        assert (line[0] == line[-1]).all()
    tiles = [(tile[:, 0] / 500, np.log10(tile[:, 1])) for tile in contour.band(1)]
    area = sum(x @ np.roll(y, -1) - y @ np.roll(x, -1) for x, y in tiles) / 2
    assert area == pytest.approx(np.pi * (1.2**2 - 0.8**2), rel=0.02)


def test_contour_avoids_a_failed_point():
    x, y = np.mgrid[:5, :7].reshape(2, -1)
    cls = np.where((x == 2) & (y == 3), np.nan, 2 * norm.sf(norm.isf(0.025) + (2.3 - x) / 2))
    contour = hf.ExclusionContour.from_cls({"x": x, "y": y}, cls, [cls] * 5)
    assert len(contour.observed) == 2
    assert np.vstack(contour.observed)[:, 0] == pytest.approx(2.3)
    assert np.abs(np.vstack(contour.observed)[:, 1] - 3).min() > 0.29
    with pytest.raises(hf.ModelError, match="one line"):
        hf.ExclusionContour.from_cls({"x": [1, 2, 3], "y": [1, 2, 3]}, cls[:3], [cls[:3]] * 5)


def test_family_equals_models_built_directly():
    def signal(yields):
        return hf.Sample(
            "s", yields, hf.NormFactor("mu"), hf.NormSys("a", up=1.3), hf.StatError(0.4 * np.array(yields))
        )

    def build(yields):
        background = hf.Sample("b", [50.0, 20.0], hf.StatError([3.0, 2.0]))
        return hf.Model([hf.Channel("SR", [signal(yields), background])], poi="mu").fix(a=1)

    base, data = build([1.0, 1.0]), {"SR": [52, 19]}
    found = hf.limit_scan(hf.signal_family(base, "s", {1: signal([20.0, 9.0])}), data)
    assert found.observed[0] == pytest.approx(hf.CLsCalculator(build([20.0, 9.0]), data).upper_limit().observed)
    with pytest.raises(hf.ModelError, match="StatError"):
        hf.signal_family(base, "s", {1: [20.0, 9.0]})


@pytest.fixture
def files(tmp_path):
    workspace = {
        "channels": [{"name": "SR", "samples": [{"name": "b", "data": [B], "modifiers": []}]}],
        "observations": [{"name": "SR", "data": [B]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    strength = [{"name": "mu", "type": "normfactor", "data": None}]
    patches = [
        {
            "metadata": {"name": f"m{mass}", "values": [mass]},
            "patch": [
                {
                    "op": "add",
                    "path": "/channels/0/samples/0",
                    "value": {"name": "s", "data": yields, "modifiers": strength},
                }
            ],
        }
        for mass, yields in {100: [S95], 200: [1.0, 2.0], 300: [5.0]}.items()
    ]
    digest = hashlib.sha256(json.dumps(workspace, sort_keys=True).encode()).hexdigest()
    patchset = {"metadata": {"labels": ["mass"], "digests": {"sha256": digest}}, "patches": patches}
    for name, document in (("bkg", workspace), ("set", patchset)):
        (tmp_path / name).write_text(json.dumps(document))
    return str(tmp_path / "bkg"), str(tmp_path / "set")


def test_patchset_keeps_the_signals_that_load(files):
    with pytest.warns(hf.HepfitWarning, match="m200"):
        family = hf.WorkspaceLoader(files[0], patchset=files[1]).models()
    assert hf.limit_scan(family).observed == pytest.approx([1, np.nan, S95 / 5], rel=1e-4, nan_ok=True)
    assert hf.LEECalculator(family, family.data).local_scan().values["mass"].tolist() == [100, 300]


def test_scan_command(files, capsys):
    assert main(["scan", files[0], "--patchset", files[1]]) == 1
    output = capsys.readouterr()
    result = json.loads(output.out)
    assert result["m100"]["cls"]["CLs_obs"] == pytest.approx(0.05, rel=1e-4)
    assert result["m300"]["limit"]["observed"] == pytest.approx(S95 / 5, rel=1e-4)
    assert result["m300"]["significance"]["z"] == pytest.approx(0, abs=1e-3)
    assert result["m200"].keys() == {"coordinates", "error"}
    assert "1 of 3 signals failed" in output.err


def test_plots_draw_the_results():
    plt.switch_backend("Agg")
    scan = hf.limit_scan(falling(), {"SR": 55}, scan={"m": [80, 20, 50]})
    cls = np.array([0.01, 0.2, 0.3])
    contour = hf.ExclusionContour.from_cls({"$x": [0, 1, 0], "y": [0, 0, 1]}, cls, [cls] * 5)
    plots = limits(scan, theory=1), exclusion(contour)
    lines = [next(line for line in plot.ax.lines if line.get_label() == "Observed") for plot in plots]
    for plot in plots:
        plot.figure.canvas.draw()
        plt.close(plot.figure)
    assert lines[0].get_ydata().tolist() == sorted(scan.observed)
    assert lines[1].get_xydata()[:-1].tolist() == contour.observed[0].tolist()
