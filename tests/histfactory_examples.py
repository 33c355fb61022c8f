"""Small HistFactory documents for the tests of the reader and the command line."""

import copy
import hashlib
import json


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def sample(name, data, *modifiers):
    return {"name": name, "data": data, "modifiers": list(modifiers)}


def workspace(channels, observed, *settings):
    return {
        "channels": [{"name": name, "samples": samples} for name, samples in channels.items()],
        "observations": [{"name": name, "data": data} for name, data in observed.items()],
        "measurements": [{"name": "main", "config": {"poi": "mu", "parameters": list(settings)}}],
        "version": "1.0.0",
    }


def signal(scale=1.0):
    return sample("signal", [6.0 * scale, 9.0 * scale], modifier("mu", "normfactor"))


def background_only():
    background = sample("top", [50.0, 30.0], modifier("shape", "shapesys", [4.0, 5.0]))
    return workspace({"SR": [background]}, {"SR": [55.0, 37.0]})


def with_signal():
    document = background_only()
    document["channels"][0]["samples"].append(signal())
    return document


def signal_patch(scale=1.0):
    return [{"op": "add", "path": "/channels/0/samples/1", "value": signal(scale)}]


def patchset():
    digest = hashlib.sha256(json.dumps(background_only(), sort_keys=True).encode()).hexdigest()
    return {
        "metadata": {"labels": ["mass"], "digests": {"sha256": digest}},
        "patches": [
            {"metadata": {"name": name, "values": [mass]}, "patch": signal_patch(scale)}
            for name, mass, scale in (("light", 100, 2.0), ("heavy", 200, 1.0))
        ],
        "version": "1.0.0",
    }


def every_modifier(*settings):
    """Two channels, out of order, that share a staterror and a shapefactor; one bin has no uncertainty."""
    channels = {
        "SR": [
            sample("signal", [6.0, 9.0], modifier("mu", "normfactor"), modifier("lumi", "lumi")),
            sample(
                "top",
                [50.0, 30.0],
                modifier("jes", "normsys", {"hi": 1.1, "lo": 0.85}),
                modifier("jes", "histosys", {"hi_data": [53.0, 29.0], "lo_data": [48.0, 32.0]}),
                modifier("stat", "staterror", [3.0, 2.0]),
            ),
            sample(
                "fakes",
                [8.0, 5.0],
                modifier("free", "shapefactor"),
                modifier("stat", "staterror", [1.0, 2.0]),
            ),
        ],
        "CR": [
            sample(
                "top",
                [20.0, 12.0],
                modifier("shape", "shapesys", [2.0, 0.0]),
                modifier("stat", "staterror", [1.0, 1.5]),
            ),
            sample(
                "fakes",
                [80.0, 60.0],
                modifier("free", "shapefactor"),
                modifier("stat", "staterror", [5.0, 4.0]),
            ),
        ],
    }
    lumi = {"name": "lumi", "auxdata": [1.02], "sigmas": [0.03], "inits": [1.0], "bounds": [[0.5, 1.5]]}
    return workspace(channels, {"SR": [72.0, 41.0], "CR": [110.0, 65.0]}, lumi, *copy.deepcopy(settings))


SETTINGS = {
    "defaults": [],
    "fixed at inits": [{"name": "jes", "inits": [1.4], "fixed": True}],
    "fixed bins": [{"name": "stat", "inits": [1.1, 0.9, 1.05, 0.97], "fixed": True}],
    "bounds": [{"name": "mu", "inits": [2.5], "bounds": [[2.0, 3.0]]}],
    "gaussian auxdata": [{"name": "jes", "auxdata": [-0.7]}],
    "sigmas": [{"name": "stat", "sigmas": [0.1, 0.2, 0.01, 0.03], "auxdata": [1.1, 0.9, 1.0, 1.02]}],
    "factors": [{"name": "shape", "factors": [50.0, 20.0], "auxdata": [60.0, 25.0]}],
    "released bin": [{"name": "shape", "fixed": False}, {"name": "free", "fixed": True}],
    "pruned parameter": [{"name": "gone", "fixed": True}],
}


def mutations(document, replacements):
    """Copies of `document` with one node replaced, or deleted, and a description of each."""

    def paths(node, path=()):
        children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
        for key, child in children:
            yield (*path, key)
            yield from paths(child, (*path, key))

    for path in paths(document):
        for replacement in (..., *replacements):
            parent = mutant = json.loads(json.dumps(document))
            for key in path[:-1]:
                parent = parent[key]
            if replacement is ...:
                del parent[path[-1]]
            else:
                parent[path[-1]] = replacement
            yield (path, replacement), mutant
