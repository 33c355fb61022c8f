"""Putting one question to one model, or to every signal of a patchset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import click

from hepfit.cli.options import Files
from hepfit.cli.output import emit, tell
from hepfit.core.data import Dataset
from hepfit.core.errors import HepfitError, located
from hepfit.core.table import Table
from hepfit.engine.progress import with_progress
from hepfit.model.model import Model


@dataclass(frozen=True)
class Answer:
    """A result as JSON, as a table whose notes are its flags, and as a `row` among those of other signals.

    With a `failure`, it is shown for diagnosis and the command fails.
    """

    document: Mapping[str, Any]
    table: Table
    row: Mapping[str, str]
    failure: str | None = None


def run(files: Files, title: str, ask: Callable[[Model, Dataset], Answer]) -> None:
    """Write the answer for the model that `files` selects, or under `title` those for all signals."""
    loader = files.read()

    def answer(signal: str | None) -> Answer:
        workspace = loader.load(signal)
        model, data = workspace.model(files.measurement, poi=files.poi), workspace.data()
        with located(workspace.source):
            return ask(model, data)

    if loader.patchset is not None and files.signal is None:
        _run_all(list(loader.patchset), answer, title, files.output_file)
        return
    result = answer(files.signal)
    table = result.table
    emit(result.document, [Table(table.title, table.header, table.rows)], files.output_file)
    if result.failure:
        raise click.ClickException(f"{loader.describe(files.signal)}: {result.failure}")
    for flag in table.notes:
        tell("note", flag)


def _run_all(signals: Sequence[str], answer: Callable[[str], Answer], title: str, output_file: str | None) -> None:
    answers, errors = dict[str, Answer](), dict[str, str]()
    for signal in with_progress(signals, "signals"):
        try:
            answers[signal] = answer(signal)
        except HepfitError as error:
            errors[signal] = str(error)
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
