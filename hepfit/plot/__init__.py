"""Figures of results. Each function takes `ax=` and returns a `Plot`."""

from hepfit.plot.canvas import Plot
from hepfit.plot.contours import contour
from hepfit.plot.fits import fit, prediction
from hepfit.plot.parameters import correlation, pulls, ranking
from hepfit.plot.scans import cls, profile

__all__ = ["Plot", "cls", "contour", "correlation", "fit", "prediction", "profile", "pulls", "ranking"]
from hepfit.plot._new_enlarge import *  # noqa: F403
from hepfit.plot._new_spline import *  # noqa: F403
from hepfit.plot._new_toys import *  # noqa: F403
