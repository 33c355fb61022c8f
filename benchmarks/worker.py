"""The process that holds one tool. Requests and replies are lines of JSON on standard input and output."""

import importlib
import json
import multiprocessing
import os
import re
import resource
import sys
import time
from pathlib import Path


def cpu_time():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Session:
    def load(self, tool):
        self.tool = importlib.import_module(f"benchmarks.tools.{tool}")
        return self.tool.VERSION

    def prepare(self, function, arguments):
        """Build the job and run it once to compile it. The answer, or None if there is no such job."""
        if not hasattr(self.tool, function):
            return None
        self.run = getattr(self.tool, function)(**arguments)
        return self.run()

    def time(self, seconds):
        """The least CPU time of as many repetitions as fit in `seconds`, and at least one."""
        deadline = time.perf_counter() + seconds
        times = []
        while not times or time.perf_counter() < deadline:
            start = cpu_time()
            self.run()
            times.append(cpu_time() - start)
        return min(times)

    def wall_time(self, function, arguments):
        """Build the job and run it once. The answer and the wall time."""
        run = getattr(self.tool, function)(**arguments)
        start = time.perf_counter()
        return run(), time.perf_counter() - start

    def peak_memory(self):
        """The peak bytes of this process plus those of its workers."""
        # getrusage would include the peak of the process that started this one.
        pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
        return sum(1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses)


def serve():
    # Peers print from C++, so the replies move to a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    session = Session()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            reply = {"result": getattr(session, method)(*arguments)}
        except Exception as error:
            reply = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:300]}
        print(json.dumps(reply, default=float), file=replies, flush=True)


if __name__ == "__main__":
    serve()
