"""The Python blocks of each page run, in order, in IPython."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import gradscope as gs
from gradscope import errors

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNER = r"""
import sys
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for block in sys.stdin.read().split("\0"):
    shell.run_cell(block, store_history=True).raise_error()
"""


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    run = subprocess.run(
        [sys.executable, "-c", RUNNER], input="\0".join(blocks(page)), text=True, capture_output=True, cwd=tmp_path
    )
    assert run.returncode == 0, run.stdout[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(((?:\w|\.\.)[\w./-]*\.\w+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name_and_error():
    reference = (ROOT / "docs" / "api.md").read_text()
    names = [*gs.__all__, *(name for name in vars(errors) if name.endswith("Error"))]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []
