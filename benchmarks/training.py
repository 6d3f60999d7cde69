"""What GradientDebugger adds to a training step, and that its cost stays flat over a long run."""

import resource
import time

import numpy as np

import gradscope as gs
from benchmarks.timing import duration, print_table
from benchmarks.workloads import WORKLOADS
from gradscope.widgets.dashboard import Dashboard

ROUNDS, SECONDS_PER_ROUND, WARM_UP_SECONDS = 3, 1.2, 0.5
LONG_RUN, REPORT_AT = 100_000, (10_000, 50_000, 100_000)


def trainer(workload, debugged):
    """A function that makes one step of SGD: forward, backward and update."""
    loss, build = WORKLOADS[workload]
    arrays, data = build(seed=0)
    params = {name: gs.tensor(array, requires_grad=True) for name, array in arrays.items()}
    optimizer, debugger = gs.optim.SGD(params, lr=1e-4), gs.GradientDebugger(params)

    def step():
        if debugged:
            with debugger.step():
                loss(np, params, data).backward()
        else:
            loss(np, params, data).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step, debugger


def step_row(workload):
    (plain, _), (debugged, _), (shown, debugger) = (trainer(workload, debugged) for debugged in (False, True, True))
    dashboard = Dashboard(debugger)
    totals = np.zeros((3, 2))
    # The contenders take turns, so that a change in the machine's speed touches all alike. The first turn warms up.
    for turn in range(ROUNDS + 1):
        for total, step in zip(totals, (plain, debugged, shown), strict=True):
            start, steps = time.process_time(), 0
            while (elapsed := time.process_time() - start) < (SECONDS_PER_ROUND if turn else WARM_UP_SECONDS):
                step()
                steps += 1
            total += (elapsed, steps) if turn else 0
    dashboard.close()
    seconds = totals[:, 0] / totals[:, 1]
    return workload, duration(seconds[0]), *(f"{ratio:.2f}" for ratio in seconds[1:] / seconds[0])


def long_run_rows():
    rng, w = np.random.default_rng(0), gs.tensor(np.zeros(8), requires_grad=True)
    debugger, optimizer = gs.GradientDebugger([w], clip=gs.ZClip()), gs.optim.SGD([w], lr=0.01)
    start, first = time.process_time(), 0
    for steps in range(1, LONG_RUN + 1):
        with debugger.step():
            np.sum((w - rng.normal(size=8)) ** 2).backward()
        optimizer.step()
        optimizer.zero_grad()
        if steps in REPORT_AT:
            each = (time.process_time() - start) / (steps - first)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            yield f"{steps:,}", duration(each), f"{len(debugger.history):,}", f"{peak:,.1f} MiB"
            start, first = time.process_time(), steps


def main():
    print_table("A long run", ("steps", "time per step", "steps kept", "peak memory of the process"), long_run_rows())
    header = ("workload", "plain step", "debugger (plain steps)", "with the dashboard (plain steps)")
    print_table("A training step under the debugger", header, map(step_row, WORKLOADS))


if __name__ == "__main__":
    main()
