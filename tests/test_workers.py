import io
import itertools
import os
import sys

import pytest

import hepfit as hf
from hepfit.engine import progress
from hepfit.engine.workers import map_blocks


def test_in_process_work_is_lazy():
    assert list(itertools.islice(map_blocks(lambda i: i * i, itertools.count()), 4)) == [0, 1, 4, 9]


def test_processes_keep_the_order_the_function_and_one_thread():
    seen = []

    def work(item):
        seen.append(item)
        return item, os.getpid(), len(seen), os.environ["OPENBLAS_NUM_THREADS"]

    items, pids, calls, threads = zip(*map_blocks(work, range(20), n_jobs=2), strict=True)
    assert items == tuple(range(20))
    assert os.getpid() not in pids
    assert calls.count(1) == len(set(pids))
    assert set(threads) == {"1"}


def test_an_error_in_a_worker_arrives_as_itself():
    def refuse(item):
        raise hf.DataError(f"bad item {item}")

    with pytest.raises(hf.DataError, match="bad item"):
        list(map_blocks(refuse, range(3), n_jobs=2))


def test_a_cluster_is_given_a_bounded_window():
    distributed = pytest.importorskip("distributed")
    source = itertools.count()
    options = {"processes": False, "n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(host="127.0.0.1", protocol="tcp", **options) as client:
        assert list(map_blocks(lambda i: -i, range(12), client=client)) == [-i for i in range(12)]
        outcomes = map_blocks(lambda i: i + 1, source, client=client)
        assert [next(outcomes), next(outcomes)] == [1, 2]
        outcomes.close()
    assert next(source) < 10


@pytest.mark.parametrize("n_jobs", [0, -2, 1.5, True, "2"])
def test_bad_numbers_of_jobs(n_jobs):
    with pytest.raises(hf.ModelError, match="n_jobs"):
        map_blocks(abs, [1], n_jobs=n_jobs)


@pytest.mark.parametrize(("terminal", "delay", "shown"), [(True, 0, True), (True, 1e6, False), (False, 0, False)])
def test_the_bar_needs_a_terminal_and_long_work(monkeypatch, terminal, delay, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", delay)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    assert list(map_blocks(abs, [-1, -2], label="refits")) == [1, 2]
    assert ("refits" in stream.getvalue()) == shown
