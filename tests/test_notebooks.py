"""The state in which notebooks are saved. nbval runs them, but passes a cell that was saved without being run."""

import json
import re
from pathlib import Path

import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
MAX_BYTES = 1_000_000
MACHINE_PATH = re.compile(r"(?<![\w.<:/])/[\w.-]+/[\w.-]+|\b[A-Z]:\\|site-packages|ipykernel_\d+")


@pytest.fixture(params=NOTEBOOKS, ids=lambda path: path.stem)
def path(request):
    return request.param


def cells(path, kind):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


def outputs(path):
    return [output for cell in cells(path, "code") for output in cell.outputs]


def test_the_tutorials_are_numbered_from_one():
    assert [int(path.name[:2]) for path in NOTEBOOKS] == list(range(1, 8))


def test_every_cell_was_run_once_and_in_order(path):
    counts = [cell.execution_count for cell in cells(path, "code")]
    assert counts and counts == list(range(1, len(counts) + 1))


def test_no_cell_raised(path):
    assert [output.ename for output in outputs(path) if output.output_type == "error"] == []


def test_no_warning_is_saved(path):
    assert [output.text for output in outputs(path) if output.get("name") == "stderr"] == []


def test_no_cell_is_exempt_from_nbval(path):
    marks = [cell.source + json.dumps(cell.metadata) for cell in cells(path, "code")]
    assert [mark for mark in marks if re.search("nbval|raises-exception", mark, re.IGNORECASE)] == []


def test_no_path_of_the_machine_is_saved(path):
    texts = [cell.source for cell in cells(path, "code")]
    for output in outputs(path):
        texts += [output.get("text", "")]
        texts += [text for kind, text in output.get("data", {}).items() if kind.startswith("text/")]
    assert MACHINE_PATH.findall("\n".join(texts)) == []


def test_it_is_small_and_holds_no_widget_state(path):
    assert path.stat().st_size < MAX_BYTES
    assert "widgets" not in nbformat.read(path, 4).metadata


def test_its_links_lead_somewhere(path):
    text = "\n".join(cell.source for cell in cells(path, "markdown"))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [target for target in targets if not (path.parent / target).exists()] == []
