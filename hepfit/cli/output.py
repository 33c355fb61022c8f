"""Results go to standard output or a file, and messages to standard error."""

import json
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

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
    try:
        _write_atomically(Path(output_file), text)
    except OSError as error:
        raise click.ClickException(f"{output_file}: cannot be written: {error.strerror}") from None


def _write_atomically(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():
        # A device or a pipe must be written to, not replaced.
        path.write_text(text, encoding="utf-8")
        return
    path = path.resolve()
    draft = path.with_name(f".hepfit-{os.urandom(8).hex()}")
    try:
        draft.write_text(text, encoding="utf-8")
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
