"""Running workloads, with the tools taking turns."""

import math
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass

from benchmarks.process import ToolError

TURN_SECONDS = 0.05


@dataclass
class Outcome:
    answer: dict | None = None
    seconds: float = math.inf
    memory: int | None = None
    failure: str | None = None


def measure_workload(workload, workers, scratch, budget):
    """The outcome for each tool that supports the workload."""
    kind, arguments = workload.input(scratch / "input")
    job = (f"{workload.task}_{kind}", arguments | workload.options)
    return _race({name: (worker, job) for name, worker in workers.items()}, budget)


def measure_scaling(scaling, new_worker, scratch, budget):
    """The outcome at each size. Each has a new process, whose peak memory is then that size's alone."""
    with ExitStack() as stack:
        entries = {}
        for size in scaling.sizes:
            kind, arguments = scaling.input(size, scratch / f"input_{size}")
            entries[size] = stack.enter_context(closing(new_worker())), (f"{scaling.task}_{kind}", arguments)
        outcomes = _race(entries, budget)
        for size, outcome in outcomes.items():
            if not outcome.failure:
                outcome.memory = entries[size][0].ask("peak_memory")
        return outcomes


def _race(entries, budget):
    outcomes = {}
    for name, (worker, job) in entries.items():
        try:
            if (answer := worker.ask("prepare", *job)) is not None:
                outcomes[name] = Outcome(answer)
        except ToolError as error:
            outcomes[name] = Outcome(failure=str(error))

    # Short turns spread each tool's repetitions over the machine's changes of speed.
    spent = {name: 0.0 for name, outcome in outcomes.items() if not outcome.failure}
    while spent:
        name = min(spent, key=spent.get)
        outcome, start = outcomes[name], time.perf_counter()
        try:
            outcome.seconds = min(outcome.seconds, entries[name][0].ask("time", min(TURN_SECONDS, budget)))
        except ToolError as error:
            outcome.failure = str(error)
        spent[name] += time.perf_counter() - start
        if outcome.failure or spent[name] >= budget:
            del spent[name]
    return outcomes
