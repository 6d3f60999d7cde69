"""How soon the inspector paints and answers, timed inside Chromium against a real JupyterLab."""

import contextlib
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks.timing import duration, print_table
from tests.browser.lab import Notebook, chromium, jupyter_server, open_tab

SETUP = """%load_ext gradscope
import time, numpy as np, gradscope as gs
from benchmarks.workloads import WORKLOADS

def traced(name, **sizes):
    "A trace, and the seconds that its backward pass took."
    loss_of, build = WORKLOADS[name]
    arrays, data = build(**sizes)
    params = {key: gs.tensor(array, requires_grad=True) for key, array in arrays.items()}
    with gs.trace(params) as t:
        loss = loss_of(np, params, data)
        start = time.perf_counter()
        loss.backward()
        return t, time.perf_counter() - start
"""
TRACES = {
    "12-layer transformer": 'traced("transformer", layers=12)',
    "100,000-op loop": 'traced("chain", ops=100_000)',
}
REPEATS = 5

# Milliseconds from an action to the frame after the first change of what `selector` shows.
TIMER = """async ([action, selector]) => {
    const shown = () => document.querySelector(selector)?.outerHTML;
    const before = shown();
    const changed = new Promise((resolve, reject) => {
        setTimeout(() => reject(new Error(`No answer to ${action}`)), 60000);
        const observer = new MutationObserver(() => shown() && shown() !== before && resolve(observer.disconnect()));
        observer.observe(document.body, { subtree: true, childList: true });
    });
    const start = performance.now();
    eval(action);
    await changed;
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now() - start;
}"""
RUN_CELL = (
    'jupyterapp.shell.currentWidget.content.activeCellIndex = 1; jupyterapp.commands.execute("notebook:run-cell")'
)
CLICK = """var shapes = document.querySelectorAll(".gs-op-node, .gs-group-node");
shapes[{}].dispatchEvent(new MouseEvent("click", {{bubbles: true}}))"""
SLIDE = """var slider = document.querySelector("{} [type=range]");
slider.value = Number(slider.min) + {};
slider.dispatchEvent(new Event("input"))"""


def measure(notebook, program):
    def seconds(action, selector):
        # Wait until the kernel and the page have nothing left to do.
        notebook.execute("pass")
        notebook.page.wait_for_timeout(300)
        return notebook.page.evaluate(TIMER, [action, selector]) / 1000

    def median(actions, selector):
        return statistics.median(seconds(action, selector) for action in actions)

    notebook.command("notebook:clear-all-cell-outputs")
    backward = statistics.median(float(notebook.execute(f"t, took = {program}; print(took)")) for _ in range(3))
    paint = seconds(RUN_CELL, ".gs-drawing [data-node]")
    notebook.execute("inspector.selection = None")
    click = median([CLICK.format(n % 2) for n in range(REPEATS)], ".gradscope-details")
    notebook.execute("inspector.selection = 'loss'")
    open_tab(notebook.page, "Clip")
    rows = ".gs-on-nodes", ".gs-on-parameters"
    return (
        paint,
        click,
        *(median([SLIDE.format(row, n / 5) for n in range(REPEATS)], ".gs-flow img") for row in rows),
        backward,
    )


def main():
    if (executable := shutil.which("chromium")) is None:
        print("\nThe inspector's benchmark needs chromium on PATH.")
        return
    with (
        tempfile.TemporaryDirectory() as home,
        jupyter_server(Path(home)) as server,
        chromium(executable) as browser,
        contextlib.closing(Notebook(browser, server)) as notebook,
    ):
        notebook.open(SETUP, "inspector = gs.inspect(t)\ninspector").run(0)
        rows = [(name, *map(duration, measure(notebook, program))) for name, program in TRACES.items()]
    header = "trace", "first paint", "click", "node threshold", "parameter threshold", "loss.backward()"
    print_table("The inspector in a browser", header, rows)


if __name__ == "__main__":
    main()
