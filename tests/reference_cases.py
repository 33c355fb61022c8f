"""The reference values in data/, each with its definition, origin and tolerance."""

import json
from pathlib import Path

import numpy as np
import pytest


def load(name):
    return json.loads((Path(__file__).parent / "data" / f"{name}.json").read_bytes())


def counting_cases(method):
    """Parametrise a test's `case` over the cases of one method."""
    cases = [case for case in load("counting") if case["method"] == method]
    assert cases, f"data/counting.json has no cases of {method}"
    return pytest.mark.parametrize("case", cases, ids=[case["id"] for case in cases])


def assert_matches(case, **found):
    tolerance = case["tolerance"]
    for key, value in found.items():
        expected = case["expected"][key]
        np.testing.assert_allclose(value, expected, rtol=tolerance["rel"], atol=tolerance["abs"], err_msg=key)
