import dataclasses
import io
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
from histfactory_examples import (
    background_only,
    every_modifier,
    modifier,
    patchset,
    sample,
    signal_patch,
    with_signal,
    workspace,
)

import hepfit as hf
from hepfit.cli import main


def write(name, document):
    Path(name).write_text(json.dumps(document))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command among the example files; gives status, output and the lines of standard error."""
    monkeypatch.chdir(tmp_path)
    for name, make in {
        "ws": with_signal,
        "bkg": background_only,
        "patch": signal_patch,
        "set": patchset,
    }.items():
        write(f"{name}.json", make())

    def run(command, stdin=None, terminal=False):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(stdin).encode())))
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        status = main(command.split())
        out, err = capsys.readouterr()
        return (
            status,
            json.loads(out, parse_constant=pytest.fail) if out and not terminal else out,
            err.splitlines(),
        )

    return run


@pytest.mark.parametrize(
    ("command", "stdin"),
    [
        ("cls ws.json", None),
        ("cls", with_signal()),
        ("cls - -p patch.json", background_only()),
        ("cls bkg.json -p -", signal_patch()),
        ("cls bkg.json --patchset set.json --signal heavy", None),
        ("cls bkg.json --patchset set.json --signal light --test-poi 0.5", None),
        ("cls ws.json --measurement main --optimizer minuit --backend numpy --calctype asymptotics", None),
    ],
)
def test_cls_matches_pyhf(run, command, stdin):
    pyhf_0_7_6 = {
        "CLs_exp": [
            0.018053354299597268,
            0.05988804731229863,
            0.17847349606809215,
            0.43367540313183567,
            0.7609259560596872,
        ],
        "CLs_obs": 0.4557741218563808,
    }
    assert run(command, stdin) == (
        0,
        {key: pytest.approx(value, rel=2e-3) for key, value in pyhf_0_7_6.items()},
        [],
    )


def test_fit_matches_pyhf(run):
    pyhf_0_7_6 = {
        "mle_parameters": {"mu": [0.7932519133417659], "shape": [1.0010832411909922, 0.9981160469075437]},
        "twice_nll": 23.61909502397242,
    }
    status, out, _ = run("fit ws.json --value")
    assert status == 0
    assert out["valid"] is True
    assert out["twice_nll"] == pytest.approx(pyhf_0_7_6["twice_nll"], abs=1e-4)
    assert out["mle_parameters"] == {
        name: pytest.approx(values, abs=2e-3) for name, values in pyhf_0_7_6["mle_parameters"].items()
    }
    assert {name: len(errors) for name, errors in out["errors"].items()} == {"mu": 1, "shape": 2}
    assert "twice_nll" not in run("fit ws.json")[1]


def counting(observed):
    return workspace({"SR": [sample("s", [5], modifier("mu", "normfactor")), sample("b", [10])]}, {"SR": [observed]})


def test_parameter_at_a_bound_has_a_null_error_and_a_note(run):
    status, out, err = run("fit", counting(4))
    assert (status, out["errors"], err) == (0, {"mu": [None]}, ["hepfit: note: at a bound: 'mu'"])


def test_significance_matches_the_closed_form(run):
    z = math.sqrt(2 * (20 * math.log(2) - 10))
    p = math.erfc(z / math.sqrt(2)) / 2
    assert run("significance", counting(20))[1] == pytest.approx({"z": z, "p": p, "log10_p": math.log10(p)})


@pytest.mark.parametrize("statistic", ["q", "qtilde"])
def test_cls_at_the_limit_is_one_minus_cl(run, statistic):
    limit = run(f"limit --cl 0.9 --test-stat {statistic}", counting(6))[1]
    assert list(limit) == ["observed", "expected"]
    test = run(f"cls --test-stat {statistic} --test-poi {limit['observed']}", counting(6))[1]
    assert test["CLs_obs"] == pytest.approx(0.1, rel=1e-3)


def test_measurement_and_poi_are_chosen(run):
    document = counting(20)
    document["measurements"].append(
        {"name": "held", "config": {"poi": "nu", "parameters": [{"name": "mu", "fixed": True}]}}
    )
    assert run("fit", document)[1]["mle_parameters"] == {"mu": [pytest.approx(2)]}
    assert run("fit --measurement held --poi mu", document)[1]["mle_parameters"] == {"mu": [1]}


def test_flags_without_effect_say_so(run):
    status, out, err = run("cls ws.json --backend jax --optimizer scipy --optconf maxiter=5")
    assert (status, out) == run("cls ws.json")[:2]
    assert [line.split()[2] for line in err] == ["--backend", "--optimizer", "--optconf"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("cls absent.json", "absent.json: cannot be read"),
        ("cls bkg.json", "'mu' is absent"),
        ("cls set.json", "not a workspace"),
        ("cls bkg.json -p set.json", "this is a patchset"),
        ("cls ws.json --patchset set.json", "another workspace"),
        ("cls ws.json --signal light", "needs --patchset"),
        ("cls ws.json --calctype asymptotics --toys 5", "contradicts"),
        ("cls ws.json --toys 1.5", "number of toys"),
        ("cls ws.json --seed 0", "needs --toys"),
        ("cls ws.json --toys 5 --save ws.json", "overwrite"),
        ("cls ws.json --toys 5 --seed 1 --checkpoint ws.json", "checkpoint folder"),
        ("cls bkg.json --patchset set.json --toys 5 --save a.npz", "--signal"),
        ("merge ws.json", "not a file of hepfit's toys"),
        ("cls ws.json --test-poi nan", "finite"),
        ("cls ws.json --test-stat t", "--test-stat"),
        ("cls ws.json --poi nu", "'nu'"),
        ("cls ws.json --measurement other", "choose from 'main'"),
        ("cls ws.json --optconf fast", "KEY=VALUE"),
        ("cls -p -", "only once"),
        ("cls ws.json -o absent/out.json", "no folder"),
        ("cls ws.json -o ws.json", "overwrite the input"),
        ("limit ws.json --cl 95", "0.95 for 95%"),
        ("limit ws.json --unknown", "--unknown"),
        ("plot", "'plot'"),
    ],
)
def test_failure_is_one_line(run, command, cause):
    status, out, (line,) = run(command)
    assert status != 0
    assert out == ""
    assert line.startswith("hepfit: error: ")
    assert cause in line


def test_unconverged_fit_is_shown_and_fails(run, monkeypatch):
    fit = hf.Model.fit
    failed = {"valid": False, "converged": False, "flags": ("the fit did not converge",)}
    monkeypatch.setattr(hf.Model, "fit", lambda *args, **options: dataclasses.replace(fit(*args, **options), **failed))
    status, out, err = run("fit ws.json")
    assert (status, out["valid"], err) == (1, False, ["hepfit: error: ws.json: the fit did not converge"])


def test_output_file_is_replaced_only_by_a_result(run):
    assert run("limit ws.json --output-file out.json", terminal=True) == (0, "", [])
    assert run("limit bkg.json --output-file out.json")[0] == 1
    assert json.loads(Path("out.json").read_text()) == run("limit ws.json")[1]
    assert not list(Path().glob(".*"))


def test_failed_signal_does_not_lose_the_others(run):
    document = patchset()
    document["patches"][0]["patch"][0]["value"]["data"].append(1.0)
    write("set.json", document)
    status, out, err = run("limit bkg.json --patchset set.json")
    assert status == 1
    assert out["heavy"] == run("limit ws.json")[1]
    assert "signal 'light': channel 'SR'" in out["light"]["error"]
    assert err[-1] == "hepfit: error: 1 of 2 signals failed"
    light, heavy = run("limit bkg.json --patchset set.json", terminal=True)[1].splitlines()[3:]
    assert light.split() == ["light", *"------", "FAILED"]
    assert heavy.split()[:2] == ["heavy", f"{out['heavy']['observed']:.4g}"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("fit", "Valid fit"),
        ("cls", "CLs+b"),
        ("limit", "95% CL"),
        ("significance", "Significance"),
        ("inspect", "histosys, normsys"),
    ],
)
def test_terminal_gets_a_table(run, command, words):
    status, out, _ = run(command, every_modifier(), terminal=True)
    assert status == 0
    assert words in out


def test_inspect_lists_a_background_only_file_and_its_signals(run):
    status, out, _ = run("inspect bkg.json --patchset set.json")
    assert status == 0
    assert out["measurements"] == {"main": {"poi": "mu", "poi_present": False}}
    top = {"yield": 80, "modifiers": [{"name": "shape", "type": "shapesys"}]}
    assert out["channels"] == {"SR": {"bins": 2, "samples": {"top": top}}}
    assert out["parameters"]["shape[1]"] == {
        "value": 1,
        "bounds": [1e-10, None],
        "fixed": False,
        "constraint": "poisson",
    }
    assert out["signals"] == {"light": [100], "heavy": [200]}


def test_process_reads_a_pipe_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "hepfit", "cls"]
    done = subprocess.run(command, input=json.dumps(with_signal()), capture_output=True, text=True, check=True)
    assert json.loads(done.stdout).keys() == {"CLs_obs", "CLs_exp"}
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"tqdm", "matplotlib", "scipy.stats", "iminuit"}


def test_toys_report_a_drawn_seed_that_repeats_them(run):
    status, out, err = run("cls ws.json --calctype toybased")
    assert (status, err[0]) == (0, f"hepfit: note: the seed is {out['seed']}")
    assert run(f"cls ws.json --toys 2e3 --seed {out['seed']}")[1] == out
    assert out["CLs_obs_error"] > 0
    assert not out["CLs_obs_is_bound"]
    assert run("cls ws.json --toys 100 --seed 1 --test-poi 9")[1]["CLs_obs_is_bound"]


def test_saved_jobs_merge(run):
    jobs = [run(f"significance ws.json --toys 200 --seed {seed} --save {seed}.npz")[1] for seed in (1, 2)]
    status, out, _ = run("merge 1.npz 2.npz --save both.npz")
    assert (status, out["seeds"]) == (0, [1, 2])
    assert out["p"] == pytest.approx((jobs[0]["p"] + jobs[1]["p"]) / 2)
    assert "seed 2" in run("merge both.npz 2.npz")[2][0]


def test_signals_on_workers_keep_their_own_streams_and_checkpoints(run):
    command = "cls bkg.json --patchset set.json --toys 100"
    status, out, _ = run(f"{command} --jobs 2 --checkpoint kept")
    assert status == 0
    assert Path("kept/signal-light").is_dir()
    assert run(f"{command} --checkpoint kept")[1] == out
    assert run(f"{command} --signal light --seed {out['light']['seed']} --save light.npz")[1] == out["light"]
    assert hf.load_toys("light.npz").signal.seeds != (out["light"]["seed"],)


def test_limit_under_another_rule(run):
    workspace = hf.Workspace.load("ws.json")
    expected = hf.CLsCalculator(workspace.model(), workspace.data()).upper_limit(rule="pcl")
    assert run("limit ws.json --rule pcl")[1]["observed"] == pytest.approx(expected.observed)


def test_a_cluster_without_dask_names_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, (line,) = run("cls ws.json --scheduler tcp://127.0.0.1:0")
    assert status == 1
    assert "hepfit[cluster]" in line
