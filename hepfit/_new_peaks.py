from hepfit.pdfs.crystal_ball import CrystalBall, DoubleCrystalBall
from hepfit.pdfs.decay import Decay
from hepfit.pdfs.landau import Landau
from hepfit.pdfs.resonances import BreitWigner, RelativisticBreitWigner, Voigtian
from hepfit.pdfs.skewed import BifurcatedGaussian, JohnsonSU, Novosibirsk, StudentT

__all__ = [
    "BifurcatedGaussian",
    "BreitWigner",
    "CrystalBall",
    "Decay",
    "DoubleCrystalBall",
    "JohnsonSU",
    "Landau",
    "Novosibirsk",
    "RelativisticBreitWigner",
    "StudentT",
    "Voigtian",
]
