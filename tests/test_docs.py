"""The examples in the README and the manual run, and their links lead somewhere."""

import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def _examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if _examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    plt.switch_backend("Agg")
    shutil.copytree(ROOT / "tutorials", tmp_path / "tutorials")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    try:
        exec(compile("\n".join(_examples(page)), str(page), "exec"), namespace)
    finally:
        plt.close("all")
    assert "hf" in namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_exist(page):
    targets = re.findall(r'(?:\]\(|src=")([\w./-]+\.\w+)', page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
