import gzip
import json
import math

import pytest
from histfactory_examples import SETTINGS, every_modifier, modifier, mutations, sample, with_signal, workspace

import hepfit as hf
from hepfit.io import files

# pyhf 0.7.6: twice_nll at the starting values and at the minimum.
PYHF = {
    "defaults": (17.52151733, 14.716402),
    "fixed at inits": (19.24075355, 16.216179),
    "fixed bins": (22.81471665, 22.181732),
    "bounds": (21.63170607, 16.645713),
    "gaussian auxdata": (18.01151733, 15.444893),
    "sigmas": (17.6194261, 13.428273),
    "factors": (23.11098638, 18.473985),
    "released bin": (17.52151733, 15.887603),
    "pruned parameter": (17.52151733, 14.716402),
}


@pytest.mark.parametrize("case", SETTINGS)
def test_likelihood_matches_pyhf(case):
    ws = hf.Workspace.load(every_modifier(*SETTINGS[case]))
    at_start, at_minimum = PYHF[case]
    assert 2 * ws.model().nll(ws.data()) == pytest.approx(at_start, abs=1e-7)
    assert 2 * ws.model().fit(ws.data()).nll == pytest.approx(at_minimum, abs=1e-5)


def test_shared_staterror_keeps_its_bins_apart_and_shapefactor_shares_them():
    groups = hf.Workspace.load(every_modifier()).model().groups
    assert {name: len(members) for name, members in groups.items()} == {"stat": 4, "free": 2, "shape": 2}


def test_only_physical_bounds_are_implied():
    parameters = hf.Workspace.load(every_modifier()).model().parameters
    bounds = [parameters[name].bounds for name in ("mu", "free[0]", "stat[0]", "shape[0]", "jes")]
    assert bounds == [(lower, math.inf) for lower in (0, 0, 1e-10, 1e-10, -math.inf)]


def test_default_upper_bound_does_not_become_the_answer():
    ws = hf.Workspace.load(workspace({"SR": [sample("s", [2], modifier("mu", "normfactor"))]}, {"SR": [50]}))
    assert ws.model().fit(ws.data()).values["mu"] == pytest.approx(25)


def test_per_bin_modifier_is_a_poi_only_if_it_has_one_bin():
    def load(counts):
        return hf.Workspace.load(
            workspace({"SR": [sample("s", counts, modifier("mu", "shapefactor"))]}, {"SR": counts})
        )

    assert load([2]).model().poi == "mu[0]"
    with pytest.raises(hf.ModelError, match="has a value for each bin"):
        load([2, 3]).model()


def test_absent_poi_is_an_error_unless_waived():
    document = with_signal()
    document["measurements"][0]["config"]["poi"] = "nu"
    ws = hf.Workspace.load(document)
    with pytest.raises(hf.ModelError, match="'nu' is absent"):
        ws.model()
    assert ws.absent_pois == {"main": "nu"}
    assert ws.model(require_poi=False).poi is None
    assert ws.model(poi="mu").poi == "mu"


def refusal(path):
    with pytest.raises(hf.HepfitError) as caught:
        hf.Workspace.load(path)
    message = str(caught.value)
    assert message.startswith(f"{path}: ")
    assert "\n" not in message
    return message


def refusal_of(document, folder):
    (folder / "ws.json").write_text(json.dumps(document))
    return refusal(folder / "ws.json")


NOT_NUMBERS = [math.nan, math.inf, "3", None, True, [1.0], {}, pytest.param(10**400, id="huge")]


@pytest.mark.parametrize("bad", NOT_NUMBERS)
@pytest.mark.parametrize("where", ["yield", "histosys", "staterror"])
def test_bad_number_names_channel_sample_and_bin(tmp_path, where, bad):
    document = every_modifier()
    top = document["channels"][0]["samples"][1]
    arrays = {
        "yield": top["data"],
        "histosys": top["modifiers"][1]["data"]["lo_data"],
        "staterror": top["modifiers"][2]["data"],
    }
    arrays[where][1] = bad
    message = refusal_of(document, tmp_path)
    assert "channel 'SR': sample 'top'" in message
    assert "bin 2 of 2" in message


@pytest.mark.parametrize("bad", [*NOT_NUMBERS, -1])
def test_bad_count_names_channel_and_bin(tmp_path, bad):
    document = every_modifier()
    document["observations"][1]["data"][0] = bad
    assert "channel 'CR': bin 1 of 2" in refusal_of(document, tmp_path)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (sample("top", [1, 2]), "sample name 'top' is repeated"),
        (sample("x", [1, 2, 3]), "sample 'x' has 3 bins"),
        (sample("x", [1, -200]), "bin 2 of 2 (index 1): the total yield is negative"),
        (sample("x", [1, 2], modifier("e", "staterror", [1])), "has 1 bins, expected 2"),
        (sample("x", [1, 2], modifier("e", "shapesys", [1, -1])), "uncertainty is negative"),
        (sample("x", [1, 2], modifier("shape", "shapesys", [1, 1])), "'shape' is already used"),
        (sample("x", [1, 2], modifier("mu", "normsys", {"hi": 2, "lo": 1})), "cannot share a parameter"),
        (sample("x", [1, 2], modifier("n", "normsys", {"hi": 2, "lo": 0})), "must be positive"),
        (sample("x", [1, 2], modifier("n", "normsyst")), "no modifier type named 'normsyst'"),
        (sample("x", [1, 2], modifier("n", "normfactor", 2)), "takes null"),
    ],
)
def test_bad_sample(tmp_path, extra, cause):
    document = with_signal()
    document["channels"][0]["samples"].append(extra)
    message = refusal_of(document, tmp_path)
    assert "channel 'SR'" in message
    assert "'x'" in message or "'top'" in message
    assert cause in message


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"name": "mu", "inits": [1, 2]}, "has 2 entries, expected 1"),
        ({"name": "mu", "inits": [20], "bounds": [[0, 10]]}, "outside the bounds"),
        ({"name": "mu", "bounds": [[5, 0]]}, "not below the upper bound"),
        ({"name": "mu", "bounds": [["0", "5"]]}, "must be a number"),
        ({"name": "mu", "bounds": ["05"]}, "list of pairs"),
        ({"name": "mu", "fixed": "false"}, "must be true or false"),
        ({"name": "mu", "fix": True}, "unknown key 'fix'"),
        ({"name": "mu", "sigmas": [1]}, "no constraint"),
        ({"name": "jes", "sigmas": [0]}, "must be positive"),
        ({"name": "shape", "auxdata": [-1, 1]}, "negative"),
    ],
)
def test_bad_setting(tmp_path, setting, cause):
    message = refusal_of(every_modifier(setting), tmp_path)
    assert f"measurement 'main': parameter {setting['name']!r}" in message
    assert cause in message


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("ws.json", b"", "is empty"),
        ("ws.json", b'{\n"channels": [,]}', "line 2 column 14"),
        ("ws.json", b'{"a": 1, "a": 2}', "'a' twice"),
        ("ws.json", b"\x80\x81\x82\x83", "not valid JSON"),
        ("ws.json", b"[]", "is a patch"),
        ("ws.json", b"3", "expected an object"),
        pytest.param("ws.json", b"[" * 200_000, "nested too deeply", id="deep"),
        pytest.param("ws.json", b"9" * 10_000, "not valid JSON", id="digits"),
        ("ws.json.gz", b"{}", "cannot be read"),
        pytest.param("ws.json.gz", gzip.compress(b"{}" * 50)[:-9], "cannot be read", id="truncated"),
    ],
)
def test_unreadable_file(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name)


def test_gzip_bomb_is_cut_off(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_DOCUMENT", 2**20)
    (tmp_path / "ws.json.gz").write_bytes(gzip.compress(b" " * 2**22))
    assert "larger than the limit of 1 MiB" in refusal(tmp_path / "ws.json.gz")


def test_gzip_and_utf16_give_the_same_model(tmp_path):
    (tmp_path / "ws.json.gz").write_bytes(gzip.compress(json.dumps(every_modifier()).encode("utf-16")))
    ws = hf.Workspace.load(tmp_path / "ws.json.gz")
    assert 2 * ws.model().nll(ws.data()) == pytest.approx(PYHF["defaults"][0])


def survivors(replacements):
    """The mutations that load and fit. Any failure but a HepfitError escapes."""
    document = every_modifier(*SETTINGS["factors"], *SETTINGS["fixed at inits"])
    for change, mutant in mutations(document, replacements):
        try:
            ws = hf.Workspace.load(mutant)
            ws.model().fit(ws.data())
        except hf.HepfitError:
            continue
        yield change


def test_no_wrong_type_gets_a_number():
    for path, replacement in survivors([None, True, "text", [], {}, [[1.0]], math.nan, 10**400]):
        if replacement is not ...:
            legal = {"name": "text", "fixed": True, "data": None, "modifiers": []}
            assert legal[path[-1]] == replacement, path
