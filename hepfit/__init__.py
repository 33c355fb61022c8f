"""RooFit-style statistical modelling for particle physics."""

import importlib
from types import ModuleType

from hepfit._new_enlarge import *  # noqa: F403
from hepfit._new_gof import *  # noqa: F403
from hepfit._new_ranking import *  # noqa: F403
from hepfit._new_spline import *  # noqa: F403
from hepfit._new_yields import *  # noqa: F403
from hepfit.calculators.asimov import AsimovCalculator
from hepfit.calculators.asymptotic import AsymptoticDistribution
from hepfit.calculators.cls import CLsCalculator
from hepfit.calculators.profile import ProfileCalculator
from hepfit.calculators.results import CLsScan, CLsTest, Combination, ProfileScan, Significance, UpperLimit
from hepfit.calculators.sampled import SampledDistribution
from hepfit.calculators.sampler import ToyOptions, sample_statistic
from hepfit.calculators.toy_results import ToyCLsTest, ToyInterval, ToySignificance, ToyUpperLimit
from hepfit.core.data import Dataset, Events, Histogram
from hepfit.core.errors import DataError, FitError, FormatError, HepfitError, HepfitWarning, ModelError
from hepfit.core.expression import Expression
from hepfit.core.formula import formula
from hepfit.core.result import Interval
from hepfit.core.variables import Observable, Parameter
from hepfit.io.patches import PatchSet
from hepfit.model.categories import by_category, simultaneous
from hepfit.model.channel import Channel, Sample
from hepfit.model.constraints import (
    CorrelatedConstraint,
    GammaConstraint,
    GaussianConstraint,
    LogNormalConstraint,
    PoissonConstraint,
)
from hepfit.model.fit import FitResult
from hepfit.model.model import Model
from hepfit.model.modifiers import HistoSys, Lumi, NormFactor, NormSys, ShapeFactor, ShapeSys, StatError
from hepfit.pdfs.base import PDF, Sum
from hepfit.pdfs.continua import Exponential, LogNormal, PowerLaw, Uniform
from hepfit.pdfs.convolution import Convolution
from hepfit.pdfs.crystal_ball import CrystalBall, DoubleCrystalBall
from hepfit.pdfs.custom import CustomPDF, FormulaPDF
from hepfit.pdfs.decay import Decay
from hepfit.pdfs.envelope import Envelope
from hepfit.pdfs.gaussian import Gaussian
from hepfit.pdfs.kde import KDE
from hepfit.pdfs.landau import Landau
from hepfit.pdfs.morph import Morph
from hepfit.pdfs.polynomials import Bernstein, Chebyshev, Legendre, Polynomial
from hepfit.pdfs.product import Product
from hepfit.pdfs.renormalised import Efficiency, JointPDF
from hepfit.pdfs.resonances import BreitWigner, RelativisticBreitWigner, Voigtian
from hepfit.pdfs.scipy_pdf import ScipyPDF
from hepfit.pdfs.skewed import BifurcatedGaussian, JohnsonSU, Novosibirsk, StudentT
from hepfit.pdfs.sums import Extended
from hepfit.pdfs.template import Template
from hepfit.pdfs.thresholds import Argus, Dijet, Gamma, Threshold
from hepfit.studies.contours import Contour, contour
from hepfit.studies.propagation import Propagated, propagate, yields_in
from hepfit.studies.splot import SWeights, sweights
from hepfit.workspace import Workspace

__version__ = "0.1.0"

__all__ = [
    "KDE",
    "PDF",
    "Argus",
    "AsimovCalculator",
    "AsymptoticDistribution",
    "Bernstein",
    "BifurcatedGaussian",
    "BreitWigner",
    "CLsCalculator",
    "CLsScan",
    "CLsTest",
    "Channel",
    "Chebyshev",
    "Combination",
    "Contour",
    "Convolution",
    "CorrelatedConstraint",
    "CrystalBall",
    "CustomPDF",
    "DataError",
    "Dataset",
    "Decay",
    "Dijet",
    "DoubleCrystalBall",
    "Efficiency",
    "Envelope",
    "Events",
    "Exponential",
    "Expression",
    "Extended",
    "FitError",
    "FitResult",
    "FormatError",
    "FormulaPDF",
    "Gamma",
    "GammaConstraint",
    "Gaussian",
    "GaussianConstraint",
    "HepfitError",
    "HepfitWarning",
    "HistoSys",
    "Histogram",
    "Interval",
    "JohnsonSU",
    "JointPDF",
    "Landau",
    "Legendre",
    "LogNormal",
    "LogNormalConstraint",
    "Lumi",
    "Model",
    "ModelError",
    "Morph",
    "NormFactor",
    "NormSys",
    "Novosibirsk",
    "Observable",
    "Parameter",
    "PatchSet",
    "PoissonConstraint",
    "Polynomial",
    "PowerLaw",
    "Product",
    "ProfileCalculator",
    "ProfileScan",
    "Propagated",
    "RelativisticBreitWigner",
    "SWeights",
    "Sample",
    "SampledDistribution",
    "ScipyPDF",
    "ShapeFactor",
    "ShapeSys",
    "Significance",
    "StatError",
    "StudentT",
    "Sum",
    "Template",
    "Threshold",
    "ToyCLsTest",
    "ToyInterval",
    "ToyOptions",
    "ToySignificance",
    "ToyUpperLimit",
    "Uniform",
    "UpperLimit",
    "Voigtian",
    "Workspace",
    "*",
    "by_category",
    "contour",
    "formula",
    "propagate",
    "sample_statistic",
    "simultaneous",
    "sweights",
    "yields_in",
]


def __getattr__(name: str) -> ModuleType:
    # Plots are imported on first use, because matplotlib takes longer to load than most fits take to run.
    if name == "plot":
        return importlib.import_module("hepfit.plot")
    raise AttributeError(f"module 'hepfit' has no attribute {name!r}")
