"""RooFit-style statistical modelling for particle physics."""

import importlib
from types import ModuleType

from hepfit.calculators.asimov import AsimovCalculator
from hepfit.calculators.asymptotic import AsymptoticDistribution
from hepfit.calculators.cls import CLsCalculator
from hepfit.calculators.lee import LEECalculator
from hepfit.calculators.lee_results import GlobalSignificance, LocalScan
from hepfit.calculators.merging import load_toys, merge, save_toys
from hepfit.calculators.profile import ProfileCalculator
from hepfit.calculators.ratio import RatioTest
from hepfit.calculators.ratio_distributions import RatioDistribution
from hepfit.calculators.results import CLsScan, CLsTest, Combination, ProfileScan, Significance, UpperLimit
from hepfit.calculators.sampled import SampledDistribution
from hepfit.calculators.sampler import ToyOptions, sample_statistic
from hepfit.calculators.toy_results import ToyCLsScan, ToyCLsTest, ToyInterval, ToySignificance, ToyUpperLimit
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
from hepfit.pdfs.continua import Exponential, LogNormal, PowerLaw, Uniform
from hepfit.pdfs.convolution import Convolution
from hepfit.pdfs.crystal_ball import CrystalBall, DoubleCrystalBall
from hepfit.pdfs.custom import CustomPDF, FormulaPDF
from hepfit.pdfs.decay import Decay
from hepfit.pdfs.enlarged import BernsteinEnlarged
from hepfit.pdfs.envelope import Envelope
from hepfit.pdfs.gaussian import Gaussian
from hepfit.pdfs.interface import PDF
from hepfit.pdfs.kde import KDE
from hepfit.pdfs.landau import Landau
from hepfit.pdfs.measured import MeasuredParameter
from hepfit.pdfs.morph import Morph
from hepfit.pdfs.polynomials import Bernstein, Chebyshev, Legendre, Polynomial
from hepfit.pdfs.product import Product
from hepfit.pdfs.renormalised import Efficiency, JointPDF
from hepfit.pdfs.resonances import BreitWigner, RelativisticBreitWigner, Voigtian
from hepfit.pdfs.scipy_pdf import ScipyPDF
from hepfit.pdfs.skewed import BifurcatedGaussian, JohnsonSU, Novosibirsk, StudentT
from hepfit.pdfs.spline_template import SplineTemplate
from hepfit.pdfs.sums import Extended, Sum
from hepfit.pdfs.template import Template
from hepfit.pdfs.thresholds import Argus, Dijet, Gamma, Threshold
from hepfit.studies.asymptotics import AsymptoticsCheck, check_asymptotics
from hepfit.studies.compatibility import Compatibility, compatibility
from hepfit.studies.contours import Contour, contour
from hepfit.studies.enlargement import Enlargement, coefficient_constraints, enlarge
from hepfit.studies.exclusion import ExclusionContour, exclusion_contour
from hepfit.studies.families import SignalModels, signal_family
from hepfit.studies.goodness import GoodnessOfFit, goodness_of_fit
from hepfit.studies.limit_scan import ExcludedRange, ExcludedRanges, LimitScan, limit_scan
from hepfit.studies.propagation import Propagated, propagate, yields_in
from hepfit.studies.pull_study import PullStudy, pull_study
from hepfit.studies.pulls import Pulls, pulls
from hepfit.studies.ranking import Ranking, ranking
from hepfit.studies.splot import SWeights, sweights
from hepfit.studies.spurious import SpuriousSignal, spurious_signal
from hepfit.studies.systematics import Systematic, Systematics, systematics
from hepfit.studies.yields import YieldTable, yield_table
from hepfit.workspace import Workspace, WorkspaceLoader

__version__ = "0.1.0"

__all__ = [
    "KDE",
    "PDF",
    "Argus",
    "AsimovCalculator",
    "AsymptoticDistribution",
    "AsymptoticsCheck",
    "Bernstein",
    "BernsteinEnlarged",
    "BifurcatedGaussian",
    "BreitWigner",
    "CLsCalculator",
    "CLsScan",
    "CLsTest",
    "Channel",
    "Chebyshev",
    "Combination",
    "Compatibility",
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
    "Enlargement",
    "Envelope",
    "Events",
    "ExcludedRange",
    "ExcludedRanges",
    "ExclusionContour",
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
    "GlobalSignificance",
    "GoodnessOfFit",
    "HepfitError",
    "HepfitWarning",
    "HistoSys",
    "Histogram",
    "Interval",
    "JohnsonSU",
    "JointPDF",
    "LEECalculator",
    "Landau",
    "Legendre",
    "LimitScan",
    "LocalScan",
    "LogNormal",
    "LogNormalConstraint",
    "Lumi",
    "MeasuredParameter",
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
    "PullStudy",
    "Pulls",
    "Ranking",
    "RatioDistribution",
    "RatioTest",
    "RelativisticBreitWigner",
    "SWeights",
    "Sample",
    "SampledDistribution",
    "ScipyPDF",
    "ShapeFactor",
    "ShapeSys",
    "SignalModels",
    "Significance",
    "SplineTemplate",
    "SpuriousSignal",
    "StatError",
    "StudentT",
    "Sum",
    "Systematic",
    "Systematics",
    "Template",
    "Threshold",
    "ToyCLsScan",
    "ToyCLsTest",
    "ToyInterval",
    "ToyOptions",
    "ToySignificance",
    "ToyUpperLimit",
    "Uniform",
    "UpperLimit",
    "Voigtian",
    "Workspace",
    "WorkspaceLoader",
    "YieldTable",
    "by_category",
    "check_asymptotics",
    "coefficient_constraints",
    "compatibility",
    "contour",
    "enlarge",
    "exclusion_contour",
    "formula",
    "goodness_of_fit",
    "limit_scan",
    "load_toys",
    "merge",
    "propagate",
    "pull_study",
    "pulls",
    "ranking",
    "sample_statistic",
    "save_toys",
    "signal_family",
    "simultaneous",
    "spurious_signal",
    "sweights",
    "systematics",
    "yield_table",
    "yields_in",
]


def __getattr__(name: str) -> ModuleType:
    # Plots are imported on first use, because matplotlib takes longer to load than most fits take to run.
    if name == "plot":
        return importlib.import_module("hepfit.plot")
    raise AttributeError(f"module 'hepfit' has no attribute {name!r}")
