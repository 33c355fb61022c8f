from hepfit.studies.compatibility import Compatibility, compatibility
from hepfit.studies.goodness import GoodnessOfFit, goodness_of_fit
from hepfit.studies.spurious import SpuriousSignal, spurious_signal

__all__ = ["Compatibility", "GoodnessOfFit", "SpuriousSignal", "compatibility", "goodness_of_fit", "spurious_signal"]
