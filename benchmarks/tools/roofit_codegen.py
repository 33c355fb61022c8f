"""RooFit with the "codegen" backend, which compiles the likelihood and its gradient."""

from functools import partial

from benchmarks.tools import roofit

VERSION = roofit.VERSION
fit_workspace = partial(roofit.fit_workspace, backend="codegen")
fit_spectrum = partial(roofit.fit_spectrum, backend="codegen")
