"""The command that tests whether a model describes its data."""

import math
from typing import get_args

import click

from hepfit.cli.options import Files, Fitting, file_options, fitting_options
from hepfit.cli.running import Answer, run
from hepfit.cli.toys import seed_option, toys_option
from hepfit.core.data import Dataset
from hepfit.core.table import number, probability
from hepfit.model.model import Model
from hepfit.studies.goodness import Test, goodness_of_fit


@click.command()
@file_options
@click.option(
    "--test",
    type=click.Choice(get_args(Test)),
    default="saturated",
    show_default=True,
    help="Saturated likelihood ratio, Pearson chi-square, Kolmogorov-Smirnov or Anderson-Darling.",
)
@toys_option("Toys for the p-value; 0 insists on the formula.  [default: 1000 where no formula holds]", least=0)
@seed_option
@fitting_options
def gof(files: Files, test: Test, toys: int | None, seed: int | None, fitting: Fitting) -> None:
    """The goodness of fit, with each channel's share.

    The JSON has test, statistic, dof, p, log10_p, p_error, p_is_bound, asymptotic_log10_p, toys, failed, method,
    flags, channels, bins and constraints.
    """

    def ask(model: Model, data: Dataset) -> Answer:
        result = goodness_of_fit(model.fit(data, minimizer=fitting.minimizer), test, toys=toys, rng=seed)
        p = "< " * result.p_is_bound + probability(result.log10_p * math.log(10))
        row = {"statistic": number(result.statistic), "dof": number(result.dof, 9), "p": p, "method": result.method}
        return Answer(result.to_dict(), result.table(), row)

    run(files, "Goodness of fit", ask)
