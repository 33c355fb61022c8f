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

    @property
    def cost(self):
        """Seconds for each toy of either hypothesis, or for the whole job if it has no toys."""
        return self.seconds / (2 * self.answer["toys"]) if "toys" in self.answer else self.seconds


def measure_workload(workload, workers, scratch, budget, toy_scale):
    """The outcome for each tool that supports the workload."""
    kind, arguments = workload.input(scratch / "input")
    entries = {}
    for name, worker in workers.items():
        if not workload.toys or name in workload.toys:
            size = {"toys": math.ceil(toy_scale * workload.toys[name])} if workload.toys else {}
            entries[name] = worker, (f"{workload.task}_{kind}", arguments | workload.options | size)
    return _race(entries, budget)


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


def measure_tail(tail, new_worker, toy_scale):
    """The outcome for each number of toys. The start of the workers is part of the time."""
    sizes = [math.ceil(toy_scale * size) for size in tail.sizes]
    return {size: _wall_time(new_worker, ("tail_on_off", {"toys": size}), runs=1) for size in sizes}


def measure_parallel(parallel, new_worker, scratch, toy_scale):
    """The outcome with one worker and with two. A first run starts them."""
    kind, arguments = parallel.input(scratch / "input")
    arguments["toys"] = math.ceil(toy_scale * parallel.toys)
    return {n: _wall_time(new_worker, (f"toys_{kind}", arguments | {"n_jobs": n}), runs=2) for n in (1, 2)}


def _wall_time(new_worker, job, runs):
    """The outcome of the last of `runs` runs in a new process."""
    with closing(new_worker()) as worker:
        try:
            for _ in range(runs):
                answer, seconds = worker.ask("wall_time", *job)
            return Outcome(answer, seconds, worker.ask("peak_memory"))
        except ToolError as error:
            return Outcome(failure=str(error))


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
