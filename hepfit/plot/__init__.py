"""Figures of results. Each function takes `ax=` and returns a `Plot`."""

from hepfit.plot.canvas import Plot
from hepfit.plot.contours import contour
from hepfit.plot.enlargements import enlargement
from hepfit.plot.fits import fit, prediction
from hepfit.plot.limits import exclusion, limits
from hepfit.plot.parameters import correlation, pulls, ranking
from hepfit.plot.scans import cls, profile
from hepfit.plot.searches import local_p, upcrossings
from hepfit.plot.toys import asymptotics, distributions, pull_study
from hepfit.plot.varied_shapes import variations

__all__ = [
    "Plot",
    "asymptotics",
    "cls",
    "contour",
    "correlation",
    "distributions",
    "enlargement",
    "exclusion",
    "fit",
    "limits",
    "local_p",
    "prediction",
    "profile",
    "pull_study",
    "pulls",
    "ranking",
    "upcrossings",
    "variations",
]
