"""Each family of PDFs in an extended fit: a peak on an exponential, or a Gaussian on a continuum."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """`build(hf, mass, *parameters)` makes the shape in hepfit, and `factory` makes `shape` in RooFit.

    A parameter is (truth, start, lower, upper).
    """

    build: Callable
    factory: str
    parameters: dict


MEAN, WIDTH = (125, 124.3, 115, 135), (2, 2.4, 0.1, 10)
ALPHA, POWER = (1.2, 1.4, 0.3, 5), (3, 3.6, 1.1, 30)
RELATIVISTIC = "1 / (pow((@0*@0 - @1*@1) / (@1*@2), 2) + 1)"


def _named(name, roofit, **parameters):
    factory = f"{roofit}::shape(mass, {', '.join(parameters)})"
    return Family(lambda hf, x, *p: getattr(hf, name)(x, *p), factory, parameters)


def _generic(build, formula, **parameters):
    return Family(build, f"EXPR::shape('{formula}', mass, {', '.join(parameters)})", parameters)


def _series(name, roofit, *leading, **parameters):
    factory = f"{roofit}::shape(mass, {{{', '.join([*map(str, leading), *parameters])}}})"
    return Family(lambda hf, x, *p: getattr(hf, name)(x, [*leading, *p]), factory, parameters)


PEAKS = {
    "Gaussian": _named("Gaussian", "Gaussian", m=MEAN, s=WIDTH),
    "CrystalBall": _named("CrystalBall", "CBShape", m=MEAN, s=WIDTH, a=ALPHA, n=POWER),
    "DoubleCrystalBall": _named(
        "DoubleCrystalBall", "CrystalBall", m=MEAN, s=WIDTH, a=ALPHA, n=POWER, b=ALPHA, k=POWER
    ),
    "BifurcatedGaussian": _named("BifurcatedGaussian", "BifurGauss", m=MEAN, left=WIDTH, right=(3, 2.6, 0.1, 10)),
    "BreitWigner": _named("BreitWigner", "BreitWigner", m=MEAN, w=WIDTH),
    "RelativisticBreitWigner": _generic(lambda hf, *p: hf.RelativisticBreitWigner(*p), RELATIVISTIC, m=MEAN, w=WIDTH),
    "Voigtian": _named("Voigtian", "Voigtian", m=MEAN, w=WIDTH, s=WIDTH),
    "JohnsonSU": _named("JohnsonSU", "Johnson", m=MEAN, s=WIDTH, g=(0.5, 0.3, -3, 3), d=(1.2, 1.4, 0.3, 10)),
    "Novosibirsk": _named("Novosibirsk", "Novosibirsk", m=MEAN, s=WIDTH, t=(0.05, 0.04, -1, 1)),
    "StudentT": _generic(
        lambda hf, *p: hf.StudentT(*p), "pow(1 + pow((@0-@1)/@2, 2)/@3, -(@3+1)/2)", m=MEAN, s=WIDTH, n=POWER
    ),
    "Landau": _named("Landau", "Landau", m=MEAN, s=(1, 1.2, 0.1, 10)),
    "Decay": Family(
        lambda hf, x, *p: hf.Decay(x, *p),
        "Decay::shape(mass, tau, GaussModel::resolution(mass, m, s), SingleSided)",
        {"tau": (4, 3.3, 0.5, 20), "s": WIDTH, "m": MEAN},
    ),
    "Convolution": Family(
        lambda hf, x, m, w, s: hf.Convolution(hf.BreitWigner(x, m, w), hf.Gaussian(x, 0.0, s)),
        # RooFit's FFT is shifted by half a cache bin (60 / 1000 / 2). With that mean it agrees with RooVoigtian.
        "FCONV::shape(mass, BreitWigner::natural(mass, m, w), Gaussian::resolution(mass, 0.03, s))",
        {"m": MEAN, "w": WIDTH, "s": WIDTH},
    ),
}

CONTINUA = {
    "Polynomial": _series("Polynomial", "Polynomial", a=(-0.005, -0.004, -0.006, 0.1)),
    "Chebyshev": _series("Chebyshev", "Chebychev", a=(-0.6, -0.5, -1, 1), b=(0.15, 0.1, -1, 1)),
    "Bernstein": _series("Bernstein", "Bernstein", 1.0, a=(0.4, 0.5, 0, 10), b=(0.25, 0.3, 0, 10)),
    "Legendre": _generic(
        lambda hf, x, *p: hf.Legendre(x, p),
        "1 + @1*(@0-130)/30 + @2*(1.5*pow((@0-130)/30, 2) - 0.5)",
        a=(-0.6, -0.5, -1, 1),
        b=(0.15, 0.1, -1, 1),
    ),
    "PowerLaw": Family(lambda hf, *p: hf.PowerLaw(*p), "PowerSum::shape(mass, {1}, {k})", {"k": (-4, -3, -20, 0)}),
    "Argus": Family(
        lambda hf, x, c: hf.Argus(x, 160.5, c), "ArgusBG::shape(mass, 160.5, c)", {"c": (1.5, 1.0, -20, 20)}
    ),
    "LogNormal": _named("LogNormal", "Lognormal", median=(110, 113, 50, 200), k=(1.25, 1.3, 1.02, 5)),
    "Gamma": Family(
        lambda hf, x, k, scale: hf.Gamma(x, k, scale, 95.0),
        "Gamma::shape(mass, k, scale, 95)",
        {"k": (2, 2.3, 0.2, 20), "scale": (15, 13, 1, 100)},
    ),
    "Dijet": _generic(
        lambda hf, x, *p: hf.Dijet(x, 200.0, p),
        "pow(1 - @0/200, @1) / pow(@0/200, @2)",
        a=(1.5, 1.2, -20, 20),
        b=(1, 1.3, -20, 20),
    ),
    "Threshold": _generic(
        lambda hf, x, a, c: hf.Threshold(x, 99.0, a, [c]),
        "pow(@0-99, @1) * exp(@2*(@0-99))",
        a=(0.5, 0.7, 0, 5),
        c=(-0.05, -0.04, -1, 1),
    ),
    "FormulaPDF": _generic(
        lambda hf, x, *p: hf.FormulaPDF(x, "exp(-pow((@0-90)/@1, @2))", *p),
        "exp(-pow((@0-90)/@1, @2))",
        a=(40, 35, 5, 200),
        b=(1.5, 1.3, 0.3, 5),
    ),
}
FAMILIES = PEAKS | CONTINUA


def settings(name, events):
    """All parameters of a family's fit, in which half of the events are signal."""
    other = {"slope": (-0.03, -0.02, -1, 1)} if name in PEAKS else {"mean": MEAN, "sigma": WIDTH}
    yields = {
        "n_sig": (0.5 * events, 0.4 * events, 0, 2 * events),
        "n_bkg": (0.5 * events, 0.55 * events, 0, 2 * events),
    }
    return FAMILIES[name].parameters | other | yields


def hepfit_model(hf, name, window, events):
    """The model, with its parameters at their starting values."""
    mass = hf.Observable("mass", *window)
    p = {
        key: hf.Parameter(key, start, bounds=(low, high))
        for key, (_, start, low, high) in settings(name, events).items()
    }
    shape = FAMILIES[name].build(hf, mass, *(p[key] for key in FAMILIES[name].parameters))
    signal, background = (
        (shape, hf.Exponential(mass, p["slope"]))
        if name in PEAKS
        else (hf.Gaussian(mass, p["mean"], p["sigma"]), shape)
    )
    return hf.Model(p["n_sig"] * signal + p["n_bkg"] * background, poi="n_sig")
