"""Scripts, the plain REPL and terminal IPython, each in a process of its own: text, and no widgets."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import gradscope as gs

PROGRAM = """\
import sys, numpy as np, gradscope as gs
w = gs.tensor([0.0, 1.0], requires_grad=True)
with gs.trace({"w": w}) as t:
    root = np.sqrt(w * w)
    np.sum(root).backward()

debugger = gs.GradientDebugger({"w": w}, on_nonfinite="skip")
w.zero_grad()
with debugger.step():
    np.sum(np.sqrt(w)).backward()

print(t, gs.diagnose(t), gs.check_nodes(t), debugger, debugger.findings, sep="\\n")
print("widgets:", "ipywidgets" in sys.modules)
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments, typed=""):
        # Messages must survive a console that knows only ASCII.
        settings = {
            "IPYTHONDIR": str(tmp_path),
            "PYTHONPATH": str(Path(gs.__file__).parents[1]),
            "PYTHONIOENCODING": "ascii",
        }
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, input=typed, cwd=tmp_path, env=os.environ | settings, text=True, capture_output=True
        )
        assert done.returncode == 0 and "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
        for expected in ("<TracerContext", "GradCheckResult: pass", "<GradientDebugger: 1 step", "widgets: False"):
            assert expected in done.stdout
        return done.stdout

    return run


def test_a_script(python, tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    assert "train.py line 4:  root = np.sqrt(w * w)" in python("train.py")


def test_the_plain_repl_has_line_numbers_if_no_source(python):
    (headline,) = [line for line in python("-i", "-q", typed=PROGRAM).splitlines() if line.startswith("nan_gradient")]
    assert " line 2" in headline


def test_terminal_ipython_prints_the_diagnosis_for_the_magics(python):
    printed = python(
        "-m", "IPython", "--no-banner", "--simple-prompt", "--ext=gradscope", typed=PROGRAM + "%gradscope\n"
    )
    after_the_fact = printed.partition("widgets: False")[2]
    assert "inf_gradient  In[" in after_the_fact and "line 2:  np.sum(np.sqrt(w)).backward()" in after_the_fact


def test_terminal_ipython_shows_an_inspector_as_its_findings(python):
    printed = python("-m", "IPython", "--no-banner", "--simple-prompt", typed=PROGRAM + "gs.inspect(t)\n")
    shown = printed.partition("widgets: False")[2]
    assert "<Inspector: 4 nodes" in shown and "nan_gradient  In[" in shown
    assert "the graph and its gradient flow" not in shown
