"""Constraints: auxiliary measurements of parameters.

The measured value belongs to the data. A constraint states the one that was observed; generated and
Asimov data carry their own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hepfit.core.checks import finite_array, finite_number, positive_number
from hepfit.core.errors import DataError, ModelError, located
from hepfit.core.expression import Expression, apply, total, variables_in
from hepfit.core.variables import Parameter
from hepfit.pdfs.interface import parameter_expression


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
    explained: tuple[tuple[float, "Constraint"], ...] = ()
    """Multiples of other measurements that are subtracted from this one to make it independent of them."""

    def _freeze(self, target: Expression, name: str | None, **fields: Any) -> None:
        vars(self).update(name=name or _default_name(target), target=target, **fields)

    @property
    def mean(self) -> Expression:
        """What the measurement estimates."""
        return self.target - total(k * other.target for k, other in self.explained) if self.explained else self.target

    def measured(self, observed: float) -> float:
        """An observed value, on the scale on which its `family` holds."""
        if self.family == "poisson" and observed < 0:
            raise DataError(f"the auxiliary count of {self.name!r} is negative ({observed:g})")
        return observed

    def reported(self, measured: Any) -> Any:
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

    def reported(self, measured: Any) -> Any:
        return np.exp(measured)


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


class CorrelatedConstraint:
    """Several `targets` were measured together as `observed`, with a Gaussian `covariance`.

    It stands for `parts`: one Gaussian for each target, given the measurements before it.

    >>> import hepfit as hf
    >>> a, b = hf.Parameter("a", 0.0), hf.Parameter("b", 0.0)
    >>> [round(part.scale, 3) for part in CorrelatedConstraint([a, b], [0, 0], [[1, 0.6], [0.6, 1]]).parts]
    [1.0, 0.8]
    """

    def __init__(self, targets: Sequence[Expression], observed: Any, covariance: Any) -> None:
        with located("correlated constraint"):
            values = finite_array(observed, "observed value", item="entry", error=ModelError)
            matrix = finite_array(covariance, "covariance", item="entry", error=ModelError)
            if values.shape != (len(targets),) or matrix.shape != (len(targets), len(targets)):
                raise ModelError(
                    f"{len(targets)} targets need as many observed values and a square covariance, "
                    f"not {values.shape} and {matrix.shape}"
                )
            if (abs(matrix - matrix.T) > 1e-8 * np.sqrt(abs(np.outer(matrix.diagonal(), matrix.diagonal())))).any():
                raise ModelError("the covariance is not symmetric")
            try:
                lower = np.linalg.cholesky(matrix)
            except np.linalg.LinAlgError:
                raise ModelError("the covariance is not positive definite") from None
        regression = -np.linalg.inv(lower / lower.diagonal())
        parts: list[Constraint] = []
        for target, value, sigma, row in zip(
            targets, values.tolist(), lower.diagonal().tolist(), regression.tolist(), strict=True
        ):
            part = GaussianConstraint(target, value, sigma)
            vars(part)["explained"] = tuple((k, other) for k, other in zip(row, parts, strict=False) if k)
            parts.append(part)
        self.parts = tuple(parts)
