from hepfit.pdfs.enlarged import BernsteinEnlarged
from hepfit.studies.enlargement import Enlargement, coefficient_constraints, enlarge

__all__ = ["BernsteinEnlarged", "Enlargement", "coefficient_constraints", "enlarge"]
