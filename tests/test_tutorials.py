"""Every numbered tutorial runs, and its key results are right."""

from pathlib import Path

import numpy as np
import pytest
from iminuit import Minuit
from scipy import integrate, stats

import hepfit as hf

FOLDER = Path(__file__).parents[1] / "tutorials"
SCRIPTS = sorted(path.name for path in FOLDER.glob("[0-9]*.py"))


@pytest.mark.parametrize("script", SCRIPTS)
def test_runs_and_is_in_the_index(tutorial, script):
    assert tutorial(script)[1].strip()
    assert f"({script})" in (FOLDER / "README.md").read_text(encoding="utf-8")


def test_quickstart_against_a_likelihood_written_out(tutorial):
    found, _, directory = tutorial("01_quickstart.py")
    events = np.array(found["data"])

    def intensity(x, s, b, slope):
        return s * stats.norm.pdf(x, 125, 2) + b * slope * np.exp(slope * (x - 100)) / np.expm1(60 * slope)

    def minimum(twice_nll, signal=None):
        minuit = Minuit(twice_nll, s=60 if signal is None else signal, b=2000, slope=-0.03)
        minuit.fixed["s"], minuit.tol = signal is not None, 1e-3
        return minuit.migrad()

    def observed(s, b, slope):
        return 2 * (s + b - np.log(intensity(events, s, b, slope)).sum())

    def asimov(s, b, slope):
        x = np.linspace(100, 160, 601)
        return 2 * (s + b - integrate.simpson(intensity(x, 60, 2000, -0.03) * np.log(intensity(x, s, b, slope)), x=x))

    best = minimum(observed)
    assert found["fit"].values["n_sig"] == pytest.approx(best.values["s"], abs=0.05)
    assert found["significance"].z ** 2 == pytest.approx(minimum(observed, 0).fval - best.fval, abs=1e-3)
    assert found["expected"].z ** 2 == pytest.approx(minimum(asimov, 0).fval - minimum(asimov).fval, abs=2e-3)
    for end in (found["interval"].lower, found["interval"].upper):
        assert minimum(observed, end).fval - best.fval == pytest.approx(stats.chi2.ppf(0.68, 1), abs=2e-3)
    limit, null = found["limit"].observed, minimum(observed, 0).values

    def background(s, b, slope):
        x = np.linspace(100, 160, 601)
        return 2 * (s + b - integrate.simpson(intensity(x, *null) * np.log(intensity(x, s, b, slope)), x=x))

    depth = np.sqrt(minimum(observed, limit).fval - best.fval)
    reach = np.sqrt(minimum(background, limit).fval - background(*null))
    assert stats.norm.sf(depth) / stats.norm.cdf(reach - depth) == pytest.approx(0.05, rel=2e-3)
    assert len(list(directory.glob("*.png"))) == 4


def test_templates_and_their_workspace_against_pyhf(tutorial):
    found, workspace = tutorial("02_templates.py")[0], hf.Workspace.load(FOLDER / "example.json")
    model, data = workspace.model(), workspace.data()
    assert found["yields"].values["signal_region"]["signal"] == pytest.approx(17 * 0.31465, abs=0.05)
    assert found["ranking"].best_fit == pytest.approx(0.31465, abs=1e-3)
    # pyhf 0.7.6 on example.json.
    for fit in (found["fit"], model.fit(data)):
        assert fit.values["mu"] == pytest.approx(0.31465, abs=1e-3)
        assert 2 * fit.nll == pytest.approx(43.507444, abs=1e-4)
    for limit in (found["limit"], hf.CLsCalculator(model, data).upper_limit()):
        assert [limit.observed, *limit.expected] == pytest.approx(
            [1.3156, 0.5330, 0.7309, 1.0491, 1.5328, 2.1849], rel=1e-3
        )
