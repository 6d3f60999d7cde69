"""A real Jupyter kernel, used as people use one."""

import os
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

import gradscope as gs

PATIENCE = 120  # seconds
WIDGET = "application/vnd.jupyter.widget-view+json"
IMPORTS = "%load_ext gradscope\nimport numpy as np, gradscope as gs"
PARAMS = "w = gs.tensor([1.0, 2.0], requires_grad=True)"
FORWARD = "loss = np.sum(w * w)"
BACKWARD = "loss.backward()"
MODEL = """\
import numpy as np

class Layer:
    def forward(self, w):
        h = np.exp(w)
        return h

def loss_of(w):
    total = np.sum(Layer().forward(w))
    return total
"""
EDIT = """\
        # The first of these is 0.
        shifted = [
            w - 1 for _ in range(1)
        ]
        h = np.sqrt(shifted[0])
"""


class Kernel:
    def __init__(self, folder):
        self.folder = folder
        places = {"IPYTHONDIR": str(folder / "ipython"), "PYTHONPATH": str(Path(gs.__file__).parents[1])}
        self.manager, self.client = start_new_kernel(PATIENCE, cwd=folder, env=os.environ | places)

    def run(self, *cells):
        """Run cells, and return the last one's reply. Its outputs are left in `outputs`."""
        for cell in cells:
            self.outputs = []
            reply = self.client.execute_interactive(
                cell, timeout=PATIENCE, stop_on_error=False, output_hook=self._receive
            )["content"]
            assert reply["status"] == "ok" or cell is cells[-1], reply
        return reply

    def _receive(self, message):
        self.outputs.append(message["content"])
        if "interrupt me" in message["content"].get("text", ""):
            self.manager.interrupt_kernel()

    def widgets(self):
        return [output["data"]["text/plain"] for output in self.outputs if WIDGET in output.get("data", ())]

    def value(self, expression):
        reply = self.run(f"print({expression})")
        assert reply["status"] == "ok", reply
        return "".join(output.get("text", "") for output in self.outputs).strip()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("kernel"))
    yield kernel
    kernel.client.stop_channels()
    kernel.manager.shutdown_kernel(now=True)


@pytest.fixture
def kernel(running):
    """Every test runs the first cells again, so the extension is loaded many times."""
    assert running.run(IMPORTS, PARAMS)["status"] == "ok"
    return running


def test_loading_again_still_shows_one_widget_each(kernel):
    kernel.run(IMPORTS, "%reload_ext gradscope", f"%%gradscope\n{FORWARD}\n{BACKWARD}")
    assert kernel.widgets() == ["<Inspector: 3 nodes, 1 parameter, 1 backward pass>"]
    kernel.run("gs.GradientDebugger([w])")
    assert kernel.widgets() == ["<Dashboard: 0 steps, 0 findings>"]


def test_a_traced_cell_run_again_shows_its_own_gradient_and_its_new_number(kernel):
    cell = f"%%gradscope\n{FORWARD}\n{BACKWARD}"
    number = kernel.run(cell, cell, cell)["execution_count"]
    assert kernel.value("_trace.gradient('w'), w.grad") == "[2. 4.] [ 6. 12.]"
    assert kernel.value("_trace.node('loss').source") == f"In[{number}] line 2"


def test_backward_run_again_adds_up_until_the_update_has_run(kernel):
    kernel.run(FORWARD, BACKWARD, BACKWARD)
    assert kernel.value("w.grad") == "[4. 8.]"
    reply = kernel.run("w.data -= 1", BACKWARD)
    assert reply["ename"] == "AutogradError" and "updated since" in reply["evalue"]
    kernel.run("w.zero_grad()", FORWARD, BACKWARD)
    assert kernel.value("w.grad") == "[0. 2.]"


def test_parameters_made_again_after_the_forward_cell_are_reported_as_disconnected(kernel):
    kernel.run(FORWARD, PARAMS, f"%%gradscope {{'w': w}}\n{BACKWARD}")
    assert (
        kernel.value("[(finding.kind, finding.param) for finding in gs.diagnose(_trace)]") == "[('disconnected', 'w')]"
    )


def test_an_old_trace_outlives_later_cells(kernel):
    kernel.run(
        f"with gs.trace({{'w': w}}) as t:\n    {FORWARD}\n    {BACKWARD}", "w.data -= 1", FORWARD, BACKWARD, PARAMS, "t"
    )
    assert len(kernel.widgets()) == 1
    assert kernel.value("t.value('w'), t.gradient('w'), gs.check_nodes(t).status") == "[1. 2.] [2. 4.] pass"


def test_the_stop_button_during_backward_closes_the_trace_and_loses_nothing(kernel):
    slow_once = """
import time
pauses = [0.01] * 10_000
def hook(grad):
    if pauses:
        print("interrupt me", flush=True)
    while pauses:
        time.sleep(pauses.pop())
"""
    reply = kernel.run(slow_once, f"%%gradscope\nloss = np.sum(gs.watch(w * w, 'squares', hook=hook))\n{BACKWARD}")
    assert (reply["ename"], kernel.value("w.grad")) == ("KeyboardInterrupt", "None")
    kernel.run("pauses.clear()", BACKWARD, "%gradscope")
    assert kernel.value("w.grad, _trace.gradient('w')") == "[2. 4.] [2. 4.]"


def test_after_autoreload_each_trace_has_its_own_lines_or_none(kernel):
    path = kernel.folder / "model.py"
    path.write_text(MODEL)
    cell = "with gs.trace() as {}:\n    model.loss_of(w).backward()"
    kernel.run("%load_ext autoreload\n%autoreload 2\nimport model", cell.format("unread"), cell.format("before"))
    assert kernel.value("before.node('h').source.text") == "h = np.exp(w)"

    path.write_text(MODEL.replace("        h = np.exp(w)\n", EDIT))
    later = path.stat().st_mtime + 10
    os.utime(path, (later, later))
    kernel.run(cell.format("after"))
    assert kernel.value("gs.diagnose(after)[0].source.text") == "h = np.sqrt(shifted[0])"
    assert kernel.value("[node.line for node in after.nodes()[1:]]") == "[7, 9, 13]"
    assert kernel.value("before.node('h').source.text") == "h = np.exp(w)"
    assert kernel.value("unread.node(1).source, unread.node(1).name") == f"{path} (since edited) line 5 None"
    assert kernel.run("%autoreload 0", "unread")["status"] == "ok" and len(kernel.widgets()) == 1
