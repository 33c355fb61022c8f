"""Groups of options that commands share. Each group reaches its command as one argument."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from hepfit.cli.output import tell
from hepfit.engine.minimize import Minimizer
from hepfit.io.files import Source
from hepfit.workspace import WorkspaceLoader

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

_PYHF_BACKENDS = ("numpy", "pytorch", "tensorflow", "jax", "np", "torch", "tf")


def grouped(keyword: str, group: type, *options: Decorator) -> Decorator:
    """Add `options` to a command, and pass it the dataclass `group` of their values as `keyword`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**values: Any) -> Any:
            gathered = group(**{field.name: values.pop(field.name) for field in fields(group)})
            return command(**values, **{keyword: gathered})

        decorated: Command = gathering
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


@dataclass(frozen=True)
class Files:
    """What to read, which model to take from it, and where the result goes."""

    file: str
    patches: tuple[str, ...]
    patchset: str | None
    signal: str | None
    measurement: str | None
    poi: str | None
    output_file: str | None

    def __post_init__(self) -> None:
        inputs = [self.file, self.patchset, *self.patches]
        if self.signal is not None and self.patchset is None:
            raise click.UsageError("--signal needs --patchset")
        if inputs.count("-") > 1:
            raise click.UsageError("standard input can be read only once; give the other inputs as files")
        if "-" in inputs and sys.stdin.isatty():
            raise click.UsageError("nothing is piped to standard input; name a file")
        self.check_output("--output-file", self.output_file)

    def check_output(self, option: str, output: str | None, *others: str | None) -> None:
        """Refuse an output that has no folder, or would replace an input or one of `others`."""
        check_output(option, output, self.file, self.patchset, *self.patches, *others)

    def read(self) -> WorkspaceLoader:
        """The contents of all input files."""
        return WorkspaceLoader(
            _source(self.file),
            patches=[_source(patch) for patch in self.patches],
            patchset=None if self.patchset is None else _source(self.patchset),
        )


def check_output(option: str, output: str | None, *inputs: str | None) -> None:
    """Checked at the start, so that a long run is not lost at its end."""
    if output is None or output == "-":
        return
    path = Path(output).resolve()
    if not path.parent.is_dir():
        raise click.UsageError(f"{option}: there is no folder {str(path.parent)!r}")
    if any(name is not None and Path(name).resolve() == path for name in inputs):
        raise click.UsageError(f"{option} would overwrite the input {output!r}")


def _source(name: str) -> Source:
    return sys.stdin.buffer if name == "-" else name


_INPUT = click.Path(readable=False, allow_dash=True)

output_option = click.option(
    "-o",
    "--output-file",
    type=click.Path(dir_okay=False, readable=False, writable=True, allow_dash=True),
    help="Write JSON to this file.",
)

file_options = grouped(
    "files",
    Files,
    click.argument("file", type=_INPUT, default="-"),
    click.option("-p", "--patch", "patches", type=_INPUT, multiple=True, help="A JSON patch to apply; repeatable."),
    click.option("--patchset", type=_INPUT, help="A set of signal patches for FILE."),
    click.option("--signal", metavar="NAME", help="The signal to take from the patchset.  [default: all]"),
    click.option("--measurement", metavar="NAME", help="The measurement to use.  [default: the first]"),
    click.option("--poi", metavar="NAME", help="The parameter of interest, in place of the measurement's."),
    output_option,
)


@dataclass(frozen=True)
class Fitting:
    """How to minimise, in pyhf's words."""

    optimizer: str
    backend: str | None
    optconf: tuple[str, ...]

    def __post_init__(self) -> None:
        for setting in self.optconf:
            if "=" not in setting:
                raise click.UsageError(f"--optconf takes KEY=VALUE, not {setting!r}")
        if self.backend not in (None, "numpy", "np"):
            tell("note", f"--backend {self.backend} has no effect: hepfit always computes with NumPy")
        if self.optimizer == "scipy":
            tell("note", "--optimizer scipy has no effect: hepfit uses its own Newton minimiser")
        if self.optconf:
            tell("note", "--optconf has no effect: every fit runs until it has converged")

    @property
    def minimizer(self) -> Minimizer:
        """The minimiser, as the library names it."""
        return "minuit" if self.optimizer == "minuit" else "newton"


fitting_options = grouped(
    "fitting",
    Fitting,
    click.option(
        "--optimizer",
        type=click.Choice(["newton", "minuit", "scipy"]),
        default="newton",
        show_default=True,
        help="minuit does every fit by MIGRAD; pyhf's scipy means newton.",
    ),
    click.option("--backend", type=click.Choice(_PYHF_BACKENDS), metavar="NAME", help="pyhf's flag; no effect."),
    click.option("--optconf", metavar="KEY=VALUE", multiple=True, help="pyhf's flag; no effect."),
)


statistic_option = click.option(
    "--test-stat",
    "statistic",
    type=click.Choice(["q", "qtilde"]),
    default="qtilde",
    show_default=True,
    callback=lambda _context, _option, name: f"{name}_mu",
    help="qtilde bounds the fitted signal at zero; q lets it go negative.",
)
