"""Any continuous distribution of `scipy.stats` as a PDF."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepfit.core.errors import ModelError, quoted, unknown
from hepfit.core.expression import Call, Expression, Operand, Primitive, apply, variables_in, where
from hepfit.core.typing import Array
from hepfit.core.variables import Observable
from hepfit.pdfs.interface import Values
from hepfit.pdfs.shape import Shape

_STEP = 2e-3
# Weights by offset, for the derivatives of order 0, 1 and 2.
_STENCILS = (
    {0: 1.0},
    {-2: 1 / 12, -1: -8 / 12, 1: 8 / 12, 2: -1 / 12},
    {-2: -1 / 12, -1: 16 / 12, 0: -30 / 12, 1: 16 / 12, 2: -1 / 12},
)


@dataclass(frozen=True)
class _Method(Primitive):
    """A method of the standard distribution at z and the shapes, differenced by the operands in `order`."""

    distribution: Any
    method: str
    spread: float
    order: tuple[int, ...] = ()
    __name__ = "scipy"

    def __call__(self, *values: Any) -> Any:
        function, (z, *shapes) = getattr(self.distribution, self.method), values
        if not self.order:
            return function(*values)
        low, high = self.distribution.support(*shapes)
        room = np.minimum(z - low, high - z)
        steps = [_STEP * np.minimum(self.spread, room)]
        steps += [_STEP * np.maximum(np.minimum(abs(shape), np.sqrt(abs(shape))), 0.05) for shape in shapes]
        result = 0.0
        for point in itertools.product(*(_STENCILS[self.order.count(k)].items() for k in range(len(values)))):
            moved = (v + offset * h if offset else v for v, h, (offset, _) in zip(values, steps, point, strict=True))
            result = result + math.prod(weight for _, weight in point) * function(*moved)
        result = result / math.prod(steps[k] for k in self.order)
        # Nothing changes off the support, where the differences are of infinities.
        return np.where((room <= 0) & ((0 in self.order) | ~np.isfinite(result)), 0.0, result)[()]

    def partial(self, index: int, call: Call) -> Operand:
        if index == 0 and not self.order and self.method != "logpdf":
            density: Any = np.exp(apply(replace(self, method="logpdf"), *call.operands))  # type: ignore[call-overload]
            # A density may be infinite at the edge of its support, where the limit does not move.
            return where(density < np.inf, density if self.method == "cdf" else -density, 0.0)
        return apply(replace(self, order=tuple(sorted((*self.order, index)))), *call.operands)


class ScipyPDF(Shape):
    """A continuous distribution of `scipy.stats`, normalised on the range of x.

    Parameters
    ----------
    x
        The observable.
    distribution
        Such as `scipy.stats.skewnorm`, or a frozen one such as `scipy.stats.skewnorm(2, loc=5)`.
    **arguments
        Its shape arguments, `loc` and `scale`, by SciPy's names. They replace those of a frozen distribution.

    >>> import hepfit as hf, scipy.stats
    >>> pdf = ScipyPDF(hf.Observable("x", 0, 20), scipy.stats.rayleigh, scale=hf.Parameter("scale", 1.0))
    >>> round(float(pdf.cdf(1.0)), 4)
    0.3935
    """

    positive = ("scale",)
    distribution: Any
    _spread: float

    def __init__(self, x: Observable, distribution: Any, /, *, name: str | None = None, **arguments: Operand) -> None:
        family = getattr(distribution, "dist", distribution)
        if not (hasattr(family, "logpdf") and hasattr(family, "shapes")):
            raise ModelError(
                f"{name or 'ScipyPDF'}: needs a continuous distribution of one variable, such as scipy.stats.norm, "
                f"not {distribution!r}"
            )
        name = name or f"ScipyPDF({family.name})"
        keys = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
        frozen = dict(zip(keys, getattr(distribution, "args", ()), strict=False)) | getattr(distribution, "kwds", {})
        given = {"loc": 0.0, "scale": 1.0} | frozen | arguments
        for key in given:
            if key not in keys:
                raise ModelError(f"{name}: {unknown('argument', key, keys)}")
        if missing := [key for key in keys if key not in given]:
            raise ModelError(f"{name}: a value is needed for {quoted(missing)}")
        vars(self).update(distribution=family)
        super().__init__(x, name, **{key: given[key] for key in keys})
        # Steps in z follow the width of the standard distribution, which its shapes may make far from 1.
        lower, upper = family.ppf([0.25, 0.75], *self._shape_values({}))
        vars(self).update(_spread=float(upper - lower))

    @property
    def _shapes(self) -> list[Expression]:
        return list(self.arguments.values())[:-2]

    def _shape_values(self, values: Values) -> list[float]:
        """Shapes that depend on another observable are taken at the middle of its range."""
        middles = {v.name: (v.low + v.high) / 2 for v in variables_in(self._shapes) if isinstance(v, Observable)}
        return [shape.evaluate({**middles, **values}) for shape in self._shapes]

    def _standard(self, method: str, x: Expression) -> Any:
        z = (x - self.arguments["loc"]) / self.arguments["scale"]
        return apply(_Method(self.distribution, method, self._spread), z, *self._shapes)

    def formula(self, x: Expression) -> Any:
        return np.exp(self._standard("logpdf", x))

    def area(self, low: Expression, high: Expression) -> Any:
        below = self._standard("cdf", low)
        from_above = self._standard("sf", low) - self._standard("sf", high)
        return self.arguments["scale"] * where(below > 0.5, from_above, self._standard("cdf", high) - below)

    def quantile(self, probability: Array, arguments: Mapping[str, float]) -> Any:
        frozen, ends = self.distribution(**arguments), [self.observable.low, self.observable.high]
        forward, inverse = (frozen.sf, frozen.isf) if frozen.cdf(ends[0]) > 0.5 else (frozen.cdf, frozen.ppf)
        low, high = forward(ends)
        return inverse(low + (high - low) * probability)

    def _check_arguments(self, values: Values) -> None:
        super()._check_arguments(values)
        shapes = self._shape_values(values)
        if np.isnan(self.distribution.support(*shapes)).any():
            at = ", ".join(f"{key} = {value:g}" for key, value in zip(self.arguments, shapes, strict=False))
            raise ModelError(f"{self.name}: SciPy does not define the distribution at {at}")
