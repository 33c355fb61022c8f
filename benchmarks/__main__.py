"""Time hepfit beside the peers that are installed, check that the answers agree, and print Markdown."""

import argparse
import os
import re
import shutil
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.inputs import MissingInputError
from benchmarks.measure import measure_scaling, measure_workload
from benchmarks.process import ToolError, Worker
from benchmarks.report import Report
from benchmarks.workloads import SCALINGS, WORKLOADS

# Each peer, and the modules of benchmarks.tools that run in its interpreter.
PEERS = {
    "nextstat": ["nextstat"],
    "pyhf": ["pyhf"],
    "roofit": ["roofit", "roofit_codegen"],
    "zfit": ["zfit"],
}


def peer(text):
    name, _, python = text.partition("=")
    if name.lower() not in PEERS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(PEERS)}")
    if not (found := shutil.which(python)):
        raise argparse.ArgumentTypeError(f"no interpreter at {python!r}")
    return name.lower(), os.path.abspath(found)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="PATTERN", help="regular expression to find in workloads' names")
    add("--peer", type=peer, action="append", default=[], metavar="NAME=PYTHON", help="a peer's interpreter")
    add("--budget", type=float, default=1.5, help="seconds of repetitions for each tool and workload")
    add(
        "--timeout",
        type=float,
        default=60,
        help="seconds that a tool may take to load and compile a workload",
    )
    add("--core", type=int, choices=sorted(os.sched_getaffinity(0)), help="core to run on (default: the last)")
    add("--verbose", action="store_true", help="show what the tools print")
    arguments = parser.parse_args()
    arguments.workloads = [entry for entry in WORKLOADS if re.search(arguments.only, entry.name)]
    arguments.scalings = [entry for entry in SCALINGS if re.search(arguments.only, entry.name)]
    if not arguments.workloads and not arguments.scalings:
        parser.error(f"--only matches none of: {', '.join(entry.name for entry in WORKLOADS + SCALINGS)}")
    return arguments


def start_workers(given, new_worker, stack):
    """Workers and versions of the tools that import. One that was asked for must."""
    workers, versions = {}, {}
    for name, tools in ({"hepfit": ["hepfit"]} | PEERS).items():
        for tool in tools:
            worker = stack.enter_context(closing(new_worker(tool, given.get(name, sys.executable))))
            try:
                versions[tool], workers[tool] = worker.start(), worker
            except ToolError as error:
                if name in given:
                    sys.exit(f"{name} does not load in {given[name]}: {error}")
                worker.close()
    return workers, versions


def main():
    arguments = parse_arguments()
    # The workers inherit the core.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0)) if arguments.core is None else arguments.core})
    new_worker = partial(Worker, timeout=arguments.timeout, verbose=arguments.verbose)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        workers, versions = start_workers(dict(arguments.peer, hepfit=sys.executable), new_worker, stack)
        report = Report(versions)
        for workload in arguments.workloads:
            print(workload.name, file=sys.stderr)
            try:
                report.add_workload(workload, measure_workload(workload, workers, scratch, arguments.budget))
            except MissingInputError as error:
                report.notes.append(f"{workload.name}: skipped ({error}).")
        for scaling in arguments.scalings:
            print(scaling.name, file=sys.stderr)
            new_hepfit = partial(new_worker, "hepfit", sys.executable)
            report.add_scaling(scaling, measure_scaling(scaling, new_hepfit, scratch, arguments.budget))
    print(report)
    return 0 if report.trusted else 1


if __name__ == "__main__":
    sys.exit(main())
