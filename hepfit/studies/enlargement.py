"""Raising the order of a Bernstein correction until the data ask for no more (arXiv:0909.3718)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from hepfit.core.checks import finite_number, whole_number
from hepfit.core.data import Histogram
from hepfit.core.errors import ModelError, quoted
from hepfit.core.result import Result
from hepfit.core.table import Table, number, probability
from hepfit.core.typing import Array
from hepfit.core.variables import parameters_in
from hepfit.model.channel import Sample
from hepfit.model.constraints import GaussianConstraint
from hepfit.model.fit import FitResult
from hepfit.model.model import Model
from hepfit.pdfs.enlarged import BernsteinEnlarged, Correction
from hepfit.pdfs.interface import PDF
from hepfit.pdfs.sums import Extended
from hepfit.studies.components import require_converged
from hepfit.studies.goodness import GoodnessOfFit, goodness_of_fit, independent_parameters, require_unweighted
from hepfit.studies.pvalues import chi2_log_p
from hepfit.studies.replacement import Replacement, Target

# A goodness of fit below this p-value is flagged.
BAD_FIT = 0.01


@dataclass(frozen=True, repr=False, eq=False)
class EnlargementStep(Result):
    """One fit of an enlargement.

    `order` is `None` for the original. `statistic` is twice the fall in the NLL since the step before, and `p` its
    chi-square probability for one degree of freedom; both are NaN for the original and for an invalid fit.
    """

    order: int | None
    statistic: float
    p: float
    accepted: bool
    goodness: GoodnessOfFit | None
    fit: FitResult = field(repr=False)

    @property
    def label(self) -> str:
        """The order in words."""
        return "original" if self.order is None else f"order {self.order}"

    def table(self) -> Table:
        return _table("Step of a Bernstein enlargement", [self], ())


@dataclass(frozen=True, repr=False, eq=False)
class Enlargement(Result):
    """What `enlarge` found.

    Attributes
    ----------
    order
        The last order accepted, or `None` if the original was kept.
    steps
        The original, then each order that was fitted.
    pdf
        The enlarged component, with its coefficients starting at their fitted values; of several, the first.
    model
        The whole model with it. All parameters but that of interest start at their fitted values.
    fit
        The fit of the chosen order.
    """

    order: int | None
    threshold: float
    steps: tuple[EnlargementStep, ...]
    flags: tuple[str, ...]
    pdf: PDF = field(repr=False)
    model: Model = field(repr=False)
    fit: FitResult = field(repr=False)

    def table(self) -> Table:
        outcome = "the original is kept" if self.order is None else f"order {self.order}"
        return _table(f"Bernstein enlargement: {outcome} (threshold {self.threshold:g})", self.steps, self.flags)


def enlarge(
    template: Target | Sequence[Target],
    data: Any,
    *,
    model: Model | None = None,
    threshold: float = 0.1,
    max_order: int = 6,
    prefix: str | None = None,
    along: Any = None,
) -> Enlargement:
    """Multiply `template` by Bernstein polynomials of rising order, for as long as each improves the fit.

    Parameters
    ----------
    template
        A template or any PDF. With `model`, also a `Sample`, the name of a sample or PDF, or a list of these
        that share one correction.
    data
        As for `Model.fit`. For a template alone, one whole number for each of its bins is taken as counts.
    model
        The model that `template` is part of; by default it is the whole model.
    threshold
        An order is accepted if the p-value of its likelihood ratio against the one before is at most this.
    max_order
        The highest order tried. While the fit is bad, those after a rejected one are fitted too, for the table.
    prefix, along
        As for `BernsteinEnlarged`.

    >>> import hepfit as hf
    >>> template = hf.Template(hf.Observable("x", 0, 4), [100, 100, 100, 100])
    >>> enlarge(template, hf.Histogram([90, 130, 170, 210], [0, 1, 2, 3, 4])).order
    1
    """
    if not 0 < finite_number(threshold, "threshold") <= 1:
        raise ModelError(f"threshold is a p-value, above 0 and at most 1, not {threshold:g}")
    ladder = _Ladder(template, model, data, prefix, along)
    if whole_number(max_order, "max_order") < ladder.first_order:
        raise ModelError("order 0 only changes the yield, which is free or given here; max_order must be at least 1")

    steps = [EnlargementStep(None, math.nan, math.nan, True, _goodness(ladder.original), ladder.original)]
    chosen, correction = steps[0], None
    relative, rate = np.ones(1), 1.0
    for order in range(ladder.first_order, max_order + 1):
        before = steps[-1]
        latest = ladder.correction(_elevated(relative) if order else relative, rate)
        fit = ladder.fit(latest, before.fit)
        sound = fit.converged and independent_parameters(fit) > independent_parameters(before.fit)
        # Each fit starts at the minimum of the one before, so only rounding can make this negative.
        statistic = max(2 * (before.fit.nll - fit.nll), 0.0) if sound else math.nan
        p = math.exp(chi2_log_p(statistic, 1)) if sound else math.nan
        accepted = before.accepted and p <= threshold
        steps.append(EnlargementStep(order, statistic, p, accepted, _goodness(fit) if sound else None, fit))
        relative = np.array([each.evaluate(fit.values) for each in latest.relative])
        rate = latest.rate.evaluate(fit.values)
        if accepted:
            chosen, correction = steps[-1], ladder.correction(relative, rate)
        elif not (sound and _is_bad(chosen) and _is_bad(steps[-1])):
            break

    found = ladder.model if correction is None else ladder.enlarged(correction)
    fitted = (name for name in chosen.fit.free if name != found.poi)
    found = found.replace(*(found.parameters[name].replace(value=chosen.fit.values[name]) for name in fitted))
    flags = _flags(steps, chosen) + (chosen.goodness or chosen.fit).flags
    return Enlargement(chosen.order, threshold, tuple(steps), flags, ladder.pdf(correction), found, chosen.fit)


def coefficient_constraints(pdf: PDF, sigma: float) -> list[GaussianConstraint]:
    """For `Model(constraints=)`: each coefficient of an enlarged PDF was measured as 1 with the error `sigma`.

    >>> import hepfit as hf
    >>> enlarged = hf.BernsteinEnlarged(hf.Template(hf.Observable("x", 0, 2), [30, 10]), order=1)
    >>> [constraint.name for constraint in coefficient_constraints(enlarged, 0.1)]
    ['beta1[0]', 'beta1[1]']
    """
    shape = pdf.shape if isinstance(pdf, Extended) else pdf
    if not isinstance(shape, BernsteinEnlarged):
        raise ModelError(f"coefficient_constraints needs a BernsteinEnlarged, not {pdf!r}")
    stem = shape.correction.name
    return [
        GaussianConstraint(coefficient, 1.0, sigma, name=stem and f"{stem}[{k}]")
        for k, coefficient in enumerate(shape.coefficients)
    ]


class _Ladder:
    """The nested models of one enlargement."""

    def __init__(self, template: Any, model: Model | None, data: Any, prefix: str | None, along: Any) -> None:
        self._targets = list(template) if isinstance(template, list | tuple) else [template]
        if not self._targets or not all(isinstance(target, PDF | Sample | str) for target in self._targets):
            raise ModelError("enlarge needs a PDF, such as Template(x, histogram), or a sample of `model`")
        if not isinstance(template if model is None else model, PDF if model is None else Model):
            raise ModelError("unless the template is one PDF that is fitted alone, pass its Model as `model`")
        self.model = Model(template) if model is None else model
        shapes = Replacement(self.model, self._targets, lambda shape: shape).shapes
        if not shapes:
            raise ModelError(f"{template!r} is empty in every channel")
        self._shape, self._along, self._prefix = shapes[0], along, prefix
        data = _counts_as_histogram(shapes[0], data) if model is None else data
        self.original = self.model.fit(data)
        require_converged(self.original, "enlarge")
        require_unweighted(self.original)
        self._data = data
        self.first_order = 0
        if not self._determines_rate():
            self.first_order = 1

    def _determines_rate(self) -> bool:
        """Whether order 0 adds anything: it does not where the yield is given, or already free."""
        fit = self.fit(self.correction(np.ones(1), 1.0), self.original)
        return independent_parameters(fit) > independent_parameters(self.original)

    def correction(self, relative: Array, rate: float) -> Correction:
        """Free coefficients with these starting values, normalised on the first shape."""
        probe = BernsteinEnlarged(self._shape, len(relative) - 1, along=self._along)
        weights = [share.evaluate(self.original.values) for share in probe.shares]
        correction = Correction.free(
            self._shape, self._prefix, weights, relative.tolist(), None if self.first_order else rate
        )
        if taken := parameters_in([correction.rate, *correction.relative]).keys() & self.model.parameters.keys():
            raise ModelError(f"the model already has the parameters {quoted(sorted(taken))}; pass another `prefix`")
        return correction

    def enlarged(self, correction: Correction) -> Model:
        return Replacement(self.model, self._targets, lambda shape: self._applied(shape, correction)).model

    def fit(self, correction: Correction, before: FitResult) -> FitResult:
        start = {name: before.values[name] for name in self.original.free}
        return self.enlarged(correction).fit(self._data, start=start)

    def pdf(self, correction: Correction | None) -> PDF:
        """The first target with the correction, and with its yield if it was passed with one."""
        first = self._targets[0]
        shape = first.shape if isinstance(first, Extended) else first if isinstance(first, PDF) else self._shape
        shape = shape if correction is None else self._applied(shape, correction)
        return Extended(shape, first.events) if isinstance(first, Extended) else shape

    def _applied(self, shape: PDF, correction: Correction) -> PDF:
        return BernsteinEnlarged(shape, coefficients=correction, along=self._along)


def _counts_as_histogram(shape: PDF, data: Any) -> Any:
    """`data`, as a histogram if it is one whole number for each bin of `shape`."""
    if len(shape.observables) > 1 or shape.binning is None or not isinstance(data, list | np.ndarray):
        return data
    edges = shape.binning[shape.observable.name]
    counts = np.shape(data) == (len(edges) - 1,) and all(isinstance(n, Real) and n % 1 == 0 for n in data)
    return Histogram(data, edges) if counts else data


def _elevated(coefficients: Array) -> Array:
    """The coefficients of the same polynomial in the basis of the next order."""
    share = np.linspace(0, 1, len(coefficients) + 1)
    return share * np.append(0, coefficients) + (1 - share) * np.append(coefficients, 0)


def _goodness(fit: FitResult) -> GoodnessOfFit | None:
    """By the chi-square law, as the steps are; `None` if the parameters leave nothing to test."""
    try:
        return goodness_of_fit(fit, toys=0)
    except ModelError:
        return None


def _is_bad(step: EnlargementStep) -> bool:
    return step.goodness is not None and step.goodness.p < BAD_FIT


def _flags(steps: Sequence[EnlargementStep], chosen: EnlargementStep) -> tuple[str, ...]:
    flags, last = [], steps[-1]
    if chosen.goodness is None:
        flags.append("the goodness of fit is unknown, so the fit may still be bad")
    elif _is_bad(chosen):
        repaired = last.goodness is not None and not _is_bad(last)
        advice = f"; {last.label} would fit" if repaired else "; so is that of every order tried"
        flags.append(f"the fit is still bad (goodness of fit p = {chosen.goodness.p:.2g}){advice}")
    if last.accepted:
        flags.append(f"stopped at max_order = {last.order}; a higher order may be needed")
    elif math.isnan(last.statistic):
        flags.append(f"{last.label} could not be tested: {'; '.join(last.fit.flags)}")
    return tuple(flags)


def _table(title: str, steps: Sequence[EnlargementStep], flags: Sequence[str]) -> Table:
    rows = []
    for step in steps:
        tested, goodness = not math.isnan(step.statistic), step.goodness
        test = (f"{step.statistic:.2f}", probability(chi2_log_p(step.statistic, 1))) if tested else ("-", "-")
        quality = (f"{goodness.statistic:.2f}", number(goodness.dof), number(goodness.p)) if goodness else ("-",) * 3
        rows.append((step.label, *test, *quality, "accepted" if step.accepted and tested else ""))
    return Table(title, ("model", "step q", "step p", "goodness q", "dof", "goodness p", ""), rows, flags)
