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
from benchmarks.measure import measure_parallel, measure_scaling, measure_tail, measure_workload
from benchmarks.process import ToolError, Worker
from benchmarks.report import Report
from benchmarks.workloads import PARALLELS, SCALINGS, TAILS, WORKLOADS, Scaling, Tail, Workload

# Each peer, and the modules of benchmarks.tools that run in its interpreter.
PEERS = {
    "nextstat": ["nextstat"],
    "pyhf": ["pyhf"],
    "roofit": ["roofit", "roofit_codegen"],
    "zfit": ["zfit"],
}
CASES = WORKLOADS + SCALINGS + TAILS + PARALLELS
CORES = sorted(os.sched_getaffinity(0))
TWO_CORE_TIMEOUT = 600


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
    columns = [tool for tools in PEERS.values() for tool in tools]
    add("--skip-peer", choices=columns, action="append", default=[], help="a column to leave out")
    add("--output", type=Path, metavar="FILE", help="file to which the report is written after each row")
    add("--toy-scale", type=float, default=1, metavar="FACTOR", help="factor on every number of toys")
    add("--budget", type=float, default=1.5, help="seconds of repetitions for each tool and workload")
    add(
        "--timeout",
        type=float,
        default=60,
        help="seconds that a tool may take to load and compile a workload",
    )
    add("--core", type=int, choices=CORES, default=CORES[-1], help="core to run on (default: the last)")
    add("--verbose", action="store_true", help="show what the tools print")
    arguments = parser.parse_args()
    arguments.cases = [case for case in CASES if re.search(arguments.only, case.name)]
    if not arguments.cases:
        parser.error(f"--only matches none of: {', '.join(case.name for case in CASES)}")
    if not 0 < arguments.toy_scale < float("inf"):
        parser.error("--toy-scale must be a positive number")
    return arguments


def start_workers(given, skipped, new_worker, stack):
    """Workers and versions of the tools that import. One that was asked for must."""
    workers, versions = {}, {}
    for name, tools in ({"hepfit": ["hepfit"]} | PEERS).items():
        for tool in tools:
            if tool in skipped:
                continue
            worker = stack.enter_context(closing(new_worker(tool, given.get(name, sys.executable))))
            try:
                versions[tool], workers[tool] = worker.start(), worker
            except ToolError as error:
                if name in given:
                    sys.exit(f"{name} does not load in {given[name]}: {error}")
                worker.close()
    return workers, versions


def run(case, report, workers, new_hepfit, scratch, arguments):
    """Measure one case and add it to the report."""
    budget, toy_scale = arguments.budget, arguments.toy_scale
    if isinstance(case, Workload):
        report.add_workload(case, measure_workload(case, workers, scratch, budget, toy_scale))
    elif isinstance(case, Scaling):
        report.add_scaling(case, measure_scaling(case, new_hepfit, scratch, budget))
    elif len(CORES) < 2:
        raise MissingInputError("it needs two cores")
    else:
        on_two_cores = partial(new_hepfit, cores=CORES[-2:], timeout=max(arguments.timeout, TWO_CORE_TIMEOUT))
        if isinstance(case, Tail):
            report.add_tail(case, measure_tail(case, on_two_cores, toy_scale))
        else:
            report.add_parallel(case, measure_parallel(case, on_two_cores, scratch, toy_scale))


def main():
    arguments = parse_arguments()
    new_worker = partial(Worker, cores=[arguments.core], timeout=arguments.timeout, verbose=arguments.verbose)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        given = dict(arguments.peer, hepfit=sys.executable)
        workers, versions = start_workers(given, arguments.skip_peer, new_worker, stack)
        report = Report(versions)
        stack.callback(print, report)  # Also after an interruption.
        for case in arguments.cases:
            print(case.name, file=sys.stderr)
            try:
                run(case, report, workers, partial(new_worker, "hepfit", sys.executable), scratch, arguments)
            except MissingInputError as error:
                report.notes.append(f"{case.name}: skipped ({error}).")
            if arguments.output:
                arguments.output.write_text(f"{report}\n", encoding="utf-8")
    return 0 if report.trusted else 1


if __name__ == "__main__":
    sys.exit(main())
