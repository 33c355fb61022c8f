"""The commands that fit and test."""

import math
from collections.abc import Mapping, Sequence

import click

from hepfit.calculators.cls import CLsCalculator
from hepfit.calculators.profile import ProfileCalculator
from hepfit.calculators.results import BAND_LABELS
from hepfit.cli.options import (
    Distribution,
    Files,
    Fitting,
    distribution_options,
    file_options,
    fitting_options,
    statistic_option,
)
from hepfit.cli.running import Answer, run
from hepfit.core.checks import confidence_level, finite_number
from hepfit.core.data import Dataset
from hepfit.core.table import number, probability, with_error
from hepfit.model.model import Model


@click.command()
@file_options
@click.option("--value", is_flag=True, help="Add twice_nll to the JSON.")
@fitting_options
def fit(files: Files, value: bool, fitting: Fitting) -> None:
    """Fit all parameters by maximum likelihood."""

    def ask(model: Model, data: Dataset) -> Answer:
        result = model.fit(data, minimizer=fitting.minimizer)
        document = {
            "mle_parameters": _by_modifier(model, result.values),
            "errors": _by_modifier(model, result.errors),
            "valid": result.valid,
        } | ({"twice_nll": 2 * result.nll} if value else {})
        row = {"twice_nll": f"{2 * result.nll:.4f}", "valid": "yes" if result.valid else "NO"}
        if model.poi is not None:
            estimate, error = with_error(result.values[model.poi], result.errors[model.poi])
            row = {model.poi: estimate, "error": error} | row
        return Answer(document, result.table(), row, None if result.converged else result.flags[0])

    run(files, "Fits", ask)


@click.command()
@file_options
@click.option("--test-poi", default=1.0, show_default=True, help="The signal strength to test.")
@statistic_option
@distribution_options
@fitting_options
def cls(files: Files, test_poi: float, statistic: str, distribution: Distribution, fitting: Fitting) -> None:
    """Observed and expected CLs of one signal strength."""
    finite_number(test_poi, "--test-poi")

    def ask(model: Model, data: Dataset) -> Answer:
        result = CLsCalculator(
            model, data, statistic=statistic, minimizer=fitting.minimizer, **distribution.keywords
        ).test(test_poi)
        document = {"CLs_exp": result.expected, "CLs_obs": result.cls}
        return Answer(document, result.table(), _band(result.cls, result.expected))

    run(files, f"CLs of the signal strength {test_poi:g}", ask)


@click.command()
@file_options
@click.option("--cl", default=0.95, show_default=True, help="The confidence level.")
@statistic_option
@distribution_options
@fitting_options
def limit(files: Files, cl: float, statistic: str, distribution: Distribution, fitting: Fitting) -> None:
    """The CLs upper limit and its expected band."""
    confidence_level(cl)

    def ask(model: Model, data: Dataset) -> Answer:
        result = CLsCalculator(
            model, data, statistic=statistic, minimizer=fitting.minimizer, **distribution.keywords
        ).upper_limit(cl)
        document = {"observed": result.observed, "expected": result.expected}
        return Answer(document, result.table(), _band(result.observed, result.expected))

    run(files, f"{100 * cl:.4g}% CL upper limits", ask)


@click.command()
@file_options
@distribution_options
@fitting_options
def significance(files: Files, distribution: Distribution, fitting: Fitting) -> None:
    """The discovery significance and its p-value."""

    def ask(model: Model, data: Dataset) -> Answer:
        result = ProfileCalculator(model, data, minimizer=fitting.minimizer, **distribution.keywords).significance()
        row = {"Z": f"{result.z:.3f}", "p": probability(result.log10_p * math.log(10))}
        return Answer({"z": result.z, "p": result.p, "log10_p": result.log10_p}, result.table(), row)

    run(files, "Local significances", ask)


def _band(observed: float | None, expected: Sequence[float]) -> dict[str, str]:
    return dict(zip(("observed", *BAND_LABELS), map(number, (observed, *expected)), strict=True))


def _by_modifier(model: Model, values: Mapping[str, float]) -> dict[str, list[float]]:
    """pyhf's layout: a list for each name, with an entry for each bin of a per-bin modifier."""
    in_groups = {name for members in model.groups.values() for name in members}
    groups = {name: (name,) for name in model.parameters if name not in in_groups} | dict(model.groups)
    return {name: [values[member] for member in groups[name]] for name in sorted(groups)}
