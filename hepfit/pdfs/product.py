"""Products of PDFs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from hepfit.core.errors import ModelError, located, quoted
from hepfit.core.expression import Expression, as_expression
from hepfit.core.typing import Array
from hepfit.core.variables import Observable, by_name
from hepfit.engine.quadrature import integrate
from hepfit.pdfs.interface import PDF, Box, Columns, Values, observables_in
from hepfit.pdfs.renormalised import Renormalised, joint_binning
from hepfit.pdfs.sums import Extended, Weighted
from hepfit.pdfs.template import Template

_ONE = as_expression(1.0)


class Product(PDF):
    """The product of PDFs: what `a * b` makes.

    Factors that share an observable are multiplied and normalised again. The others stay normalised as they
    are, so a conditional PDF times the distribution of its condition is the joint PDF. One factor may have a
    yield, which becomes the product's; a bare `Template` brings only its shape.

    >>> import hepfit as hf
    >>> t, error = hf.Observable("t", -5, 5), hf.Observable("error", 0.5, 1.5)
    >>> joint = hf.Gaussian(t, 0.0, error) * hf.Uniform(error)
    >>> round(float(joint.pdf({"t": 0.0, "error": 1.0})), 4)
    0.3989
    """

    factors: tuple[PDF, ...]
    """Of distinct observables, each after those that it is conditional on."""

    def __init__(self, pdfs: Sequence[PDF], *, name: str | None = None) -> None:
        if not isinstance(pdfs, list | tuple) or not pdfs or not all(isinstance(pdf, PDF) for pdf in pdfs):
            raise ModelError("a Product needs a list of PDFs")
        yields = self._yields(pdfs)
        if len(yields) > 1:
            raise ModelError(f"{len(yields)} factors of a product have a yield; give one to the whole, as n * (a * b)")
        with located(name or "Product"):
            by_name(o for pdf in pdfs for o in (*pdf.observables, *pdf.conditions))
            factors = _in_order(_merged(_flattened(pdfs)))
        self._freeze(
            _observables(pdfs),
            name,
            factors=factors,
            events=yields[0] if yields else None,
            non_negative=all(factor.non_negative for factor in factors),
        )

    @staticmethod
    def _yields(pdfs: Sequence[PDF]) -> list[Expression]:
        return [pdf.events for pdf in pdfs if pdf.events is not None and not isinstance(pdf, Template)]

    def marginal(self, box: Box) -> Expression:
        terms: list[Expression] = []
        for factor in reversed(self.factors):
            shared = [o for o in factor.observables if o.name in box and any(_involves(term, o) for term in terms)]
            own = {o.name: box[o.name] for o in factor.observables if o.name in box and o not in shared}
            if not all(o.name in own and _spans(own[o.name], o) for o in factor.observables):
                terms.append(factor.marginal(own) if own else factor.density)
            for x in shared:
                inside = math.prod((term for term in terms if _involves(term, x)), start=_ONE)
                terms = [term for term in terms if not _involves(term, x)]
                with located(self.name):
                    terms.append(integrate(inside, x, *map(as_expression, box[x.name])))
        return math.prod(reversed(terms), start=_ONE)

    @cached_property
    def components(self) -> tuple[tuple[Expression, PDF], ...]:
        events = _ONE if self.events is None else self.events
        if all(len(factor.components) == 1 for factor in self.factors):
            return ((events, self),)
        shares = []
        for factor in self.factors:
            # The factor that brought the yield is scaled by it, which keeps the yields of its terms as they are.
            if len(factor.components) > 1 and factor.events is events:
                shares.append(factor.components)
                events = _ONE
            else:
                shares.append(Weighted(factor, 1.0).components)
        return tuple(
            (
                math.prod((weight for weight, _ in terms), start=events),
                _Term([shape for _, shape in terms], name=self.name),
            )
            for terms in itertools.product(*shares)
        )

    @property
    def binning(self) -> Mapping[str, Array] | None:
        return super().binning or joint_binning(self.observables, self.factors)

    def check(self, values: Values) -> None:
        for factor in self.factors:
            factor.check(values)

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        drawn: Columns = {}
        for factor in self.factors:
            given = {o.name: drawn[o.name] for o in factor.conditions if o.name in drawn}
            drawn |= factor.draw(size, {**values, **given}, rng)  # type: ignore[dict-item]
        return {o.name: drawn[o.name] for o in self.observables}


class _Term(Product):
    """One term of a product of sums, whose yield is kept beside it."""

    @staticmethod
    def _yields(pdfs: Sequence[PDF]) -> list[Expression]:
        return []


def _observables(pdfs: Sequence[PDF]) -> list[Observable]:
    return list({o.name: o for pdf in pdfs for o in pdf.observables}.values())


def _overlap(first: PDF, second: PDF) -> bool:
    return bool({o.name for o in first.observables} & {o.name for o in second.observables})


def _involves(term: Expression, x: Observable) -> bool:
    return any(o.name == x.name for o in observables_in(term))


def _spans(limits: Sequence[object], x: Observable) -> bool:
    low, high = (as_expression(limit).evaluate() for limit in limits)
    return np.ndim(low) == np.ndim(high) == 0 and (low, high) == (x.low, x.high)


def _flattened(pdfs: Sequence[PDF]) -> list[PDF]:
    """The factors of products among `pdfs` one by one, unless a correlated product must be normalised as a whole."""
    flat: list[PDF] = []
    for pdf in pdfs:
        shape = pdf.shape if isinstance(pdf, Extended) else pdf
        shared = sum(_overlap(shape, other) for other in pdfs) > 1
        whole = not isinstance(shape, Product) or (shared and any(factor.conditions for factor in shape.factors))
        flat += [shape] if whole else shape.factors  # type: ignore[attr-defined]
    return flat


def _merged(pdfs: Sequence[PDF]) -> list[PDF]:
    """`pdfs`, with those that share observables made into one."""
    groups: list[list[PDF]] = []
    for pdf in pdfs:
        linked = [group for group in groups if any(_overlap(pdf, member) for member in group)]
        groups = [group for group in groups if group not in linked] + [[*itertools.chain(*linked), pdf]]
    return [group[0] if len(group) == 1 else _Overlap(group) for group in groups]


class _Overlap(Renormalised):
    def __init__(self, factors: Sequence[PDF]) -> None:
        super().__init__(_observables(factors), _ONE, factors, " * ".join(factor.name for factor in factors))
        vars(self).update(non_negative=all(factor.non_negative for factor in factors))


def _in_order(factors: Sequence[PDF]) -> tuple[PDF, ...]:
    source = {o.name: factor for factor in factors for o in factor.observables}
    needs = {factor: [source[o.name] for o in factor.conditions if o.name in source] for factor in factors}
    try:
        return tuple(TopologicalSorter(needs).static_order())
    except CycleError as error:
        names = quoted(o.name for o in _observables(error.args[1]))
        raise ModelError(f"the PDFs of {names} are conditional on each other; write one JointPDF") from None
