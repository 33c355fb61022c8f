from hepfit.studies.contours import Contour, contour
from hepfit.studies.propagation import Propagated, propagate, yields_in
from hepfit.studies.splot import SWeights, sweights

__all__ = ["Contour", "Propagated", "SWeights", "contour", "propagate", "sweights", "yields_in"]
