"""NextStat, through its public Python functions and its command."""

import itertools
from importlib.metadata import version
from pathlib import Path

import nextstat

from benchmarks.tools import cls_command, fit_answer, toys_answer

VERSION = f"NextStat {version('nextstat')}"
nextstat.set_threads(1)


def fit_workspace(path):
    model = _model(path)
    start_nll, poi = model.nll(model.suggested_init()), model.poi_index()

    def run():
        fit = nextstat.fit(model)
        return fit_answer(start_nll, fit.nll, fit.parameters[poi], fit.uncertainties[poi])

    return run


def cls_workspace(path):
    model = _model(path)
    return lambda: {"cls": nextstat.hypotest(1.0, model)}


def limit_workspace(path, span):
    model = _model(path)

    def run():
        observed, expected = nextstat.upper_limit(model, method="root", lo=span[0], hi=span[1])
        return {"limits": [observed, *sorted(expected)]}

    return run


def ranking_workspace(path, compared):
    model = _model(path)

    def run():
        entries = {entry["name"]: entry for entry in nextstat.ranking(model)}
        return {
            "pulls": [entries[name]["pull"] for name in compared],
            "constraints": [entries[name]["constraint"] for name in compared],
            "impacts": [entries[name][side] for side in ("delta_mu_up", "delta_mu_down") for name in compared],
        }

    return run


def toys_workspace(path, toys):
    model, seeds = _model(path), itertools.count(1)

    def run():
        _, tails = nextstat.hypotest_toys(1.0, model, n_toys=toys, seed=next(seeds), return_tail_probs=True)
        return toys_answer(*tails, toys)

    return run


def command_workspace(path):
    return cls_command("nextstat", "hypotest", "--input", path, "--mu", "1", "--expected-set")


def _model(path):
    return nextstat.HistFactoryModel.from_workspace(Path(path).read_text())
