"""Polynomial densities. A fit keeps them non-negative over the whole range."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from hepfit.core.errors import ModelError
from hepfit.core.expression import Expression, Operand, as_expression, total
from hepfit.core.variables import Observable
from hepfit.pdfs.requirements import numbered
from hepfit.pdfs.shape import Shape
from hepfit.pdfs.signs import evidently_non_negative


class Series(Shape):
    """A sum of coefficients times polynomials of rising degree, the first of them with the coefficient 1."""

    non_negative = False
    first_coefficient = 1

    def __init__(self, x: Observable, coefficients: Sequence[Operand], *, name: str | None = None) -> None:
        super().__init__(x, name, **numbered(coefficients, name or type(self).__name__, self.first_coefficient))

    @property
    def coefficients(self) -> tuple[Expression, ...]:
        """The coefficients as given."""
        return tuple(self.arguments.values())

    @property
    def weights(self) -> tuple[Operand, ...]:
        """The coefficient of each polynomial of `basis`."""
        return (1.0, *self.coefficients)

    @abstractmethod
    def basis(self, x: Expression, count: int) -> list[Any]:
        """The first `count` polynomials at `x`."""

    def formula(self, x: Expression) -> Expression:
        return total(w * term for w, term in zip(self.weights, self.basis(x, len(self.weights)), strict=True))

    def area(self, low: Expression, high: Expression) -> Expression:
        # Gauss's rule is exact here, and unlike a difference of antiderivatives it does not cancel.
        count = len(self.weights)
        nodes, shares = leggauss(count // 2 + 1)
        at_nodes = [self.basis(low + (high - low) * (node + 1) / 2, count) for node in nodes]
        areas = (
            total(s * terms[k] for s, terms in zip(shares, at_nodes, strict=True)) * (high - low) / 2
            for k in range(count)
        )
        return total(weight * area for weight, area in zip(self.weights, areas, strict=True))

    @cached_property
    def witnesses(self) -> tuple[Expression, ...]:
        """The coefficients in the Bernstein basis, whose members are all non-negative."""
        x, count = self.observable, len(self.weights)
        nodes = x.low + (x.high - x.low) * (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
        own, bernstein = (
            np.array([np.broadcast_to(as_expression(term).evaluate({x.name: nodes}), count) for term in terms]).T
            for terms in (self.basis(x, count), bernstein_basis(x, x.low, x.high, count - 1))
        )
        rows = np.linalg.solve(bernstein, own).tolist()
        return tuple(total(k * weight for k, weight in zip(row, self.weights, strict=True)) for row in rows)

    def centred(self, x: Expression) -> Expression:
        """`x` with its range mapped to [-1, 1]."""
        low, high = self.observable.low, self.observable.high
        return (x - (low + high) / 2) * (2 / (high - low))


class Polynomial(Series):
    """1 + a1 x + a2 x^2 + ..., in x itself, as RooFit's `RooPolynomial`.

    `Chebyshev` spans the same shapes with far less correlated coefficients.

    >>> import hepfit as hf
    >>> float(Polynomial(hf.Observable("x", -1, 1), coefficients=[0.5]).pdf(1.0))
    0.75
    """

    def basis(self, x: Expression, count: int) -> list[Any]:
        return [x**power for power in range(count)]


class Chebyshev(Series):
    """1 + c1 T1(t) + c2 T2(t) + ..., with the range of x mapped to t in [-1, 1], as `RooChebychev`.

    >>> import hepfit as hf
    >>> round(float(Chebyshev(hf.Observable("x", 10, 12), coefficients=[0.5]).pdf(12.0)), 9)
    0.75
    """

    def basis(self, x: Expression, count: int) -> list[Any]:
        t = self.centred(x)
        terms = [as_expression(1.0), t]
        while len(terms) < count:
            terms.append(2 * t * terms[-1] - terms[-2])
        return terms[:count]


class Legendre(Series):
    """1 + c1 P1(t) + c2 P2(t) + ..., with the range of x mapped to t in [-1, 1].

    >>> import hepfit as hf
    >>> round(float(Legendre(hf.Observable("cos_theta", -1, 1), coefficients=[0.0, 0.5]).pdf(1.0)), 9)
    0.75
    """

    def basis(self, x: Expression, count: int) -> list[Any]:
        t = self.centred(x)
        terms = [as_expression(1.0), t]
        for k in range(2, count):
            terms.append((2 * k - 1) / k * t * terms[-1] - (k - 1) / k * terms[-2])
        return terms[:count]


def bernstein_basis(x: Any, low: float, high: float, degree: int) -> list[Any]:
    """The degree + 1 Bernstein polynomials on [low, high] at `x`, an array or an expression. They add up to 1."""
    rising, falling = (x - low) / (high - low), (high - x) / (high - low)
    return [float(math.comb(degree, k)) * rising**k * falling ** (degree - k) for k in range(degree + 1)]


class Bernstein(Series):
    """The sum of c_k C(n, k) t^k (1 - t)^(n - k), with the range of x mapped to t in [0, 1], as `RooBernstein`.

    All n + 1 coefficients are given. Their common scale cancels, so a fit needs one of them fixed.

    >>> import hepfit as hf
    >>> round(float(Bernstein(hf.Observable("x", 10, 12), coefficients=[1.0, 3.0]).pdf(12.0)), 9)
    0.75
    """

    first_coefficient = 0

    def __init__(self, x: Observable, coefficients: Sequence[Operand], *, name: str | None = None) -> None:
        super().__init__(x, coefficients, name=name)
        if not self.coefficients:
            raise ModelError(f"{self.name}: at least one coefficient is needed")
        vars(self).update(non_negative=all(map(evidently_non_negative, self.coefficients)))

    @property
    def weights(self) -> tuple[Operand, ...]:
        return self.coefficients

    def basis(self, x: Expression, count: int) -> list[Any]:
        return bernstein_basis(x, self.observable.low, self.observable.high, count - 1)
