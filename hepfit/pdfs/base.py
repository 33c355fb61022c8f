"""What code that builds on PDFs needs: the interface, yields and sums."""

from hepfit.pdfs.interface import PDF, Box, Columns, Values, parameter_expression
from hepfit.pdfs.sums import Extended, Sum

__all__ = ["PDF", "Box", "Columns", "Extended", "Sum", "Values", "parameter_expression"]
