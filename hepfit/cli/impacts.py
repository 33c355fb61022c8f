"""The command that ranks nuisance parameters."""

import click

from hepfit.cli.options import Files, Fitting, file_options, fitting_options
from hepfit.cli.running import Answer, run
from hepfit.cli.toys import jobs_option
from hepfit.core.data import Dataset
from hepfit.core.table import with_error
from hepfit.model.model import Model
from hepfit.studies import ranking as study


@click.command()
@file_options
@click.option("--top", type=click.IntRange(min=1), metavar="N", help="Give only the first N.  [default: all]")
@jobs_option
@fitting_options
def ranking(files: Files, top: int | None, jobs: int, fitting: Fitting) -> None:
    """Pulls, constraints and impacts of the nuisance parameters."""

    def ask(model: Model, data: Dataset) -> Answer:
        result = study.ranking(model, data, n_jobs=jobs, minimizer=fitting.minimizer)
        result = result if top is None else result.top(top)
        estimate, error = with_error(result.best_fit, result.error)
        row = {result.poi: estimate, "error": error, "largest impact": result.names[0] if result.names else "-"}
        return Answer(result.to_dict(), result.table(), row)

    run(files, "Rankings", ask)
