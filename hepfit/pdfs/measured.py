"""Parameters that bring their own auxiliary measurement into any model that uses them."""

from __future__ import annotations

from typing import Any

from hepfit.core.checks import finite_number, positive_number
from hepfit.core.errors import located
from hepfit.core.variables import Bounds, Parameter


class MeasuredParameter(Parameter):
    """A parameter that was measured as `observed` (by default its `value`) with the Gaussian error `sigma`.

    A `Model` turns the measurement into a `GaussianConstraint` of the same name, unless it is given another.

    >>> import hepfit as hf
    >>> hf.Model(50 * MeasuredParameter("efficiency", 0.8, sigma=0.05)).constraints["efficiency"].scale
    0.05
    """

    observed: float
    sigma: float

    def __init__(
        self,
        name: str,
        value: float,
        *,
        sigma: float,
        observed: float | None = None,
        bounds: Bounds = (None, None),
        fixed: bool = False,
    ) -> None:
        super().__init__(name, value, bounds=bounds, fixed=fixed)
        with located(f"parameter {name!r}"):
            observed = finite_number(self.value if observed is None else observed, "observed")
            vars(self).update(observed=observed, sigma=positive_number(sigma, "sigma"))

    def replace(self, **changes: Any) -> MeasuredParameter:
        """A copy with other settings. Another `value` leaves the measurement as it was."""
        own = {key: vars(self)[key] for key in ("name", "value", "sigma", "observed", "bounds", "fixed")}
        return MeasuredParameter(**(own | changes))

    def __repr__(self) -> str:
        return f"Measured{super().__repr__()[:-1]}, sigma={self.sigma:g}, observed={self.observed:g})"
