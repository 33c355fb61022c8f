"""hepfit, with its default settings."""

import itertools
import platform

import numpy as np

import hepfit as hf
from benchmarks.families import hepfit_model
from benchmarks.tools import cls_command, fit_answer, toys_answer

VERSION = f"hepfit {hf.__version__} with NumPy {np.__version__} on Python {platform.python_version()}"


def fit_workspace(path):
    return _fit(*_workspace(path))


def fit_spectrum(**spectrum):
    return _fit(*_spectrum(**spectrum))


def fit_family(path, window, name, events):
    return _fit(hepfit_model(hf, name, window, events), np.load(path))


def cls_workspace(path):
    model, data = _workspace(path)
    return lambda: {"cls": hf.CLsCalculator(model, data).test(1.0).cls}


def limit_workspace(path, span):
    return _limit(*_workspace(path))


def limit_spectrum(span, **spectrum):
    return _limit(*_spectrum(**spectrum))


def scan_spectrum(masses, **spectrum):
    model, data = _spectrum(**spectrum)
    return lambda: {"q0": hf.LEECalculator(model, data, scan={"mean": masses}).local_scan().q0.tolist()}


def global_spectrum(masses, **spectrum):
    model, data = _spectrum(**spectrum)
    return lambda: {"p": hf.LEECalculator(model, data, scan={"mean": masses}, rng=1).significance().p}


def ranking_workspace(path, compared):
    model, data = _workspace(path)

    def run():
        ranking = hf.ranking(model, data)
        rows = [ranking.names.index(name) for name in compared]
        return {
            "pulls": list(ranking.pulls[rows]),
            "constraints": list(ranking.constraints[rows]),
            "impacts": [*ranking.prefit_up[rows], *ranking.prefit_down[rows]],
        }

    return run


def toys_workspace(path, toys, n_jobs=1):
    return _toys(*_workspace(path), 1.0, toys, n_jobs)


def toys_spectrum(mu, toys, **spectrum):
    return _toys(*_spectrum(**spectrum), mu, toys)


def tail_on_off(toys):
    mu, b = hf.Parameter("mu", 1.0), hf.Parameter("b", 20.0, bounds=(0, None))
    model = hf.Model({"on": mu + b, "off": b}, poi="mu")

    def run():
        tail = hf.sample_statistic(model, "q0", toys=toys, threshold=25, rng=1, n_jobs=2).tail(25)
        return {"p": tail.p, "error": tail.error, "bound": tail.bound}

    return run


def command_workspace(path):
    return cls_command("hepfit", "cls", path)


def _workspace(path):
    workspace = hf.Workspace.load(path)
    return workspace.model(), workspace.data()


def _spectrum(path, window, parameters):
    mass = hf.Observable("mass", *window)
    p = {
        name: hf.Parameter(name, start, bounds=tuple(bounds)) if bounds else hf.Parameter(name, start, fixed=True)
        for name, (start, *bounds) in parameters.items()
    }
    pdf = p["n_sig"] * hf.Gaussian(mass, p["mean"], p["sigma"]) + p["n_bkg"] * hf.Exponential(mass, p["slope"])
    return hf.Model(pdf, poi="n_sig"), np.load(path)


def _fit(model, data):
    start_nll = model.nll(data)

    def run():
        fit = model.fit(data)
        if not fit.valid:
            raise RuntimeError("the fit is not valid")
        return fit_answer(start_nll, fit.nll, fit.values[model.poi], fit.errors[model.poi])

    return run


def _limit(model, data):
    def run():
        limit = hf.CLsCalculator(model, data).upper_limit()
        return {"limits": [limit.observed, *limit.expected]}

    return run


def _toys(model, data, mu, toys, n_jobs=1):
    seeds = itertools.count(1)

    def run():
        result = hf.CLsCalculator(model, data, toys=toys, rng=next(seeds), n_jobs=n_jobs).test(mu)
        if result.failed:
            raise RuntimeError(f"the fits of {result.failed} toys failed")
        return toys_answer(result.clsb, result.clb, toys)

    return run
