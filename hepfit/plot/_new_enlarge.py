from hepfit.plot.enlargements import enlargement

__all__ = ["enlargement"]
