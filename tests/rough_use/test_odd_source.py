"""Code with no source, with names that are not ASCII, or edited since it ran, through every analysis and view."""

import runpy

import pytest

import gradscope as gs

# matplotlib's own font has no Chinese, and says so in figures that a user asks for.
pytestmark = pytest.mark.filterwarnings("ignore:Glyph .* missing from font")

PROGRAM = """\
import numpy as np, gradscope as gs
权重 = gs.tensor([0.0, 1.0], requires_grad=True)
with gs.trace({"权重 θ": 权重}) as t:
    for _ in range(3):
        größe = 权重 * 权重; 根 = np.sqrt(größe)
    np.sum(根).backward()
"""


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "modèle.py"
    path.write_text(PROGRAM, encoding="utf-8")
    return path


def finding_after_every_view(t, folder):
    """The one finding of a trace, which its saved copy and its page must have too."""
    (finding,) = gs.diagnose(t)
    assert (finding.kind, finding.line, finding.param) == ("nan_gradient", 5, "权重 θ")
    assert gs.check_nodes(t).passed

    inspector = gs.inspect(t)
    assert list(inspector.findings) == [finding]
    inspector.close()
    assert gs.plot_flow(t).axes and gs.plot_graph(t).axes

    gs.save(t, folder / "résultat.gradscope")
    assert (
        repr(gs.diagnose(gs.load(folder / "résultat.gradscope"))[0]).splitlines()[1:] == repr(finding).splitlines()[1:]
    )
    gs.export_html(t, folder / "résultat.html")
    assert "nan_gradient" in (folder / "résultat.html").read_text(encoding="utf-8")
    return finding


def test_names_and_columns_are_in_characters(script, tmp_path):
    t = runpy.run_path(script)["t"]
    source = finding_after_every_view(t, tmp_path).source
    assert (source.variable, source.text[slice(*source.marked_columns)]) == ("根", "np.sqrt(größe)")
    assert len(t.nodes("größe")) == 3


def test_exec_has_lines_but_no_text(tmp_path):
    exec(PROGRAM, namespace := {})
    assert repr(finding_after_every_view(namespace["t"], tmp_path)).splitlines()[0] == "nan_gradient  <string> line 5"


@pytest.mark.parametrize(
    "edited",
    [PROGRAM.replace("    for _", "    权重 = 权重 * 1\n    for _"), "half = (written", ""],
    ids=["changed", "broken", "empty"],
)
def test_an_edited_file_lends_no_wrong_text(script, tmp_path, edited):
    t = runpy.run_path(script)["t"]
    script.write_text(edited, encoding="utf-8")
    finding = finding_after_every_view(t, tmp_path)
    assert (finding.file, finding.source.text) == (f"{script} (since edited)", "")


@pytest.mark.parametrize(
    ("edited", "line"), [(PROGRAM + "print(t)\n", 5), ("# Two new\n\n" + PROGRAM, 7)], ids=["below", "above"]
)
def test_an_edit_elsewhere_in_the_file_costs_nothing(script, edited, line):
    t = runpy.run_path(script)["t"]
    script.write_text(edited, encoding="utf-8")
    (finding,) = gs.diagnose(t)
    assert (finding.line, finding.source.variable) == (line, "根")
