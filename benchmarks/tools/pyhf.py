"""pyhf with JAX and its SciPy optimiser."""

import json
from pathlib import Path

import jax
import numpy as np
import pyhf

from benchmarks.tools import cls_command, fit_answer

VERSION = f"pyhf {pyhf.__version__} with JAX {jax.__version__}"
pyhf.set_backend("jax", "scipy")


def fit_workspace(path):
    model, data = _workspace(path)

    def nll(values):
        return -model.logpdf(values, data)[0]

    # The SciPy optimiser gives no errors, so they come from JAX's Hessian.
    hessian = jax.jit(jax.hessian(nll))
    start_nll = float(jax.jit(nll)(np.array(model.config.suggested_init())))
    free = np.flatnonzero(np.logical_not(model.config.suggested_fixed()))
    poi = model.config.poi_index

    def run():
        values, twice_nll = pyhf.infer.mle.fit(data, model, return_fitted_val=True)
        variances = np.linalg.inv(np.asarray(hessian(values))[np.ix_(free, free)]).diagonal()
        error = np.sqrt(variances[free.searchsorted(poi)])
        return fit_answer(start_nll, float(twice_nll) / 2, np.asarray(values)[poi], error)

    return run


def cls_workspace(path):
    model, data = _workspace(path)
    return lambda: {"cls": float(pyhf.infer.hypotest(1.0, data, model))}


def limit_workspace(path, span):
    model, data = _workspace(path)

    def run():
        observed, expected = pyhf.infer.intervals.upper_limits.upper_limit(
            data, model, np.linspace(*span, 15)
        )
        return {"limits": [float(limit) for limit in (observed, *expected)]}

    return run


def command_workspace(path):
    return cls_command("pyhf", "cls", path)


def _workspace(path):
    workspace = pyhf.Workspace(json.loads(Path(path).read_text()))
    model = workspace.model()
    return model, workspace.data(model)
