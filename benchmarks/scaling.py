"""How time and memory grow when the work grows tenfold. The aim is at most twelve times."""

import gc
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import gradscope as gs
from benchmarks.timing import duration, print_table

SMALL = 2_000


def leaf(*shape):
    return gs.tensor(np.random.default_rng(0).normal(size=shape), requires_grad=True)


def chain(n):
    x, w = leaf(8), leaf(8)
    for _ in range(n // 4):
        x = x + np.tanh(x * w) * (1 / n)
    np.sum(x).backward()


def row_writes(n):
    w = leaf(64)
    rows = np.zeros((n // 4, 64), like=w)
    for i in range(1, len(rows)):
        rows[i] = rows[i - 1] * (1 - 1 / n) + w
    np.sum(rows).backward()


def row_iteration(n):
    sum(np.sum(row) for row in leaf(n // 3, 64)).backward()


def lookups(n):
    table = leaf(10 * n, 16)
    sum(np.sum(table[np.array([i, 7 * i])]) for i in range(n // 3)).backward()


def stacking(n):
    w = leaf(16)
    np.sum(np.stack([w * i for i in range(n)])).backward()


def traced(program, n):
    with gs.trace() as t:
        program(n)
    return t


def save_and_load(t):
    with tempfile.TemporaryDirectory() as folder:
        gs.save(t, Path(folder, "trace"))
        gs.load(Path(folder, "trace"))


ANALYSES = {
    "flow": lambda t: t.flow(),
    "DiGraph": lambda t: t.graph,
    "diagnose": lambda t: gs.diagnose(t),
    "replay": lambda t: gs.replay(t),
    "check_nodes, fast": lambda t: gs.check_nodes(
        t, config=gs.GradCheckConfig.fast(), progress=lambda done, total: None
    ),
    "plot_graph": lambda t: gs.plot_graph(t),
    "save and load": save_and_load,
}


def seconds_and_collecting(job, subject):
    marks = []
    gc.callbacks.append(lambda phase, details: marks.append(time.perf_counter()))
    start = time.perf_counter()
    job(subject)
    seconds = time.perf_counter() - start
    gc.callbacks.pop()
    return seconds, sum(marks[1::2]) - sum(marks[::2])


def cost(prepare, job, repeats):
    """Mean seconds, those outside the garbage collector, and peak bytes of `job(prepare())`, less the preparation."""

    def fresh():
        subject = prepare()
        # A small pass first, so that the job is not charged for releasing the graph before it.
        leaf().backward()
        gc.collect()
        return subject

    seconds, collecting = np.mean([seconds_and_collecting(job, fresh()) for _ in range(repeats)], axis=0)
    subject = fresh()
    tracemalloc.start()
    job(subject)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return np.array([seconds, seconds - collecting, peak])


def growth(title, prepare, job):
    job(prepare(SMALL // 10))
    small, large = cost(lambda: prepare(SMALL), job, 5), cost(lambda: prepare(10 * SMALL), job, 2)
    return [title, duration(small[0]), duration(large[0]), *(f"{ratio:.1f}" for ratio in large / small)]


def main():
    programs = (chain, row_writes, row_iteration, lookups, stacking)
    rows = [growth(f"trace: {p.__name__}", lambda n: n, lambda n, p=p: traced(p, n)) for p in programs]
    for program in programs[:2]:
        for name, job in ANALYSES.items():
            rows.append(growth(f"{name}: {program.__name__}", lambda n, p=program: traced(p, n), job))
    print_table(
        "Ten times the work",
        ["", f"{SMALL:,} ops", f"{10 * SMALL:,} ops", "time ×", "outside the collector ×", "memory ×"],
        rows,
    )
    start = time.perf_counter()
    measured = len(traced(chain, 1_000_000).flow())
    print(f"\nA trace of {measured:,} nodes with its flow: {duration(time.perf_counter() - start)}")
