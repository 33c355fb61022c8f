"""Checkpoints, merging and workers leave no trace in a result."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from histfactory_examples import background_only, patchset
from threadpoolctl import threadpool_info, threadpool_limits

import hepfit as hf
from hepfit.calculators import running
from hepfit.calculators.ensemble import Ensemble
from hepfit.calculators.sampled import COLUMNS
from hepfit.cli import main
from hepfit.engine import progress
from hepfit.engine.workers import map_blocks
from hepfit.model import generation

TESTS = Path(__file__).parent


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(generation, "toy_block", lambda _: 100)


def model(signal=6.0):
    k = hf.Parameter("k", 1.0)
    rate = signal * hf.Parameter("mu", 1.0, bounds=(0, None)) + 9 * k
    return hf.Model(rate, constraints=[hf.GaussianConstraint(k, 1, 0.1)], poi="mu")


def significance(n=14, signal=6.0, toys=1000, **options):
    return hf.ProfileCalculator(model(signal), n, toys=toys, **options).significance()


def limit(**options):
    return hf.CLsCalculator(model(), 10, toys=400, **options).upper_limit(precision=0.04)


def bits(result):
    if hasattr(result, "tests"):
        return result.to_dict(), [bits(part) for test in result.tests for part in (test.signal, test.background)]
    part = getattr(result, "distribution", result)
    return result.to_dict(), [getattr(part, name).tobytes() for name in COLUMNS]


def count_blocks(monkeypatch, before=lambda count: None):
    blocks, run = [], Ensemble.run

    def counted(self, block):
        before(len(blocks))
        blocks.append(block)
        return run(self, block)

    monkeypatch.setattr(Ensemble, "run", counted)
    return blocks


_KILLED = """
import os, signal, sys, pytest, test_long_runs as t
t.generation.toy_block = lambda _: 100
t.running._SECONDS_BETWEEN_SAVES = 0
t.count_blocks(pytest.MonkeyPatch(), lambda count: count == 14 and os.kill(os.getpid(), signal.SIGKILL))
t.limit(checkpoint=sys.argv[1])
"""


def test_a_killed_limit_without_a_seed_resumes_bit_for_bit(tmp_path, monkeypatch):
    assert subprocess.run([sys.executable, "-c", _KILLED, tmp_path], cwd=TESTS).returncode == -signal.SIGKILL
    blocks = count_blocks(monkeypatch)
    resumed = limit(checkpoint=tmp_path)
    after_the_kill = len(blocks)
    assert bits(limit(rng=resumed.tests[0].signal.seeds[0])) == bits(resumed)
    assert len(blocks) - after_the_kill == after_the_kill + 14


def test_ctrl_c_keeps_every_finished_block(tmp_path, monkeypatch):
    unbroken = significance(rng=1, importance=True)
    with monkeypatch.context() as patch:
        count_blocks(patch, lambda count: count == 7 and signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt):
            significance(rng=1, importance=True, checkpoint=tmp_path)
    blocks = count_blocks(monkeypatch)
    assert bits(significance(rng=1, importance=True, checkpoint=tmp_path)) == bits(unbroken)
    assert blocks == [7, 8, 9]


def test_other_runs_are_never_mixed_in(tmp_path):
    significance(rng=1, checkpoint=tmp_path)
    for change, message in [({"n": 15}, "other data"), ({"signal": 6.001}, "another model"), ({"rng": 2}, "seed 1")]:
        with pytest.raises(hf.ModelError, match=message):
            significance(checkpoint=tmp_path, **change)
    for change in ({"nuisance": "prior"}, {"importance": True}, {"toys": 250}):
        assert bits(significance(checkpoint=tmp_path, **change)) == bits(significance(rng=1, **change))
    for statistic in ("q_mu", "t_mu"):
        options = {"mu": 1, "data": 14, "toys": 200, "rng": 1}
        kept = hf.sample_statistic(model(), statistic, checkpoint=tmp_path, **options)
        assert bits(kept) == bits(hf.sample_statistic(model(), statistic, **options))


@pytest.mark.parametrize("size", [0, 3, 200, -5])
@pytest.mark.parametrize("name", ["seed", "model", "q0"])
def test_a_truncated_file_is_named(tmp_path, name, size):
    significance(toys=100, checkpoint=tmp_path)
    (path,) = tmp_path.glob(f"{name}*")
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(hf.FormatError, match=f"{path.name}: truncated"):
        significance(toys=100, checkpoint=tmp_path)


def test_the_first_format_version_is_read(tmp_path, monkeypatch):
    shutil.copytree(TESTS / "data" / "toys_v1", tmp_path, dirs_exist_ok=True)
    blocks, saved = count_blocks(monkeypatch), hf.load_toys(tmp_path / "significance.npz")
    assert significance(toys=100, checkpoint=tmp_path).p == saved.p
    assert not blocks
    assert hf.merge(saved, significance(toys=100, rng=2)).distribution.seeds == (1, 2)


def test_merging_adds_the_toys_in_any_order(tmp_path):
    a, b, c = (significance(toys=100 * seed, rng=seed) for seed in (1, 2, 3))
    hf.save_toys(b, tmp_path / "b")
    assert bits(hf.load_toys(tmp_path / "b")) == bits(b)
    total = hf.merge(a, tmp_path / "b", c)
    assert (total.p, total.method) == (pytest.approx((a.p + 2 * b.p + 3 * c.p) / 6), "q0, 600 toys")
    assert bits(hf.merge([c, b, a])) == bits(total)
    with pytest.raises(hf.ModelError, match="seed 2"):
        hf.merge(hf.merge(a, b), hf.merge(c, tmp_path / "b"))
    rounded = replace(b.distribution, anchor=b.q0 * (1 + 1e-12))
    assert hf.merge(a.distribution, rounded).toys == 300


def test_merging_cls_tests(tmp_path):
    a, b, other = (hf.CLsCalculator(model(), 10, toys=300, rng=s).test(mu) for s, mu in [(1, 1), (2, 1), (3, 2)])
    hf.save_toys(a, tmp_path / "a")
    assert hf.merge(tmp_path / "a", b).cls == pytest.approx((a.clsb + b.clsb) / (a.clb + b.clb))
    with pytest.raises(hf.ModelError, match="tested"):
        hf.merge(a, other)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"n": 15}, "model or data"), ({"signal": 7}, "model or data"), ({"nuisance": "prior"}, "sampling")],
)
def test_merging_refuses_another_question(change, message):
    with pytest.raises(hf.ModelError, match=message):
        hf.merge(significance(toys=100, rng=1), significance(toys=100, rng=2, **change))


def test_shapes_differ_even_without_events():
    x, n = hf.Observable("x", 0, 1), hf.Parameter("n", 3.0, bounds=(0, None))
    models = [hf.Model(n * hf.Gaussian(x, mean=0.5, sigma=width) + 2 * hf.Uniform(x), poi="n") for width in (0.1, 0.2)]
    with pytest.raises(hf.ModelError, match="model or data"):
        hf.merge(hf.sample_statistic(m, "q0", data=np.empty(0), toys=20, rng=i) for i, m in enumerate(models))


def test_processes_and_blas_threads_leave_no_trace():
    with threadpool_limits(2):
        here = significance(rng=1)
        (pools,) = map_blocks(lambda _: threadpool_info(), [0])
        assert {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"} == {1}
        assert {pool["num_threads"] for pool in threadpool_info()} == {2}
    assert bits(significance(rng=1, n_jobs=2)) == bits(here)


def test_a_cluster_that_loses_a_worker_gives_the_same_result(monkeypatch, tmp_path):
    distributed = pytest.importorskip("distributed")
    here, add, added = significance(rng=1, toys=4000), running._Sum.add, []
    with (
        distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=2,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            env={"OPENBLAS_NUM_THREADS": "2"},
            local_directory=tmp_path,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        victim = min(client.run(os.getpid).values())

        def add_and_kill(self, block):
            added.append(add(self, block))
            if len(added) == 5:
                os.kill(victim, signal.SIGKILL)

        monkeypatch.setattr(running._Sum, "add", add_and_kill)
        assert bits(significance(rng=1, toys=4000, client=client)) == bits(here)
        # Closing a cluster while it replaces a worker is slow.
        deadline = time.monotonic() + 60
        while len(client.nthreads()) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
        assert victim not in client.run(os.getpid).values()

        monkeypatch.chdir(tmp_path)
        Path("bkg").write_text(json.dumps(background_only()))
        Path("set").write_text(json.dumps(patchset()))
        command = ["limit", "bkg", "--patchset", "set", "-o"]
        assert main([*command, "here"]) == main([*command, "there", "--scheduler", cluster.scheduler_address]) == 0
        assert Path("here").read_text() == Path("there").read_text()


def test_a_limit_counts_its_toys_in_one_bar(monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", 0)
    result = hf.CLsCalculator(model(), 10, toys=3000, rng=1).upper_limit(precision=0.1)
    assert len(result.tests) > 1
    assert "6.00k/12.0k" in stream.getvalue()
    assert "\n" not in stream.getvalue()
