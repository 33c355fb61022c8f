"""Constraints: auxiliary measurements of parameters.

The measured value belongs to the data. A constraint states the one that was observed; generated and
Asimov data carry their own.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hepfit.core.checks import finite_number, positive_number
from hepfit.core.errors import DataError, ModelError, located
from hepfit.core.expression import Expression, apply, variables_in
from hepfit.core.variables import Parameter
from hepfit.pdfs.base import parameter_expression


@dataclass(frozen=True, eq=False, init=False)
class Constraint:
    """A measurement of `target`, a parameter or an expression of them.

    If the `family` is "normal", `measured(observed)` is Gaussian around `mean` with width `scale`. If it
    is "poisson", `observed` is a count with expectation `scale * mean`.
    """

    name: str
    target: Expression
    observed: float
    scale: float
    family: Literal["normal", "poisson"]

    def _freeze(self, target: Expression, name: str | None, **fields: Any) -> None:
        vars(self).update(name=name or _default_name(target), target=target, **fields)

    @property
    def mean(self) -> Expression:
        """What the measurement estimates."""
        return self.target

    def measured(self, observed: float) -> float:
        """An observed value, on the scale on which its `family` holds."""
        if self.family == "poisson" and observed < 0:
            raise DataError(f"the auxiliary count of {self.name!r} is negative ({observed:g})")
        return observed

    def reported(self, measured: float) -> float:
        """The inverse of `measured`."""
        return measured


def _default_name(target: Expression) -> str:
    return target.name if isinstance(target, Parameter) else repr(target)


def _about(target: Any) -> Any:
    if not isinstance(target, Parameter) and not variables_in([parameter_expression(target, "a constraint's target")]):
        raise ModelError(f"a constraint needs a Parameter or an expression of them, not {target!r}")
    return located(f"constraint on {_default_name(target)!r}")


class GaussianConstraint(Constraint):
    """`target` was measured as `observed` with the Gaussian error `sigma`.

    >>> import hepfit as hf
    >>> GaussianConstraint(hf.Parameter("efficiency", 0.8), 0.8, 0.05).name
    'efficiency'
    """

    def __init__(self, target: Expression, observed: float, sigma: float, *, name: str | None = None) -> None:
        with _about(target):
            observed, sigma = finite_number(observed, "observed"), positive_number(sigma, "sigma")
        self._freeze(target, name, observed=observed, scale=sigma, family="normal")


class LogNormalConstraint(Constraint):
    """`target` was measured as `observed` within a factor `kappa`: ln(observed) ~ Normal(ln(target), ln(kappa))."""

    def __init__(self, target: Expression, observed: float, kappa: float, *, name: str | None = None) -> None:
        with _about(target):
            observed = positive_number(observed, "observed")
            if finite_number(kappa, "kappa") <= 1:
                raise ModelError(f"kappa must be above 1 (1.2 for 20%), not {kappa:g}")
        self._freeze(target, name, observed=observed, scale=math.log(kappa), family="normal")

    @property
    def mean(self) -> Expression:
        return apply(np.log, self.target)

    def measured(self, observed: float) -> float:
        if observed <= 0:
            raise DataError(f"the auxiliary measurement of {self.name!r} must be positive, not {observed:g}")
        return math.log(observed)

    def reported(self, measured: float) -> float:
        return math.exp(measured)


class PoissonConstraint(Constraint):
    """`observed` events were counted where `tau * target` are expected. The count need not be an integer."""

    def __init__(self, target: Expression, observed: float, *, tau: float = 1.0, name: str | None = None) -> None:
        with _about(target):
            observed, tau = finite_number(observed, "observed"), positive_number(tau, "tau")
        self._freeze(target, name, observed=observed, scale=tau, family="poisson")
        self.measured(observed)


class GammaConstraint(PoissonConstraint):
    """A likelihood for `target` with the shape of a gamma density that peaks at `mode` with the width `sigma`.

    It is that of (mode / sigma)^2 counted events, so the density has the shape parameter 1 + (mode / sigma)^2
    and the rate mode / sigma^2, as in HistFactory.
    """

    def __init__(self, target: Expression, mode: float, sigma: float, *, name: str | None = None) -> None:
        with _about(target):
            tau = positive_number(mode, "mode") / positive_number(sigma, "sigma") ** 2
        super().__init__(target, mode * tau, tau=tau, name=name)
