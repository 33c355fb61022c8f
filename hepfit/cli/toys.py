"""The options for toys and workers."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from hepfit.calculators.checkpoint import seed_of_part, seed_of_run
from hepfit.calculators.sampler import Toys
from hepfit.cli.options import Decorator, Files, grouped
from hepfit.cli.output import tell
from hepfit.engine.workers import connect

_PYHF_TOYS = 2000


class _ToyCount(click.IntRange):
    def __init__(self, least: int, *, exact: bool) -> None:
        super().__init__(min=least)
        self._exact, self.name = exact, "number of toys"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if self._exact and value == "exact":
            return value
        with contextlib.suppress(ValueError):
            value = int(float(value)) if float(value).is_integer() else value  # 1e8
        return super().convert(value, param, ctx)


def toys_option(description: str, *, least: int = 1, exact: bool = False) -> Decorator:
    """The number of toys."""
    return click.option("--toys", type=_ToyCount(least, exact=exact), metavar="N" + "|exact" * exact, help=description)


def _checked_jobs(_context: click.Context, _option: click.Parameter, jobs: int) -> int:
    if jobs < 1 and jobs != -1:
        raise click.UsageError(f"--jobs must be at least 1, or -1 for all cores, not {jobs}")
    return jobs


seed_option = click.option("--seed", type=click.IntRange(min=0), metavar="S", help="The seed of the toys.")
jobs_option = click.option(
    "--jobs",
    default=1,
    show_default=True,
    metavar="N",
    callback=_checked_jobs,
    help="Worker processes; -1 for one on each core.",
)
save_option = click.option(
    "--save", type=click.Path(dir_okay=False, readable=False), help="Keep the toys in this file, for `hepfit merge`."
)


@dataclass(frozen=True)
class Distribution:
    """Where the distribution of a test statistic comes from, and who computes it."""

    calctype: str | None
    toys: Toys | None
    seed: int | None
    nuisance: str | None
    importance: bool
    checkpoint: str | None
    jobs: int
    scheduler: str | None

    def __post_init__(self) -> None:
        if self.calctype == "asymptotics" and self.toys is not None:
            raise click.UsageError("--toys contradicts --calctype asymptotics")
        if self.scheduler is not None and self.jobs != 1:
            raise click.UsageError("give either --jobs or --scheduler")
        for name in ("seed", "nuisance", "importance", "checkpoint"):
            if self.count is None and (value := getattr(self, name)) is not None and value is not False:
                raise click.UsageError(f"--{name} needs --toys")

    @property
    def count(self) -> Toys | None:
        """The toys asked for, in either way."""
        return self.toys or (_PYHF_TOYS if self.calctype == "toybased" else None)

    def settled_seed(self) -> int | None:
        """The seed given, that of the checkpoint, or a new one, which is told before the work begins."""
        if self.count in (None, "exact"):
            return None
        seed = seed_of_run(self.seed, self.checkpoint)
        if self.seed is None:
            tell("note", f"the seed is {seed}")
        return seed

    def keywords(self, seed: int | None, signal: str | None) -> dict[str, Any]:
        """What a calculator is given. Each signal has its own random stream and its own checkpoint."""
        if self.count is None:
            return {}
        folder: str | Path | None = self.checkpoint
        if signal is not None:
            seed = None if seed is None else seed_of_part(seed, signal)
            folder = folder and Path(folder, f"signal-{quote(signal, safe='')}")
        sampling = {"nuisance": self.nuisance or "conditional", "importance": self.importance}
        return {"toys": self.count, "rng": seed, "checkpoint": folder, **sampling}

    @contextlib.contextmanager
    def workers(self) -> Iterator[dict[str, Any]]:
        """The keywords that choose the workers."""
        with contextlib.nullcontext() if self.scheduler is None else connect(self.scheduler) as client:
            yield {"n_jobs": self.jobs, "client": client}

    def check_save(self, save: str | None, files: Files) -> None:
        """Refuse now what would otherwise fail at the end of a long run."""
        if save is None:
            return
        if self.count is None:
            raise click.UsageError("--save needs --toys")
        if files.patchset is not None and files.signal is None:
            raise click.UsageError("--save holds one result; choose it with --signal")
        files.check_output("--save", save, files.output_file)


distribution_options = grouped(
    "distribution",
    Distribution,
    toys_option("Toys for each hypothesis and point, or a sum over all outcomes.  [default: formulae]", exact=True),
    seed_option,
    click.option(
        "--nuisance",
        type=click.Choice(["conditional", "prior"]),
        help="Generate toys at the conditional fit (the default), or draw from the priors.",
    ),
    click.option("--importance", is_flag=True, help="Importance sampling, for far tails."),
    click.option(
        "--checkpoint",
        # Absolute, since workers may have another working directory.
        type=click.Path(readable=False, resolve_path=True),
        metavar="DIR",
        help="Keep progress in this folder, and go on from it.",
    ),
    jobs_option,
    click.option("--scheduler", metavar="ADDRESS", help="Work on the Dask cluster with this scheduler."),
    click.option(
        "--calctype",
        type=click.Choice(["asymptotics", "toybased"]),
        help=f"pyhf's flag; toybased means --toys {_PYHF_TOYS}.",
    ),
)
