"""The command line: arguments in, tables or JSON out."""

import warnings
from collections.abc import Sequence

import click

from hepfit import __version__
from hepfit.cli.goodness import gof
from hepfit.cli.impacts import ranking
from hepfit.cli.inference import cls, fit, limit, merge, scan, significance
from hepfit.cli.inspection import inspect
from hepfit.cli.output import tell
from hepfit.core.errors import HepfitError

__all__ = ["main"]

_INTERRUPTED = 130


@click.group(
    commands=[fit, cls, limit, significance, scan, merge, gof, ranking, inspect],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="hepfit")
def _hepfit() -> None:
    """Fits, limits and significances of statistical models.

    Each command prints a table to a terminal, and JSON when piped or given --output-file.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("warning", str(message))
            return _hepfit.main(arguments, prog_name="hepfit", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        tell("error", error.format_message())
        return error.exit_code
    except HepfitError as error:
        tell("error", str(error))
    except MemoryError:
        tell("error", "out of memory")
    except click.Abort:
        tell("error", "interrupted")
        return _INTERRUPTED
    return 1
