from hepfit.plot.varied_shapes import variations

__all__ = ["variations"]
