"""Files that users have saved must open for good.

When a change breaks a test here, raise the version, teach the reader the old form, and run write_files.py.
"""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradscope as gs
from gradscope.storage.archive import VERSION
from gradscope.storage.records import RECORDS

FILES = Path(__file__).parent / "files"

every_version = pytest.mark.parametrize("version", range(1, VERSION + 1))


def opened(version, name):
    return gs.load(FILES / f"v{version}-{name}.gradscope")


@every_version
def test_a_trace(version):
    t = opened(version, "trace")
    (finding,) = [finding for finding in gs.diagnose(t) if finding.kind == "wrong_gradient"]
    cubed = t.node("cubed")
    assert (finding.node, finding.file) == (cubed.id, "tests/storage/write_files.py")
    assert (cubed.op, cubed.source.text.strip()) == ("cube", "cubed = cube(w)")
    assert "größe" in cubed.scope
    assert t.value(t.nodes("rows")[-1]).tolist() == [[1, 8, 8], [2, 16, 16]]
    assert t.gradient("w").tolist() == gs.replay(t).gradient("w").tolist() == [-20, -640, -640]
    assert [check.node for check in gs.check_nodes(t).failed] == [cubed.id]
    assert len(t.clipping) == len({type(clip) for clip in t.node_clips.values()}) == 7


@every_version
def test_a_debugger(version):
    run = opened(version, "debugger")
    assert [(finding.kind, finding.steps) for finding in run.findings] == [("spike", [12]), ("nan_gradient", [15])]
    assert (list(run.traces), run.first_failure) == ([15, 18, 19], run.trace_at(15))
    assert "np.sqrt(hidden @ hidden)" in repr(gs.diagnose(run.first_failure))
    assert_allclose(gs.replay(run.trace_at(19)).gradient("w"), [0.6, 0.8])

    first = run.history.to_dataframe().iloc[0].to_dict()
    expected = {"name": "w", "loss": 5, "norm": 1, "mean": 0.7, "std": 0.1, "min": 0.6, "max": 0.8, "size": 2}
    assert {column: first[column] for column in expected} == pytest.approx(expected)
    assert first["update_ratio"] == pytest.approx(0.02)
    assert run.history.histogram("w", 0).shares.sum() == 1
    assert (run.history[12].clipped_norm, run.history[15].skipped) == (pytest.approx(1.5), True)
    assert (run.clipper.stats.total_clip_calls, run.clipper.stats.total_clipped) == (19, 1)
    assert run.record({"w": np.ones(2)}).clipping.threshold == pytest.approx(1.5 * (1 + 0.05 * 0.9**6))


@pytest.mark.cpu_only
@every_version
def test_the_views(version, tmp_path):
    from gradscope.widgets.dashboard import Dashboard

    page = gs.export_html(opened(version, "trace"), tmp_path / "page.html")
    assert "cubed = cube(w)" in page.read_text(encoding="utf-8")
    dashboard = Dashboard(run := opened(version, "debugger"))
    assert dashboard.inspect(15).trace is run.first_failure
    dashboard.close()


@every_version
def test_every_op_replays_and_runs_forward_as_it_did(version):
    t = opened(version, "ops")
    replayed = gs.replay(t)
    assert len({node.op for node in t.nodes()}) > 100
    for node in t.nodes():
        if node.op == "leaf" and t.gradient(node) is not None:
            assert_allclose(replayed.gradient(node.id), t.gradient(node), 1e-5, 1e-7, err_msg=node.source.text)
    assert not gs.check_nodes(t, config=gs.GradCheckConfig.fast()).failed


def test_the_records_have_the_documented_fields():
    """A field that comes, goes or is renamed changes the format."""
    manual = (Path(__file__).parents[2] / "docs" / "file-format.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \|(.*)\|$", manual.partition("| Record | Fields |")[2], re.MULTILINE)
    assert {name: re.findall(r"`(\w+)`", fields) for name, fields in rows} == {
        name: list(getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)])
        for name, cls in RECORDS.items()
    }
