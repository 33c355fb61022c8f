"""The inputs, written once to files so that every tool reads the same numbers.

Each function writes to `path` and returns the kind of input and the arguments for a tool's function.
"""

import gzip
import json
import os
from pathlib import Path

import numpy as np

import hepfit as hf
from benchmarks.families import hepfit_model, settings

WINDOW = (100.0, 160.0)
MEAN, SIGMA, SLOPE = 125.0, 2.0, -0.03


class MissingInputError(Exception):
    """The input cannot be had here, so its workloads are skipped."""


def corpus(name, path):
    if "HEPFIT_CORPUS" not in os.environ:
        raise MissingInputError("HEPFIT_CORPUS is not set")
    source = Path(os.environ["HEPFIT_CORPUS"], "histfactory", f"{name}.json.gz")
    return _write_workspace(path, gzip.decompress(source.read_bytes()).decode())


def signed(source, path):
    """The workspace of the input `source`, with a parameter of interest that may go negative."""
    workspace = json.loads(Path(source(path)[1]["path"]).read_text())
    config = workspace["measurements"][0]["config"]
    others = [entry for entry in config["parameters"] if entry["name"] != config["poi"]]
    config["parameters"] = [*others, {"name": config["poi"], "bounds": [[-5, 10]], "inits": [1]}]
    return _write_workspace(path, json.dumps(workspace))


def peak(events, path):
    rng = np.random.default_rng(1)
    signal = rng.normal(MEAN, SIGMA, events // 10)
    masses = rng.permutation(np.concatenate([signal, _continuum(rng, events - signal.size)]))
    parameters = {
        "n_sig": (0.07 * events, 0, 2 * events),
        "n_bkg": (0.8 * events, 0, 2 * events),
        "mean": (124.0, 115, 135),
        "sigma": (2.5, 0.1, 10),
        "slope": (-0.02, -1, 1),
    }
    return _write_spectrum(path, masses, parameters)


def bump(path):
    parameters = {
        "n_sig": (20.0, 0, 500),
        "n_bkg": (2000.0, 0, 4000),
        "mean": (MEAN,),
        "sigma": (SIGMA,),
        "slope": (SLOPE, -1, 1),
    }
    return _write_spectrum(path, _continuum(np.random.default_rng(1), 2000), parameters)


def family(name, events, path):
    truth = {key: numbers[0] for key, numbers in settings(name, events).items()}
    path = path.with_suffix(".npy")
    np.save(path, hepfit_model(hf, name, WINDOW, events).generate(truth, rng=1))
    return "family", {"path": str(path), "window": WINDOW, "name": name, "events": events}


def on_off(path):
    return _write_channels(path, [([_signal([6.0]), _background("gamma", [9.0], 3.0)], [9])])


def wide(path):
    rng = np.random.default_rng(1)
    channels = []
    for index in range(50):
        signal, background = rng.uniform(1, 3, 4), rng.uniform(45, 55, 4)
        samples = [_signal(signal), _background(f"gamma_{index}", background, 5.0)]
        channels.append((samples, rng.poisson(0.3 * signal + background)))
    return _write_channels(path, channels)


def many_bins(bins, path):
    """Ten channels with MC statistics; 300 systematics each scale and bend one of three backgrounds."""
    rng = np.random.default_rng(1)
    x = np.linspace(0, 1, bins // 10)
    channels = []
    for index in range(10):
        samples = [_signal(20 * np.exp(-0.5 * ((x - rng.uniform(0.3, 0.7)) / 0.05) ** 2))]
        for source in range(3):
            nominal = rng.uniform(50, 150) * np.exp(-source * x)
            modifiers = [_modifier(f"stat_{index}", "staterror", 0.05 * nominal)]
            for name in (f"sys_{number}" for number in range(source, 300, 3)):
                size = rng.uniform(0.002, 0.02)
                shift = size * nominal * np.cos(rng.uniform(1, 10) * x + rng.uniform(0, 2 * np.pi))
                shape = {"hi_data": (nominal + shift).round(4), "lo_data": (nominal - shift).round(4)}
                modifiers.append(_modifier(name, "histosys", shape))
                modifiers.append(_modifier(name, "normsys", {"hi": 1 + size, "lo": 1 - size}))
            samples.append({"name": f"background_{source}", "data": nominal, "modifiers": modifiers})
        channels.append((samples, rng.poisson(sum(sample["data"] for sample in samples))))
    return _write_channels(path, channels)


def _continuum(rng, events):
    low, high = WINDOW
    return low + np.log1p(rng.random(events) * np.expm1(SLOPE * (high - low))) / SLOPE


def _modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def _signal(counts):
    return {"name": "signal", "data": counts, "modifiers": [_modifier("mu", "normfactor")]}


def _background(name, counts, error):
    modifier = _modifier(name, "shapesys", [error] * len(counts))
    return {"name": "background", "data": counts, "modifiers": [modifier]}


def _write_channels(path, channels):
    named = {f"channel_{index:02}": channel for index, channel in enumerate(channels)}
    document = {
        "version": "1.0.0",
        "channels": [{"name": name, "samples": samples} for name, (samples, _) in named.items()],
        "observations": [{"name": name, "data": counts} for name, (_, counts) in named.items()],
        "measurements": [{"name": "benchmark", "config": {"poi": "mu", "parameters": []}}],
    }
    return _write_workspace(path, json.dumps(document, default=np.ndarray.tolist))


def _write_workspace(path, text):
    path = path.with_suffix(".json")
    path.write_text(text)
    return "workspace", {"path": str(path)}


def _write_spectrum(path, masses, parameters):
    """A Gaussian on an exponential. A parameter is (start, lower, upper), or (value,) if it is fixed."""
    path = path.with_suffix(".npy")
    np.save(path, masses)
    return "spectrum", {"path": str(path), "window": WINDOW, "parameters": parameters}
