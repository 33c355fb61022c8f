"""The commands that fit and test."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import click

from hepfit.calculators import merging
from hepfit.calculators.cls import CLsCalculator
from hepfit.calculators.profile import ProfileCalculator
from hepfit.calculators.results import BAND_LABELS, CLsTest, Significance, UpperLimit
from hepfit.calculators.rules import RULES
from hepfit.calculators.sampled import SampledDistribution
from hepfit.calculators.toy_results import ToyCLsTest, ToySignificance, ToyUpperLimit
from hepfit.cli.options import (
    Files,
    Fitting,
    check_output,
    file_options,
    fitting_options,
    output_option,
    statistic_option,
)
from hepfit.cli.running import Answer, run, show
from hepfit.cli.toys import Distribution, distribution_options, save_option
from hepfit.core.checks import confidence_level, finite_number, positive_number
from hepfit.core.data import Dataset
from hepfit.core.table import Table, number, probability, with_error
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
@save_option
@fitting_options
def cls(
    files: Files, test_poi: float, statistic: str, distribution: Distribution, save: str | None, fitting: Fitting
) -> None:
    """Observed and expected CLs of one signal strength."""
    finite_number(test_poi, "--test-poi")
    distribution.check_save(save, files)

    def ask(model: Model, data: Dataset, **options: Any) -> Answer:
        calculator = CLsCalculator(model, data, statistic=statistic, minimizer=fitting.minimizer, **options)
        return _cls_answer(_saved(calculator.test(test_poi), save))

    run(files, f"CLs of the signal strength {test_poi:g}", ask, distribution)


@click.command()
@file_options
@click.option("--cl", default=0.95, show_default=True, help="The confidence level.")
@click.option(
    "--rule",
    type=click.Choice(list(RULES)),
    default="cls",
    show_default=True,
    help="CLs, plain CLs+b, power-constrained, or both observed and expected must exclude.",
)
@statistic_option
@distribution_options
@fitting_options
def limit(files: Files, cl: float, rule: str, statistic: str, distribution: Distribution, fitting: Fitting) -> None:
    """The upper limit and its expected band."""
    confidence_level(cl)

    def ask(model: Model, data: Dataset, **options: Any) -> Answer:
        calculator = CLsCalculator(model, data, statistic=statistic, minimizer=fitting.minimizer, **options)
        return _limit_answer(calculator.upper_limit(cl, rule=rule))

    run(files, f"{100 * cl:.4g}% CL upper limits", ask, distribution)


@click.command()
@file_options
@distribution_options
@save_option
@fitting_options
def significance(files: Files, distribution: Distribution, save: str | None, fitting: Fitting) -> None:
    """The discovery significance and its p-value."""
    distribution.check_save(save, files)

    def ask(model: Model, data: Dataset, **options: Any) -> Answer:
        calculator = ProfileCalculator(model, data, minimizer=fitting.minimizer, **options)
        return _significance_answer(_saved(calculator.significance(), save))

    run(files, "Local significances", ask, distribution)


@click.command()
@file_options
@click.option("--test-poi", default=1.0, show_default=True, help="The signal strength whose CLs is given.")
@click.option("--cl", default=0.95, show_default=True, help="The confidence level of the limits.")
@statistic_option
@distribution_options
@fitting_options
def scan(
    files: Files, test_poi: float, cl: float, statistic: str, distribution: Distribution, fitting: Fitting
) -> None:
    """CLs, limit and significance of each signal of a patchset."""
    if files.patchset is None:
        raise click.UsageError("scan needs --patchset")
    positive_number(test_poi, "--test-poi")
    confidence_level(cl)

    def ask(model: Model, data: Dataset, **options: Any) -> Answer:
        calculator = CLsCalculator(model, data, statistic=statistic, minimizer=fitting.minimizer, **options)
        discovery = ProfileCalculator(model, data, minimizer=fitting.minimizer, **options)
        parts = {
            "cls": _cls_answer(calculator.test(test_poi)),
            "limit": _limit_answer(calculator.upper_limit(cl)),
            "significance": _significance_answer(discovery.significance()),
        }
        tested, limits, excess = (dict(part.row) for part in parts.values())
        row = {"CLs": tested["observed"], "expected CLs": tested["median"], "limit": limits.pop("observed")}
        notes = tuple(dict.fromkeys(note for part in parts.values() for note in part.table.notes))
        document = {name: part.document for name, part in parts.items()}
        return Answer(document, Table("", (), (), notes), row | limits | {"local Z": excess["Z"]})

    title = f"CLs of the signal strength {test_poi:g}, {100 * cl:.4g}% CL upper limits and local significances"
    run(files, title, ask, distribution, coordinates=True)


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(readable=False))
@save_option
@output_option
def merge(files: tuple[str, ...], save: str | None, output_file: str | None) -> None:
    """Join the toys that separate jobs kept with --save."""
    check_output("--output-file", output_file, *files)
    check_output("--save", save, *files, output_file)
    result = _saved(merging.merge(files), save)
    if isinstance(result, SampledDistribution):
        answer = Answer(result.to_dict() | _entries(result, "values", "probabilities"), result.table(), {})
    else:
        answer = _cls_answer(result) if isinstance(result, CLsTest) else _significance_answer(result)
    seeds = merging.distributions_of(result)[0].seeds
    show(Answer({**answer.document, "seeds": seeds}, answer.table, answer.row), output_file)


def _saved(result: Any, path: str | None) -> Any:
    if path is not None:
        merging.save_toys(result, path)
    return result


def _entries(result: object, *names: str) -> dict[str, Any]:
    return {name: getattr(result, name) for name in names}


def _cls_answer(result: CLsTest) -> Answer:
    document: dict[str, Any] = {"CLs_exp": result.expected, "CLs_obs": result.cls}
    row = _band(result.cls, result.expected)
    if isinstance(result, ToyCLsTest):
        bounds = (result.bound, *result.expected_bounds)
        row = {label: "< " * bound + entry for (label, entry), bound in zip(row.items(), bounds, strict=True)}
        document |= {"CLs_exp_are_bounds": result.expected_bounds, "CLs_obs_is_bound": result.bound}
        document |= {"CLs_exp_errors": result.expected_errors, "CLs_obs_error": result.cls_error}
        document |= _entries(result, "failed", "flags")
    return Answer(document, result.table(), row)


def _limit_answer(result: UpperLimit) -> Answer:
    document = _entries(result, "observed", "expected")
    if isinstance(result, ToyUpperLimit):
        document |= _entries(result, "observed_error", "expected_errors", "failed", "flags")
    return Answer(document, result.table(), _band(result.observed, result.expected))


def _significance_answer(result: Significance) -> Answer:
    document, bound = _entries(result, "z", "p", "log10_p"), False
    if isinstance(result, ToySignificance):
        bound = result.bound
        document |= {"p_is_bound": bound} | _entries(result, "z_error", "p_error", "failed", "flags")
    row = {"Z": "> " * bound + f"{result.z:.3f}", "p": "< " * bound + probability(result.log10_p * math.log(10))}
    return Answer(document, result.table(), row)


def _band(observed: float | None, expected: Sequence[float]) -> dict[str, str]:
    return dict(zip(("observed", *BAND_LABELS), map(number, (observed, *expected)), strict=True))


def _by_modifier(model: Model, values: Mapping[str, float]) -> dict[str, list[float]]:
    """pyhf's layout: a list for each name, with an entry for each bin of a per-bin modifier."""
    in_groups = {name for members in model.groups.values() for name in members}
    groups = {name: (name,) for name in model.parameters if name not in in_groups} | dict(model.groups)
    return {name: [values[member] for member in groups[name]] for name in sorted(groups)}
