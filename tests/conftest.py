import contextlib
import functools
import io
import json
import os
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import hepfit as hf


@pytest.fixture(scope="session")
def corpus():
    """The folder of published likelihoods and open data, which is not part of the project."""
    if not os.environ.get("HEPFIT_CORPUS"):
        pytest.skip("HEPFIT_CORPUS is not set")
    return Path(os.environ["HEPFIT_CORPUS"])


@pytest.fixture(scope="session")
def references(corpus):
    return json.loads((corpus / "references.json").read_bytes())


@pytest.fixture(scope="session")
def published(corpus, references):
    """Gives the model, the data and the reference answers of a HistFactory likelihood in the corpus."""

    @functools.cache
    def load(name):
        reference = references["histfactory"][name]
        patchset = corpus / reference["patchset"] if "patchset" in reference else None
        workspace = hf.Workspace.load(corpus / reference["workspace"], patchset=patchset, signal=reference.get("patch"))
        return workspace.model(), workspace.data(), reference

    return load


@pytest.fixture(scope="session")
def tutorial(tmp_path_factory):
    """Runs a tutorial once, and gives its variables, its printed text and its working directory."""

    @functools.cache
    def once(script):
        plt.switch_backend("Agg")
        directory, output = tmp_path_factory.mktemp("tutorial"), io.StringIO()
        with contextlib.chdir(directory), contextlib.redirect_stdout(output):
            variables = runpy.run_path(str(Path(__file__).parents[1] / "tutorials" / script), run_name="__main__")
        plt.close("all")
        return variables, output.getvalue(), directory

    return once


@pytest.fixture
def offscreen():
    plt.switch_backend("Agg")
    yield
    plt.close("all")
