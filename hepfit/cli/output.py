"""Results go to standard output or a file, and messages to standard error."""

import json
import sys
from collections.abc import Iterable
from typing import Any

import click

from hepfit.core.atomic import write_atomically
from hepfit.core.result import plain
from hepfit.core.table import Table


def tell(kind: str, message: str) -> None:
    """One line on standard error, whatever the names in `message` hold."""
    click.echo(str(Table(f"hepfit: {kind}: {message}", (), ())), err=True)


def emit(document: Any, tables: Iterable[Table], output_file: str | None) -> None:
    """Show `tables` on a terminal; anything else gets `document` as strict JSON."""
    if output_file is None and sys.stdout.isatty():
        click.echo("\n\n".join(map(str, tables)))
        return
    text = json.dumps(plain(document), indent=4, allow_nan=False) + "\n"
    if output_file is None or output_file == "-":
        click.echo(text, nl=False)
        return
    write_atomically(output_file, text.encode())
