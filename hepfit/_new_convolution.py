from hepfit.pdfs.convolution import Convolution
from hepfit.pdfs.morph import Morph

__all__ = ["Convolution", "Morph"]
