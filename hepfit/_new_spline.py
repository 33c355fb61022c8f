from hepfit.pdfs.measured import MeasuredParameter
from hepfit.pdfs.spline_template import SplineTemplate

__all__ = ["MeasuredParameter", "SplineTemplate"]
