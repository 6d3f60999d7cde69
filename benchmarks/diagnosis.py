"""The cost of `gs.diagnose` in plain training steps, and how it grows with the graph."""

import time

import numpy as np

import gradscope as gs
from benchmarks.timing import duration, mean_seconds, print_table
from benchmarks.workloads import WORKLOADS, build_chain, chain


def filled_by_rows(np, p, data):
    table = np.zeros((data["ops"] // 4, len(p["x"])), p["x"].dtype, like=p["x"])
    table[0] = p["x"]
    for row in range(1, len(table)):
        table[row] = np.sin(table[row - 1]) + p["w"]
    return np.mean(table * table)


OWN_SINE = gs.custom_op(np.sin, lambda grad, out, x: grad * np.cos(x))


def custom_ops(np, p, data):
    x = p["x"]
    for _ in range(data["ops"] // 2):
        x = OWN_SINE(x) + p["w"]
    return np.mean(x * x)


def measure(loss, arrays, data, repeats):
    """The number of nodes, and the mean seconds of a plain step and of a diagnosis."""
    params = {name: gs.tensor(array, requires_grad=True) for name, array in arrays.items()}
    plain, spent = mean_seconds(lambda: loss(np, params, data).backward()), []
    for _ in range(repeats + 1):
        with gs.trace(params) as t:
            loss(np, params, data).backward()
        start = time.perf_counter()
        gs.diagnose(t)
        spent.append(time.perf_counter() - start)
    return len(t.recording), plain, sum(spent[1:]) / repeats


def main():
    rows = []
    for name, (loss, build) in WORKLOADS.items():
        nodes, plain, spent = measure(loss, *build(), repeats=5)
        rows.append([name, f"{nodes:,}", duration(plain), duration(spent), f"{spent / plain:.1f}"])
    print_table("Diagnosis", ["workload", "nodes", "plain step", "diagnose", "in plain steps"], rows)
    rows = []
    for loss in (chain, filled_by_rows, custom_ops):
        for ops in (1_000, 10_000, 50_000):
            nodes, plain, spent = measure(loss, *build_chain(ops=ops), repeats=1)
            rows.append([loss.__name__, f"{nodes:,}", duration(spent), duration(spent / nodes), f"{spent / plain:.1f}"])
    print_table("Diagnosis of growing graphs", ["program", "nodes", "diagnose", "per node", "in plain steps"], rows)


if __name__ == "__main__":
    main()
