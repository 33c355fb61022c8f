"""Putting one question to one model, or to every signal of a patchset."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import click

from hepfit.cli.options import Files
from hepfit.cli.output import emit, tell
from hepfit.cli.toys import Distribution
from hepfit.core.errors import FormatError, HepfitError, located, unknown
from hepfit.core.table import Table, number
from hepfit.engine.workers import map_blocks


@dataclass(frozen=True)
class Answer:
    """A result as JSON, as a table whose notes are its flags, and as a `row` among those of other signals.

    With a `failure`, it is shown for diagnosis and the command fails.
    """

    document: Mapping[str, Any]
    table: Table
    row: Mapping[str, str]
    failure: str | None = None


def run(
    files: Files,
    title: str,
    ask: Callable[..., Answer],
    distribution: Distribution | None = None,
    *,
    coordinates: bool = False,
) -> None:
    """Write the answer for the model that `files` selects, or under `title` those for all signals.

    `ask` takes the model, the data, and the calculator's keywords for the `distribution`. With `coordinates`, the
    answer is always a list of signals, each with its place in the patchset's grid.
    """
    loader = files.read()
    seed = distribution.settled_seed() if distribution else None

    def answer(signal: str | None, **workers: Any) -> Answer:
        workspace = loader.load(signal)
        model, data = workspace.model(files.measurement, poi=files.poi), workspace.data()
        keywords = distribution.keywords(seed, signal) if distribution else {}
        with located(workspace.source):
            result = ask(model, data, **keywords, **workers)
        return result if seed is None else replace(result, document={**result.document, "seed": seed})

    with distribution.workers() if distribution else contextlib.nullcontext(dict[str, Any]()) as workers:
        if (patchset := loader.patchset) is not None and (files.signal is None or coordinates):
            if files.signal is not None and files.signal not in patchset:
                raise FormatError(unknown("signal", files.signal, patchset))
            places = {
                signal: dict(zip(patchset.labels, point, strict=True)) if coordinates else {}
                for signal, point in patchset.points.items()
                if files.signal in (None, signal)
            }
            _run_all(places, answer, title, files.output_file, workers)
            return
        result = answer(files.signal, **workers)
    show(result, files.output_file, loader.describe(files.signal))


def show(result: Answer, output_file: str | None, source: str = "") -> None:
    """Write one answer, and then its failure or its notes."""
    table = result.table
    emit(result.document, [Table(table.title, table.header, table.rows)], output_file)
    if result.failure:
        raise click.ClickException(f"{source}: {result.failure}")
    for flag in table.notes:
        tell("note", flag)


def _run_all(
    signals: Mapping[str, Mapping[str, Any]],
    answer: Callable[[str], Answer],
    title: str,
    output_file: str | None,
    workers: Mapping[str, Any],
) -> None:
    def attempt(signal: str) -> Answer | str:
        try:
            return answer(signal)
        except HepfitError as error:
            return str(error)

    outcomes = dict(zip(signals, map_blocks(attempt, signals, label="signals", **workers), strict=True))
    answers = {signal: outcome for signal, outcome in outcomes.items() if isinstance(outcome, Answer)}
    errors = {signal: outcome for signal, outcome in outcomes.items() if isinstance(outcome, str)}
    columns = list(dict.fromkeys(column for result in answers.values() for column in result.row))
    document, rows = dict[str, dict[str, Any]](), []
    for signal, place in signals.items():
        result = answers.get(signal) or Answer({}, Table("", (), ()), {}, errors[signal])
        document[signal] = ({"coordinates": place} if place else {}) | dict(result.document)
        where = (value if isinstance(value, str) else number(value, 6) for value in place.values())
        rows.append(
            [signal, *where, *(result.row.get(column, "-") for column in columns), "FAILED" * bool(result.failure)]
        )
        if result.failure:
            document[signal]["error"] = result.failure
            tell("error", result.failure if signal in errors else f"signal {signal!r}: {result.failure}")
        else:
            for flag in result.table.notes:
                tell("note", f"signal {signal!r}: {flag}")
    emit(document, [Table(title, ("signal", *next(iter(signals.values())), *columns, ""), rows)], output_file)
    if failed := sum("error" in entry for entry in document.values()):
        raise click.ClickException(f"{failed} of {len(signals)} signals failed")
