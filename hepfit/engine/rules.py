"""Partial derivatives of the element-wise functions of NumPy and `scipy.special`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special as sp

from hepfit.core.expression import Operand, Primitive, apply
from hepfit.core.kernels import CONDITIONS
from hepfit.engine.graph import Node
from hepfit.engine.primitives import Differenced, ExponentialMoment

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _nonzero(x: Any) -> Any:
    return x + (x == 0)


def _power_by_base(f: Any, x: Any, exponent: Any) -> Any:
    if isinstance(exponent.value, float) and (exponent.value >= 1 or exponent.value.is_integer()):
        return exponent * x ** (exponent - 1)
    if x.pointwise:
        # Below a threshold the base is clipped to zero, and 0 * inf must not poison the sum.
        return exponent * f / _nonzero(x)
    # A root of a parameter at its bound is very steep, not flat, but must stay finite.
    return exponent * (x + 1e-12 * (x == 0)) ** (exponent - 1)


def _root_by_base(f: Any, x: Any) -> Any:
    return 0.5 * f / _nonzero(x) if x.pointwise else 0.5 / np.sqrt(x + 1e-12 * (x == 0))


def _student_density(f: Any, ndf: Any, t: Any) -> Any:
    return np.exp(-0.5 * (ndf + 1) * np.log1p(t * t / ndf) - sp.betaln(0.5 * ndf, 0.5)) / np.sqrt(ndf)


# One function for each operand; it takes the result, then the operands. None stands for a difference.
_RULES: dict[Any, tuple[Callable[..., Any] | None, ...]] = {
    np.add: (lambda f, x, y: 1.0, lambda f, x, y: 1.0),
    np.subtract: (lambda f, x, y: 1.0, lambda f, x, y: -1.0),
    np.multiply: (lambda f, x, y: y, lambda f, x, y: x),
    np.power: (_power_by_base, lambda f, x, y: f * np.log(_nonzero(x))),
    np.float_power: (_power_by_base, lambda f, x, y: f * np.log(_nonzero(x))),
    np.remainder: (lambda f, x, y: 1.0, lambda f, x, y: -np.floor(x / y)),
    np.maximum: (lambda f, x, y: x >= y, lambda f, x, y: x < y),
    np.minimum: (lambda f, x, y: x <= y, lambda f, x, y: x > y),
    np.hypot: (lambda f, x, y: x / f, lambda f, x, y: y / f),
    np.arctan2: (lambda f, y, x: x / (x * x + y * y), lambda f, y, x: -y / (x * x + y * y)),
    np.logaddexp: (lambda f, x, y: np.exp(x - f), lambda f, x, y: np.exp(y - f)),
    np.positive: (lambda f, x: 1.0,),
    np.reciprocal: (lambda f, x: -f * f,),
    np.sqrt: (_root_by_base,),
    np.cbrt: (lambda f, x: f / (3 * _nonzero(x)),),
    np.absolute: (lambda f, x: np.sign(x),),
    np.fabs: (lambda f, x: np.sign(x),),
    np.exp: (lambda f, x: f,),
    np.exp2: (lambda f, x: math.log(2) * f,),
    np.expm1: (lambda f, x: np.exp(x),),
    np.log: (lambda f, x: 1 / x,),
    np.log2: (lambda f, x: 1 / (math.log(2) * x),),
    np.log10: (lambda f, x: 1 / (math.log(10) * x),),
    np.log1p: (lambda f, x: 1 / (1 + x),),
    np.sin: (lambda f, x: np.cos(x),),
    np.cos: (lambda f, x: -np.sin(x),),
    np.tan: (lambda f, x: 1 + f * f,),
    np.arcsin: (lambda f, x: 1 / np.sqrt(1 - x * x),),
    np.arccos: (lambda f, x: -1 / np.sqrt(1 - x * x),),
    np.arctan: (lambda f, x: 1 / (1 + x * x),),
    np.sinh: (lambda f, x: np.cosh(x),),
    np.cosh: (lambda f, x: np.sinh(x),),
    np.tanh: (lambda f, x: 1 - f * f,),
    np.arcsinh: (lambda f, x: 1 / np.sqrt(1 + x * x),),
    np.arccosh: (lambda f, x: 1 / np.sqrt(x * x - 1),),
    np.arctanh: (lambda f, x: 1 / (1 - x * x),),
    sp.erf: (lambda f, x: _TWO_OVER_ROOT_PI * np.exp(-x * x),),
    sp.erfc: (lambda f, x: -_TWO_OVER_ROOT_PI * np.exp(-x * x),),
    sp.erfcx: (lambda f, x: 2 * x * f - _TWO_OVER_ROOT_PI,),
    sp.dawsn: (lambda f, x: 1 - 2 * x * f,),
    sp.ndtr: (lambda f, x: np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),),
    sp.log_ndtr: (lambda f, x: np.exp(-0.5 * x * x - f - _LOG_ROOT_TWO_PI),),
    sp.ndtri: (lambda f, p: np.exp(0.5 * f * f + _LOG_ROOT_TWO_PI),),
    sp.expit: (lambda f, x: f * sp.expit(-x),),
    sp.logit: (lambda f, p: 1 / (p * (1 - p)),),
    sp.exprel: (lambda f, x: apply(ExponentialMoment(1), x),),
    sp.gamma: (lambda f, x: f * sp.psi(x),),
    sp.gammaln: (lambda f, x: sp.psi(x),),
    sp.stdtr: (None, _student_density),
    sp.betaln: (lambda f, a, b: sp.psi(a) - sp.psi(a + b), lambda f, a, b: sp.psi(b) - sp.psi(a + b)),
    sp.xlogy: (lambda f, x, y: np.log(y), lambda f, x, y: x / y),
    sp.gammainc: (None, lambda f, a, x: np.exp(sp.xlogy(a - 1, x) - x - sp.gammaln(a))),
    sp.gammaincc: (None, lambda f, a, x: -np.exp(sp.xlogy(a - 1, x) - x - sp.gammaln(a))),
    sp.i0: (lambda f, x: sp.i1(x),),
    sp.i1: (lambda f, x: (sp.i0(x) + sp.iv(2, x)) / 2,),
    sp.k0: (lambda f, x: -sp.k1(x),),
    sp.k1: (lambda f, x: -sp.k0(x) - f / x,),
    sp.iv: (None, lambda f, v, x: (sp.iv(v - 1, x) + sp.iv(v + 1, x)) / 2),
    sp.kv: (None, lambda f, v, x: -(sp.kv(v - 1, x) + sp.kv(v + 1, x)) / 2),
    sp.jv: (None, lambda f, v, x: (sp.jv(v - 1, x) - sp.jv(v + 1, x)) / 2),
}

_PIECEWISE_CONSTANT = {*CONDITIONS, np.sign, np.floor, np.ceil, np.rint, np.trunc, np.heaviside}


def partial(node: Node, index: int) -> Operand:
    """The derivative of `node` with respect to its operand number `index`."""
    if isinstance(node.op, Primitive):
        return node.op.partial(index, node)
    if node.op in _PIECEWISE_CONSTANT:
        return 0.0
    rule = _RULES[node.op][index] if node.op in _RULES else None
    if rule is None:
        return apply(Differenced(node.op, index), *node.operands)
    return rule(node, *node.operands)  # type: ignore[no-any-return]
