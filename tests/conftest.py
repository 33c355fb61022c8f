import functools
import json
import os
from pathlib import Path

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
