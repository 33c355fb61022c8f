from hepfit.core.formula import formula
from hepfit.pdfs.continua import LogNormal, PowerLaw
from hepfit.pdfs.custom import FormulaPDF
from hepfit.pdfs.kde import KDE
from hepfit.pdfs.polynomials import Bernstein, Legendre
from hepfit.pdfs.scipy_pdf import ScipyPDF
from hepfit.pdfs.thresholds import Argus, Dijet, Gamma, Threshold

__all__ = [
    "KDE",
    "Argus",
    "Bernstein",
    "Dijet",
    "FormulaPDF",
    "Gamma",
    "Legendre",
    "LogNormal",
    "PowerLaw",
    "ScipyPDF",
    "Threshold",
    "formula",
]
