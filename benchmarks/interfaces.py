"""The rest of the public interface on a small and a large input: the import, analyses, views, files and magics."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from IPython.core.interactiveshell import InteractiveShell

import gradscope as gs
from benchmarks.steps import plain
from benchmarks.timing import duration, print_table
from benchmarks.workloads import WORKLOADS

MODELS = {
    "small mlp": ("mlp", {"sizes": (20, 30, 30, 5), "batch": 16}),
    "12-layer transformer": ("transformer", {"layers": 12, "d": 96, "heads": 4, "seq": 48, "batch": 4}),
    "3,000-step rnn": ("rnn", {"steps": 3000, "batch": 4, "n_in": 8, "hidden": 16}),
}
REPEATS = 3


def import_seconds(folder):
    """NumPy's import and then ours, from cached bytecode, as in an installed package."""
    timed = "start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
    program = "; ".join(["import time", timed.format("numpy"), timed.format("gradscope")])
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder)}
    runs = [subprocess.check_output([sys.executable, "-c", program], env=environment).split() for _ in range(11)]
    return np.array(runs[1:], float).mean(axis=0)


def jobs(folder, shell):
    """Each takes a fresh trace, so that nothing is served from an earlier job's cache."""
    return {
        "`t.flow()`": lambda t: t.flow(),
        "`t.graph`": lambda t: t.graph,
        "`t.node(name)`": lambda t: t.nodes("h"),
        "`gs.replay`, clipped": lambda t: gs.replay(t, clip=gs.GlobalNorm(1e-3)),
        "`gs.diagnose`": gs.diagnose,
        "`gs.plot_flow`, to PNG": lambda t: gs.plot_flow(t).savefig(io.BytesIO()),
        "`gs.plot_graph`, to PNG": lambda t: gs.plot_graph(t).savefig(io.BytesIO()),
        "`gs.inspect`": lambda t: gs.inspect(t).close(),
        "`gs.export_html`": lambda t: gs.export_html(t, folder / "trace.html"),
        "`gs.save`": lambda t: gs.save(t, folder / "trace"),
        "`gs.load`": lambda t: gs.load(folder / "trace"),
        "`%gradscope`, as text": lambda t: shell.run_line_magic("gradscope", ""),
        "`%%gradscope`, as text": lambda t: shell.run_cell_magic("gradscope", "", "step();"),
    }


def mean_on_fresh_traces(job, step):
    spent = []
    for _ in range(REPEATS + 1):
        with gs.trace(step.params) as t:
            step()
        with contextlib.redirect_stdout(io.StringIO()):
            start = time.perf_counter()
            job(t)
            spent.append(time.perf_counter() - start)
    return np.mean(spent[1:])


def main():
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "gradscope")
    with tempfile.TemporaryDirectory() as folder:
        numpy_seconds, our_seconds = import_seconds(folder)
        print(f"\nImport: NumPy {duration(numpy_seconds)}, then gradscope {duration(our_seconds)}")
        work = {"a plain step": lambda t: shell.user_ns["step"](), **jobs(Path(folder), shell)}
        rows = {name: [name] for name in work}
        for workload, sizes in MODELS.values():
            loss, build = WORKLOADS[workload]
            step = shell.user_ns["step"] = plain(loss, *build(**sizes))
            for name, job in work.items():
                rows[name].append(duration(mean_on_fresh_traces(job, step)))
    print_table("Each interface, on a fresh trace", ["", *MODELS], rows.values())
