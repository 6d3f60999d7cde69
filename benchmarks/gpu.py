"""A step on the GPU, plain and fully recorded, beside our CPU path and PyTorch with hooks on the same card."""

import functools
import importlib.util
import time

import numpy as np

import gradscope as gs
from benchmarks import peers, steps
from benchmarks.timing import duration, mean_seconds, print_table
from benchmarks.workloads import WORKLOADS
from gradscope.backend import module_for

SIZES = {
    "mlp": {"sizes": (4096, 4096, 4096, 4096, 1000), "batch": 4096},
    "transformer": {"layers": 4, "d": 1024, "heads": 16, "seq": 256, "batch": 16, "vocab": 8192},
}
# What is slower, what is faster, and the aim for their ratio.
TARGETS = [
    ("plain, CPU", "plain", "20 or more"),
    ("traced", "plain", "1.3 or less"),
    ("torch_hooks", "traced", "2 or more"),
]


def ours(contender, device, f, arrays, data):
    """The constants are tensors on the device too, as they are for the peer. Indices come from the host."""
    gs.set_device(device)
    is_floating = {name: isinstance(x, np.ndarray) and x.dtype.kind == "f" for name, x in data.items()}
    return contender(f, arrays, {name: gs.tensor(x) if is_floating[name] else x for name, x in data.items()})


def torch_hooks(f, arrays, data):
    import torch

    with torch.device("cuda"):
        return peers.torch_hooks(f, arrays, data)


def seconds_on_gpu(step):
    """The mean time of a step that has run to its end, and its loss."""
    synchronize = module_for("gpu").cuda.runtime.deviceSynchronize
    return mean_seconds(lambda: (step(), synchronize()), budget=2), float(step()[0])


def seconds_of_one(step):
    start, (loss, _) = time.perf_counter(), step()
    return time.perf_counter() - start, loss


def contenders():
    yield "plain", functools.partial(ours, steps.plain, "gpu"), seconds_on_gpu
    yield "traced", functools.partial(ours, steps.traced, "gpu"), seconds_on_gpu
    if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        yield "torch_hooks", torch_hooks, seconds_on_gpu
    yield "plain, CPU", functools.partial(ours, steps.plain, "cpu"), seconds_of_one


def main():
    if gs.get_device() != "gpu":
        return
    cupy, times, losses = module_for("gpu"), {}, {}
    for who, make, timer in contenders():
        for name, sizes in SIZES.items():
            f, build = WORKLOADS[name]
            times.setdefault(who, {})[name], loss = timer(make(f, *build(**sizes)))
            np.testing.assert_allclose(loss, losses.setdefault(name, loss), rtol=2e-3, err_msg=who)
            cupy.get_default_memory_pool().free_all_blocks()
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    rows = [[who, *map(duration, row.values())] for who, row in times.items()]
    print_table(f"Time of a step on {card}", ["", *SIZES], rows)
    rows = [
        [f"{slower} over {faster}", aim, *(f"{times[slower][name] / times[faster][name]:.2f}" for name in SIZES)]
        for slower, faster, aim in TARGETS
        if slower in times
    ]
    print_table("Ratios", ["", "target", *SIZES], rows)
