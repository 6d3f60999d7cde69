"""A step on the GPU, plain and fully recorded, beside our CPU path and PyTorch with hooks on the same card."""

import functools
import importlib.util
import math
import sys
import time

import numpy as np

import gradscope as gs
from benchmarks import peers, steps
from benchmarks.timing import duration, mean_seconds, print_table
from benchmarks.workloads import WORKLOADS
from gradscope.backend import module_for, resolve_device
from gradscope.errors import DeviceError

# What is slower, what is faster, and the aim for their ratio.
TARGETS = [
    ("plain, CPU", "plain", "20 or more"),
    ("traced", "plain", "1.3 or less"),
    ("torch_hooks", "traced", "2 or more"),
]
# A recorded step of the transformer keeps under this much for each sequence in its batch.
_BYTES_PER_SEQUENCE = 1 << 30
# Beyond this the card is no busier, and the CPU's step takes minutes.
_MOST_SEQUENCES = 32


def sizes_for(free_bytes):
    batch = min(max(free_bytes // _BYTES_PER_SEQUENCE - 2, 1), _MOST_SEQUENCES)
    return {
        "mlp": {"sizes": (4096, 4096, 4096, 4096, 1000), "batch": 256 * batch},
        "transformer": {"layers": 4, "d": 1024, "heads": 16, "seq": 256, "batch": batch, "vocab": 8192},
    }


def ours(contender, device, f, arrays, data):
    """The constants are tensors on the device too, as they are for the peer. Indices come from the host."""
    gs.set_device(device)
    is_floating = {name: isinstance(x, np.ndarray) and x.dtype.kind == "f" for name, x in data.items()}
    return contender(f, arrays, {name: gs.tensor(x) if is_floating[name] else x for name, x in data.items()})


def torch_hooks(f, arrays, data):
    import torch

    with torch.device("cuda"):
        return peers.torch_hooks(f, arrays, data)


def timed_on_gpu(step, budget):
    """The mean time of a step, and its result. Reading the loss waits for all that the step has started."""
    return mean_seconds(lambda: float(step()[0]), budget), step()


def timed_once(step, budget):
    start, result = time.perf_counter(), step()
    return time.perf_counter() - start, result


def has_peer():
    return importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available()


def contenders():
    yield "plain", functools.partial(ours, steps.plain, "gpu"), timed_on_gpu
    yield "traced", functools.partial(ours, steps.traced, "gpu"), timed_on_gpu
    if has_peer():
        yield "torch_hooks", torch_hooks, timed_on_gpu
    else:
        print("The peer is left out: it needs a PyTorch that sees the GPU.")
    yield "plain, CPU", functools.partial(ours, steps.plain, "cpu"), timed_once


def measure(make, timer, workload, sizes, budget):
    """The time of a step, and its loss and gradient norm to show that all contenders do the same work."""
    f, build = WORKLOADS[workload]
    seconds, (loss, grads) = timer(make(f, *build(**sizes)), budget)
    return seconds, [float(loss), math.sqrt(sum(float((g * g).sum()) for g in grads.values()))]


def empty_the_card():
    # The latest backward pass keeps its graph until the next.
    gs.tensor(0.0, requires_grad=True).backward()
    module_for("gpu").get_default_memory_pool().free_all_blocks()


def compare(card, sizes, budget=2):
    times, answers = {}, {}
    for who, make, timer in contenders():
        for name in sizes:
            times.setdefault(who, {})[name], answer = measure(make, timer, name, sizes[name], budget)
            np.testing.assert_allclose(answer, answers.setdefault(name, answer), rtol=2e-3, err_msg=who)
            empty_the_card()
    header = [f"{name}, batch {sizes[name]['batch']}" for name in sizes]
    rows = [[who, *map(duration, row.values())] for who, row in times.items()]
    print_table(f"Time of a step on {card}", ["", *header], rows)
    rows = [
        [f"{slower} over {faster}", aim, *(f"{times[slower][name] / times[faster][name]:.2f}" for name in sizes)]
        for slower, faster, aim in TARGETS
        if slower in times
    ]
    print_table("Ratios", ["", "target", *header], rows)


def main():
    if resolve_device("auto") != "gpu":
        print("\nNo GPU: its benchmark is left out.")
        return
    runtime = module_for("gpu").cuda.runtime
    card, (free_bytes, _) = runtime.getDeviceProperties(runtime.getDevice())["name"].decode(), runtime.memGetInfo()
    compare(card, sizes_for(free_bytes))


if __name__ == "__main__":
    try:
        resolve_device("gpu")
    except DeviceError as error:
        sys.exit(str(error))
    main()
