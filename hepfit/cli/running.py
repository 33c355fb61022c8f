"""Putting one question to one model, or to every signal of a patchset."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import click

from hepfit.cli.options import Files
from hepfit.cli.output import emit, tell
from hepfit.cli.toys import Distribution
from hepfit.core.errors import HepfitError, located
from hepfit.core.table import Table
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


def run(files: Files, title: str, ask: Callable[..., Answer], distribution: Distribution | None = None) -> None:
    """Write the answer for the model that `files` selects, or under `title` those for all signals.

    `ask` takes the model, the data, and the calculator's keywords for the `distribution`.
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
        if loader.patchset is not None and files.signal is None:
            _run_all(list(loader.patchset), answer, title, files.output_file, workers)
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
    signals: Sequence[str],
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
    document, rows = {}, []
    for signal in signals:
        result = answers.get(signal) or Answer({}, Table("", (), ()), {}, errors[signal])
        document[signal] = dict(result.document)
        rows.append([signal, *(result.row.get(column, "-") for column in columns), "FAILED" * bool(result.failure)])
        if result.failure:
            document[signal]["error"] = result.failure
            tell("error", result.failure if signal in errors else f"signal {signal!r}: {result.failure}")
        else:
            for flag in result.table.notes:
                tell("note", f"signal {signal!r}: {flag}")
    emit(document, [Table(title, ("signal", *columns, ""), rows)], output_file)
    if failed := sum("error" in entry for entry in document.values()):
        raise click.ClickException(f"{failed} of {len(signals)} signals failed")
