"""pyhf with JAX and its SciPy optimiser."""

import json
from pathlib import Path

import jax
import numpy as np
import pyhf
from pyhf.optimize.common import shim

from benchmarks.tools import cls_command, fit_answer, toys_answer

VERSION = f"pyhf {pyhf.__version__} with JAX {jax.__version__}"
STEP = 1e-7
pyhf.set_backend("jax", "scipy")


def fit_workspace(path):
    model, data = _workspace(path)
    config = model.config
    start = np.array(config.suggested_init())
    free = np.flatnonzero(np.logical_not(config.suggested_fixed()))
    objective, _ = shim(pyhf.infer.mle.twice_nll, data, model, start.tolist(), config.suggested_bounds(), do_grad=True)
    twice_nll_and_gradient = objective["func"]
    start_nll = float(twice_nll_and_gradient(start)[0]) / 2

    def gradient(values):
        return np.asarray(twice_nll_and_gradient(values)[1])[free] / 2

    def run():
        values, twice_nll = map(np.asarray, pyhf.infer.mle.fit(data, model, return_fitted_val=True))
        # The SciPy optimiser gives no errors, so they come from differences of pyhf's compiled gradient.
        stepped = [gradient(point) for point in values + STEP * np.eye(values.size)[free]]
        variances = np.linalg.inv((stepped - gradient(values)) / STEP).diagonal()
        error = np.sqrt(variances[free.searchsorted(config.poi_index)])
        return fit_answer(start_nll, twice_nll / 2, values[config.poi_index], error)

    return run


def cls_workspace(path):
    model, data = _workspace(path)
    return lambda: {"cls": float(pyhf.infer.hypotest(1.0, data, model))}


def limit_workspace(path, span):
    model, data = _workspace(path)

    def run():
        observed, expected = pyhf.infer.intervals.upper_limits.upper_limit(data, model, np.linspace(*span, 15))
        return {"limits": [float(limit) for limit in (observed, *expected)]}

    return run


def toys_workspace(path, toys):
    model, data = _workspace(path)
    np.random.seed(1)  # noqa: NPY002 (pyhf draws from the global generator)

    def run():
        calculator = pyhf.infer.calculators.ToyCalculator(data, model, ntoys=toys, track_progress=False)
        observed = float(calculator.teststatistic(1.0))
        tails = [np.mean(np.asarray(sampled.samples) >= observed) for sampled in calculator.distributions(1.0)]
        return toys_answer(*tails, toys)

    return run


def command_workspace(path):
    return cls_command("pyhf", "cls", path)


def _workspace(path):
    workspace = pyhf.Workspace(json.loads(Path(path).read_text()))
    model = workspace.model()
    return model, workspace.data(model)
