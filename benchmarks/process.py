"""Starting a tool's worker and talking to it."""

import json
import os
import select
import signal
import subprocess
from pathlib import Path

ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
    "CUDA_VISIBLE_DEVICES": "",
}


class ToolError(Exception):
    """A tool raised an error, crashed or took too long."""


class Worker:
    """A tool in its own interpreter, which starts on first use and again after a crash."""

    def __init__(self, tool, python, *, cores, timeout, verbose):
        self.tool, self.python, self.timeout, self.verbose = tool, python, timeout, verbose
        self.cores, self.process = cores, None

    def start(self):
        """Import the tool and return its version."""
        # ROOT looks for the compiler of its own environment on the PATH.
        path = f"{Path(self.python).parent}{os.pathsep}{os.environ['PATH']}"
        self.process = subprocess.Popen(
            [self.python, "-m", "benchmarks.worker"],
            cwd=Path(__file__).parents[1],
            env=os.environ | ONE_THREAD | {"PATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if self.verbose else subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        os.sched_setaffinity(self.process.pid, self.cores)
        return self.ask("load", self.tool)

    def ask(self, *request):
        """Call a method of `benchmarks.worker.Session`."""
        if self.process is None:
            self.start()
        print(json.dumps(request), file=self.process.stdin, flush=True)
        ready, _, _ = select.select([self.process.stdout], [], [], self.timeout)
        line = self.process.stdout.readline() if ready else ""
        if not line:
            self.close()
            raise ToolError("crashed" if ready else f"no answer in {self.timeout:g} s")
        reply = json.loads(line)
        if "error" in reply:
            raise ToolError(reply["error"])
        return reply["result"]

    def close(self):
        if self.process is not None:
            # The tool's own workers are in its process group.
            os.killpg(self.process.pid, signal.SIGTERM)
            self.process.kill()
            self.process.wait()
            self.process = None
