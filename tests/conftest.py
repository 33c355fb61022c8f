import json
import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def corpus():
    """The folder of published likelihoods and open data, which is not part of the project."""
    if not os.environ.get("HEPFIT_CORPUS"):
        pytest.skip("HEPFIT_CORPUS is not set")
    return Path(os.environ["HEPFIT_CORPUS"])


@pytest.fixture(scope="session")
def references(corpus):
    return json.loads((corpus / "references.json").read_bytes())
