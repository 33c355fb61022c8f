"""One module for each tool, imported only in that tool's own interpreter.

A module has `VERSION` and a function `<task>_<kind of input>` for each job that the tool can do. The function
loads and builds, then returns the callable to be timed, which starts afresh and returns an answer.
"""

import json
import subprocess
import sys
from pathlib import Path


def fit_answer(start_nll, nll, poi, error):
    """Tools keep different constants in ln L, so a minimum is given by its depth below the start."""
    return {"depth": 2 * (start_nll - nll), "poi": poi, "error": error}


def toys_answer(clsb, clb, toys):
    """The two tails behind CLs, each from `toys` toys."""
    return {"tails": [clsb, clb], "toys": toys}


def cls_command(program, *arguments):
    """A callable that runs a program of this environment and reads CLs from the JSON that it prints."""
    command = [Path(sys.executable).with_name(program), *arguments]

    def run():
        printed = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        return {"cls": printed["CLs_obs" if "CLs_obs" in printed else "cls"]}

    return run
