"""Imports point down the layers."""

import ast
from pathlib import Path

import pytest

import hepfit

PACKAGE = Path(hepfit.__file__).parent
LAYERS = ["core", "engine", "pdfs", "model", "calculators", "studies", "io", "workspace", "plot", "cli", "__main__"]
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path != PACKAGE / "__init__.py"]


def _imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield node.module.split(".")
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    forbidden = set(LAYERS[LAYERS.index(layer) + 1 :]) | ({"model", "pdfs"} if layer == "calculators" else set())
    paths = [path for path in MODULES if path.relative_to(PACKAGE).parts[0].removesuffix(".py") == layer]
    imports = [(path.name, name) for path in paths for name in _imports(path)]
    assert [entry for entry in imports if entry[1][0] == "hepfit" and forbidden & set(entry[1][1:2])] == []
    assert layer == "plot" or [entry for entry in imports if entry[1][0] == "matplotlib"] == []


def test_every_module_is_in_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in MODULES} <= set(LAYERS)
