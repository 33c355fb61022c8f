"""RooFit-style statistical modelling for particle physics."""

import importlib
from types import ModuleType

from hepfit._new_composition import *  # noqa: F403
from hepfit._new_continua import *  # noqa: F403
from hepfit._new_convolution import *  # noqa: F403
from hepfit._new_peaks import *  # noqa: F403
from hepfit._new_studies import *  # noqa: F403
from hepfit.calculators.asimov import AsimovCalculator
from hepfit.calculators.asymptotic import AsymptoticDistribution
from hepfit.calculators.cls import CLsCalculator
from hepfit.calculators.profile import ProfileCalculator
from hepfit.calculators.results import CLsScan, CLsTest, Combination, ProfileScan, Significance, UpperLimit
from hepfit.core.data import Dataset, Events, Histogram
from hepfit.core.errors import DataError, FitError, FormatError, HepfitError, HepfitWarning, ModelError
from hepfit.core.expression import Expression
from hepfit.core.result import Interval
from hepfit.core.variables import Observable, Parameter
from hepfit.io.patches import PatchSet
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
from hepfit.pdfs.continua import Exponential, Uniform
from hepfit.pdfs.custom import CustomPDF
from hepfit.pdfs.envelope import Envelope
from hepfit.pdfs.gaussian import Gaussian
from hepfit.pdfs.polynomials import Chebyshev, Polynomial
from hepfit.pdfs.template import Template
from hepfit.workspace import Workspace

__version__ = "0.1.0"

__all__ = [
    "PDF",
    "AsimovCalculator",
    "AsymptoticDistribution",
    "CLsCalculator",
    "CLsScan",
    "CLsTest",
    "Channel",
    "Chebyshev",
    "Combination",
    "CorrelatedConstraint",
    "CustomPDF",
    "DataError",
    "Dataset",
    "Envelope",
    "Events",
    "Exponential",
    "Expression",
    "FitError",
    "FitResult",
    "FormatError",
    "GammaConstraint",
    "Gaussian",
    "GaussianConstraint",
    "HepfitError",
    "HepfitWarning",
    "HistoSys",
    "Histogram",
    "Interval",
    "LogNormalConstraint",
    "Lumi",
    "Model",
    "ModelError",
    "NormFactor",
    "NormSys",
    "Observable",
    "Parameter",
    "PatchSet",
    "PoissonConstraint",
    "Polynomial",
    "ProfileCalculator",
    "ProfileScan",
    "Sample",
    "ShapeFactor",
    "ShapeSys",
    "Significance",
    "StatError",
    "Sum",
    "Template",
    "Uniform",
    "UpperLimit",
    "Workspace",
]


def __getattr__(name: str) -> ModuleType:
    # Plots are imported on first use, because matplotlib takes longer to load than most fits take to run.
    if name == "plot":
        return importlib.import_module("hepfit.plot")
    raise AttributeError(f"module 'hepfit' has no attribute {name!r}")
