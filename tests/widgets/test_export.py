import json
import re
from pathlib import Path

import numpy as np
import pytest

import gradscope as gs
from tests import programs


def exported(obj, tmp_path):
    page = gs.export_html(obj, tmp_path / "report.html").read_text(encoding="utf-8")
    return page, json.loads(re.search(r'id="gradscope-data">(.*?)</script>', page)[1])


def test_a_small_trace_is_whole_and_has_no_path_address_or_other_source(tmp_path):
    t = programs.mlp()
    page, data = exported(t, tmp_path)
    assert sorted(map(int, data["trace"]["nodes"])) == [node.id for node in t.nodes()]
    assert str(Path(programs.__file__).parent) not in page
    assert "X = rng.normal" not in page
    assert re.findall(r"https?://[^\"]*", page) == ["http://www.w3.org/2000/svg"]


def test_names_cannot_end_the_script(tmp_path):
    page, data = exported(programs.awkward_names(), tmp_path)
    assert "<img" not in page and page.count("</script>") == 2
    assert programs.AWKWARD in [entry["label"] for entry in data["trace"]["index"]["entries"]]


def test_a_large_trace_gives_a_small_file_that_says_what_it_lacks(tmp_path):
    page, data = exported(programs.rnn(3000), tmp_path)
    assert len(page) < 1e6
    assert "leaves out the details of" in data["trace"]["overview"][0]["text"]


def test_a_debugger_exports_its_history_and_first_failure(tmp_path):
    w = gs.tensor([1.0], requires_grad=True)
    debugger = gs.GradientDebugger({"w": w}, on_nonfinite="skip")
    assert "trace" not in exported(debugger, tmp_path)[1]
    for shift in (0.0, 1.0, 0.5):
        with debugger.step():
            np.sum(np.sqrt(w - shift)).backward()
        w.zero_grad()
    _, data = exported(debugger, tmp_path)
    assert "step 1, the first failure" in data["run"][-1]["text"]
    assert data["trace"]["summary"]["title"] == "loss = 0"


def test_anything_else_is_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(TypeError, match="a trace or a GradientDebugger"):
        gs.export_html({}, tmp_path / "report.html")
    assert not list(tmp_path.iterdir())
