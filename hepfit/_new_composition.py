from hepfit.model.categories import by_category, simultaneous
from hepfit.pdfs.product import Product
from hepfit.pdfs.renormalised import Efficiency, JointPDF
from hepfit.pdfs.sums import Extended

__all__ = ["Efficiency", "Extended", "JointPDF", "Product", "by_category", "simultaneous"]
