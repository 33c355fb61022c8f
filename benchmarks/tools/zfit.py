"""zfit with compiled graphs and Minuit."""

from importlib.metadata import version

import numpy as np
import zfit

from benchmarks.tools import fit_answer

VERSION = f"zfit {zfit.__version__} with TensorFlow {version('tensorflow')}"


def fit_spectrum(path, window, parameters):
    mass = zfit.Space("mass", *window)
    p = {name: zfit.Parameter(name, *numbers, floating=len(numbers) > 1) for name, numbers in parameters.items()}
    peak = zfit.pdf.Gauss(p["mean"], p["sigma"], mass, extended=p["n_sig"])
    continuum = zfit.pdf.Exponential(p["slope"], mass, extended=p["n_bkg"])
    nll = zfit.loss.ExtendedUnbinnedNLL(zfit.pdf.SumPDF([peak, continuum]), zfit.Data(np.load(path), obs=mass))
    start_nll = float(nll.value(full=True))

    def run():
        for name, (start, *_) in parameters.items():
            p[name].set_value(start)
        fit = zfit.minimize.Minuit(gradient="zfit").minimize(nll)
        error = fit.hesse(method="minuit_hesse")[p["n_sig"]]["error"]
        return fit_answer(start_nll, fit.fmin, fit.params[p["n_sig"]]["value"], error)

    return run
