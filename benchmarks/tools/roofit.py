"""RooFit and RooStats with the vectorised "cpu" backend."""

import json
from pathlib import Path

import numpy as np
import ROOT

from benchmarks.families import FAMILIES, PEAKS, settings
from benchmarks.tools import fit_answer, toys_answer
from benchmarks.tools.histfactory import root_workspace

VERSION = f"ROOT {ROOT.__version__}"
# conda's build takes its scalar library unless told otherwise.
_flags = Path("/proc/cpuinfo").read_text().split()
ROOT.gEnv.SetValue("RooFit.BatchCompute", "avx512" if "avx512vl" in _flags else "avx2" if "avx2" in _flags else "auto")
ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
ROOT.Math.MinimizerOptions.SetDefaultMinimizer("Minuit2")
ROOT.Math.MinimizerOptions.SetDefaultStrategy(0)


def fit_workspace(path, backend="cpu"):
    workspace = root_workspace(json.loads(Path(path).read_text()))
    config = workspace["ModelConfig"]
    options = {"GlobalObservables": config.GetGlobalObservables(), "EvalBackend": backend}
    return _fit(workspace, config.GetPdf(), config.GetParametersOfInterest().first().GetName(), options)


def fit_spectrum(backend="cpu", **spectrum):
    workspace = _spectrum(**spectrum)
    return _fit(workspace, workspace["model"], "n_sig", {"EvalBackend": backend})


def fit_family(path, window, name, events):
    other = "Exponential::other(mass, slope)" if name in PEAKS else "Gaussian::other(mass, mean, sigma)"
    model = "SUM::model(n_sig * {}, n_bkg * {})".format(*(("shape", "other") if name in PEAKS else ("other", "shape")))
    parameters = {key: numbers[1:] for key, numbers in settings(name, events).items()}
    workspace = _workspace(path, window, parameters, [FAMILIES[name].factory, other, model])
    if name == "Convolution":
        # The least grid that RooFit recommends, and a buffer that keeps the tails from wrapping round.
        workspace["mass"].setBins(1000, "cache")
        workspace["shape"].setBufferFraction(0.5)
    return _fit(workspace, workspace["model"], "n_sig", {"EvalBackend": "cpu"})


def limit_spectrum(span, **spectrum):
    workspace = _spectrum(**spectrum)
    signal, background = _hypothesis(workspace, "signal"), _hypothesis(workspace, "background", n_sig=0)
    reset = _resetter(workspace)
    ROOT.RooStats.AsymptoticCalculator.SetPrintLevel(-1)

    def run():
        reset()
        calculator = ROOT.RooStats.AsymptoticCalculator(workspace["obsData"], background, signal)
        calculator.SetOneSided(True)
        inverter = ROOT.RooStats.HypoTestInverter(calculator)
        inverter.SetConfidenceLevel(0.95)
        inverter.UseCLs(True)
        inverter.SetFixedScan(15, *span)
        result = inverter.GetInterval()
        return {"limits": [result.UpperLimit(), *(result.GetExpectedUpperLimit(n) for n in range(-2, 3))]}

    return run


def scan_spectrum(masses, **spectrum):
    """One fit without signal, and one at each mass that starts where the last ended."""
    workspace = _spectrum(**spectrum)
    nll = workspace["model"].createNLL(workspace["obsData"], EvalBackend="cpu")
    reset = _resetter(workspace)

    def minimum(minimizer):
        minimizer.setPrintLevel(-1)
        minimizer.migrad()
        return nll.getVal()

    def run():
        reset()
        signal, mean = workspace["n_sig"], workspace["mean"]
        signal.setVal(0)
        signal.setConstant(True)
        null = minimum(ROOT.RooMinimizer(nll))
        signal.setConstant(False)
        minimizer, q0 = ROOT.RooMinimizer(nll), []
        for mass in masses:
            mean.setVal(mass)
            # Minuit cannot leave a bound at which it starts.
            signal.setVal(max(signal.getVal(), 5))
            q0.append(2 * max(null - minimum(minimizer), 0))
        return {"q0": q0}

    return run


def toys_workspace(path, toys):
    workspace = root_workspace(json.loads(Path(path).read_text()))
    config = workspace["ModelConfig"]
    poi = config.GetParametersOfInterest().first().GetName()
    return _toys(workspace, *(_at(config.Clone(f"mu_{mu}"), {poi: mu}) for mu in (1, 0)), toys)


def toys_spectrum(mu, toys, **spectrum):
    workspace = _spectrum(**spectrum)
    signal, background = _hypothesis(workspace, "signal", n_sig=mu), _hypothesis(workspace, "background", n_sig=0)
    return _toys(workspace, signal, background, toys)


def _toys(workspace, signal, background, toys):
    reset = _resetter(workspace)

    def run():
        reset()
        statistic = ROOT.RooStats.ProfileLikelihoodTestStat(signal.GetPdf())
        statistic.SetOneSided(True)
        statistic.SetReuseNLL(True)
        calculator = ROOT.RooStats.FrequentistCalculator(workspace["obsData"], background, signal)
        calculator.GetTestStatSampler().SetTestStatistic(statistic)
        calculator.SetToys(toys, toys)
        result = calculator.GetHypoTest()
        result.SetBackgroundAsAlt(True)
        return toys_answer(result.CLsplusb(), result.CLb(), toys)

    return run


def _spectrum(path, window, parameters):
    shapes = ["Gaussian::peak(mass, mean, sigma)", "Exponential::continuum(mass, slope)"]
    return _workspace(path, window, parameters, [*shapes, "SUM::model(n_sig * peak, n_bkg * continuum)"])


def _workspace(path, window, parameters, factories):
    workspace = ROOT.RooWorkspace()
    for name, numbers in {"mass": window, **parameters}.items():
        workspace.factory(f"{name}{list(numbers)}")
    for factory in factories:
        workspace.factory(factory)
    workspace.Import(ROOT.RooDataSet.from_numpy({"mass": np.load(path)}, [workspace["mass"]], name="obsData"))
    return workspace


def _hypothesis(workspace, name, **values):
    config = ROOT.RooStats.ModelConfig(name, workspace)
    config.SetPdf("model")
    config.SetObservables("mass")
    config.SetParametersOfInterest("n_sig")
    config.SetNuisanceParameters("n_bkg,slope")
    return _at(config, values)


def _at(config, values):
    snapshot = config.GetParametersOfInterest().snapshot()
    for parameter, value in values.items():
        snapshot[parameter].setVal(value)
    config.SetSnapshot(snapshot)
    return config


def _resetter(workspace):
    """A callable that restores values and errors, since Minuit takes past errors as its steps."""
    variables = workspace.allVars()
    start = variables.snapshot()
    return lambda: variables.assign(start)


def _fit(workspace, pdf, poi, options):
    nll = pdf.createNLL(workspace["obsData"], **options)
    start_nll, reset = nll.getVal(), _resetter(workspace)

    def run():
        reset()
        minimizer = ROOT.RooMinimizer(nll)
        minimizer.setPrintLevel(-1)
        minimizer.setStrategy(0)
        minimizer.migrad()
        minimum = nll.getVal()
        minimizer.hesse()
        return fit_answer(start_nll, minimum, workspace[poi].getVal(), workspace[poi].getError())

    return run
