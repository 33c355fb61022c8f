import copy
import hashlib
import json

import jsonpatch
import pytest
from histfactory_examples import background_only, mutations, patchset, signal_patch, with_signal

import hepfit as hf
from hepfit.io import patches
from hepfit.io.patches import apply_patch
from hepfit.workspace import WorkspaceLoader


def test_operations_match_jsonpatch_and_change_neither_input():
    document = {"a": [{"x": [1]}, {"x": [2]}, {"x": [3]}], "b/c": {"d": 1}}
    patch = [
        {"op": "move", "from": "/a/0", "path": "/a/1/x/-"},
        {"op": "add", "path": "/new", "value": {"list": [1]}},
        {"op": "add", "path": "/new/list/0", "value": 0},
        {"op": "copy", "from": "/a/0", "path": "/twin"},
        {"op": "replace", "path": "/twin/x/0", "value": 7},
        {"op": "remove", "path": "/b~1c/d"},
        {"op": "test", "path": "/a/0/x", "value": [2]},
    ]
    before = copy.deepcopy((document, patch))
    assert apply_patch(document, patch) == jsonpatch.apply_patch(*copy.deepcopy(before))
    assert (document, patch) == before


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "add", "path": "/channels/5/samples/0", "value": 1},
        {"op": "add", "path": "/channels/0x/samples", "value": 1},
        {"op": "add", "path": "/channels/-/samples", "value": 1},
        {"op": "add", "path": "/version/0/0", "value": 1},
        {"op": "add", "path": "channels", "value": 1},
        {"op": "add", "path": "/channels/0"},
        {"op": "remove", "path": "/channels/-"},
        {"op": "remove", "path": ""},
        {"op": "replace", "path": "/absent", "value": 1},
        {"op": "move", "from": "/channels", "path": "/channels/0"},
        {"op": "move", "from": "/channels/-", "path": "/other"},
        {"op": "copy", "path": "/other"},
        {"op": "test", "path": "/version", "value": "2"},
        {"op": "append", "path": "/channels"},
        "add",
    ],
)
def test_bad_operation_names_file_and_position(tmp_path, operation):
    (tmp_path / "p.json").write_text(json.dumps([*signal_patch(), operation]))
    with pytest.raises(hf.FormatError, match=r"p\.json: operation 2: "):
        hf.Workspace.load(background_only(), patches=tmp_path / "p.json")


def test_bad_content_of_a_patch_names_the_patch():
    with pytest.raises(hf.HepfitError, match="with patch 1: channel 'SR': sample 'signal': bin 1"):
        hf.Workspace.load(background_only(), patches=[signal_patch(float("nan"))])


def test_doubling_copies_are_cut_off(monkeypatch):
    monkeypatch.setattr(patches, "_MOST_COPIED_BYTES", 2**12)
    with pytest.raises(hf.FormatError, match="copies more than"):
        apply_patch({"a": [1]}, [{"op": "copy", "from": "/a", "path": "/a/-"}] * 60)


def test_signals_of_one_loader_are_independent():
    loader = WorkspaceLoader(background_only(), patchset=patchset())
    yields = [loader.load(name).model().yields()["SR"]["signal"].tolist() for name in ("light", "heavy", "light")]
    assert yields == [[12, 18], [6, 9], [12, 18]]


def test_signal_that_changes_a_background_leaves_the_next_alone():
    document = patchset()
    document["patches"][0]["patch"].append({"op": "replace", "path": "/channels/0/samples/0/data/0", "value": 7})
    loader = WorkspaceLoader(background_only(), patchset=document)
    tops = [loader.load(name).model().yields()["SR"]["top"][0] for name in ("heavy", "light", "heavy")]
    assert tops == [50, 7, 50]


def test_patches_follow_the_signal():
    change = [{"op": "replace", "path": "/channels/0/samples/1/data/0", "value": 1}]
    ws = hf.Workspace.load(background_only(), patchset=patchset(), signal="heavy", patches=[change])
    assert ws.model().yields()["SR"]["signal"].tolist() == [1, 9]


def test_every_digest_must_match():
    document = patchset()
    document["metadata"]["digests"]["md5"] = hashlib.md5(
        json.dumps(background_only(), sort_keys=True).encode()
    ).hexdigest()
    assert hf.Workspace.load(background_only(), patchset=document, signal="light").model().poi == "mu"
    with pytest.raises(hf.FormatError, match="another workspace: the sha256"):
        hf.Workspace.load(with_signal(), patchset=document, signal="light")
    document["metadata"]["digests"]["md5"] = "0" * 32
    with pytest.raises(hf.FormatError, match="another workspace: the md5"):
        hf.Workspace.load(background_only(), patchset=document, signal="light")


def test_unknown_and_repeated_signals():
    with pytest.raises(hf.FormatError, match="choose from 'light', 'heavy'"):
        hf.Workspace.load(background_only(), patchset=patchset(), signal="medium")
    document = patchset()
    document["patches"] *= 2
    with pytest.raises(hf.HepfitError, match="'light' is repeated"):
        hf.PatchSet(document)


def test_mutated_patchset_is_refused_or_changes_nothing():
    ws = hf.Workspace.load(with_signal())
    expected = ws.model().nll(ws.data())
    for change, mutant in mutations(patchset(), [None, True, "text", [], {}, [[1.0]], 10**400]):
        try:
            model = hf.Workspace.load(background_only(), patchset=mutant, signal="heavy").model()
        except hf.HepfitError:
            continue
        assert model.nll(ws.data()) == expected, change
