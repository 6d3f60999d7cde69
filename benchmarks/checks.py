"""gradcheck beside PyTorch's, and check_nodes as a multiple of a plain step."""

import numpy as np
import torch

import gradscope as gs
from benchmarks.timing import duration, mean_seconds, print_table
from benchmarks.workloads import WORKLOADS, to_torch, torch_namespace

# Small enough for every element to be checked in a second or so.
SMALL = {
    "chain": {"ops": 200},
    "mlp": {"sizes": (20, 16, 16, 4), "batch": 16},
    "rnn": {"steps": 10, "batch": 4, "n_in": 4, "hidden": 8},
    "transformer": {"layers": 1, "d": 8, "heads": 2, "seq": 8, "batch": 2, "vocab": 10},
    "cnn": {"batch": 2, "side": 14, "channels": (4, 4)},
}
FAST = gs.GradCheckConfig.fast()


def quiet(done, total):
    pass


def beside_pytorch(name, sizes, config, fast_mode):
    workload, build = WORKLOADS[name]
    params, data = build(**sizes, dtype="float64")
    torch_params, torch_data = to_torch(params, data)
    namespace = torch_namespace()

    def ours():
        assert gs.gradcheck(lambda p: workload(np, p, data), params, config, progress=quiet)

    def torch_loss(*values):
        return workload(namespace, dict(zip(params, values, strict=True)), torch_data)

    def theirs():
        torch.autograd.gradcheck(torch_loss, tuple(torch_params.values()), fast_mode=fast_mode)

    mine, peer = mean_seconds(ours, budget=0.3), mean_seconds(theirs, budget=0.3)
    return name, f"{sum(x.size for x in params.values()):,}", duration(mine), duration(peer), f"{peer / mine:.1f}"


def beside_a_step(name, **sizes):
    workload, build = WORKLOADS[name]
    arrays, data = build(**sizes)
    params = {key: gs.tensor(x, requires_grad=True) for key, x in arrays.items()}
    step = mean_seconds(lambda: workload(np, params, data).backward())
    with gs.trace(params) as t:
        workload(np, params, data).backward()

    def check():
        assert gs.check_nodes(t, config=FAST, progress=quiet)

    seconds = mean_seconds(check)
    return name, f"{len(t.nodes()):,}", duration(step), duration(seconds), f"{seconds / step:.1f}"


def main():
    torch.set_num_threads(1)
    header = "workload", "elements", "gradscope", "PyTorch", "times faster"
    print_table("gradcheck, fast", header, [beside_pytorch(name, {}, FAST, True) for name in WORKLOADS])
    print_table("gradcheck, fast, small sizes", header, [beside_pytorch(*item, FAST, True) for item in SMALL.items()])
    everything = gs.GradCheckConfig(max_elements=None)
    print_table("gradcheck, all elements", header, [beside_pytorch(*item, everything, False) for item in SMALL.items()])
    rows = [*map(beside_a_step, WORKLOADS), beside_a_step("chain", ops=20_000)]
    print_table("check_nodes, fast", ("workload", "nodes", "plain step", "check", "steps"), rows)


if __name__ == "__main__":
    main()
