"""One forward and backward pass of each workload, plain and traced, beside the peers. A process per contender."""

import json
import subprocess
import sys
import tracemalloc

import numpy as np

import gradscope as gs
from benchmarks.peers import PEERS
from benchmarks.timing import duration, mean_seconds, print_table
from benchmarks.workloads import WORKLOADS

SIZES = {
    "the usual sizes": {name: {} for name in WORKLOADS},
    "other sizes": {
        "chain": {"ops": 12_000, "width": 50},
        "mlp": {"sizes": (100, 512, 300, 64, 20), "batch": 320},
        "rnn": {"steps": 70, "batch": 40, "n_in": 20, "hidden": 100},
        "transformer": {"layers": 5, "d": 48, "heads": 3, "seq": 24, "batch": 6, "vocab": 90},
        "cnn": {"batch": 10, "side": 44, "channels": (12, 20)},
    },
}
# Ours, the peer, and how many times faster we aim to be.
TARGETS = [
    ("traced", "torch_eager", "1"),
    ("traced", "torch_hooks", "2"),
    ("traced", "torch_anomaly_hooks", "3 (8 on chain, rnn)"),
    ("traced", "torchlens_trace", "20"),
    ("traced", "hips_autograd", "1"),
    ("traced", "mygrad_eager", "1"),
    ("plain", "torch_eager", "1.5"),
    ("plain", "hips_autograd", "2"),
    ("plain", "mygrad_eager", "2 (1.7 on mlp)"),
    ("plain", "numpy_by_hand", ""),
]


def plain(f, arrays, data):
    params = {name: gs.tensor(value, requires_grad=True) for name, value in arrays.items()}

    def step():
        for tensor in params.values():
            tensor.zero_grad()
        loss = f(np, params, data)
        loss.backward()
        return loss.item(), {name: tensor.grad for name, tensor in params.items()}

    step.params = params
    return step


def traced(f, arrays, data):
    inner = plain(f, arrays, data)

    def step():
        with gs.trace(inner.params) as t:
            result = inner()
        t.flow()
        return result

    return step


CONTENDERS = {"plain": plain, "traced": traced, **PEERS}


def measure(contender, workload, sizes):
    """The mean time of a step, and its loss and gradient norm to show that all contenders do the same work."""
    f, build = WORKLOADS[workload]
    try:
        step = CONTENDERS[contender](f, *build(**sizes))
    except NotImplementedError:
        return None
    loss, grads = step()
    answer = [float(loss), float(np.linalg.norm([np.linalg.norm(np.asarray(g)) for g in grads.values()]))]
    return mean_seconds(step, budget=1.5), answer


def in_own_process(contender, sizes):
    command = [sys.executable, "-m", "benchmarks.steps", contender, json.dumps(sizes)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def peak_memory(contender, workload):
    f, build = WORKLOADS[workload]
    step = contender(f, *build())
    tracemalloc.start()
    for _ in range(3):
        step()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main():
    contenders = list(dict.fromkeys(name for target in TARGETS for name in target[:2]))
    for title, sizes in SIZES.items():
        times = {}
        for contender in contenders:
            results = in_own_process(contender, sizes)
            if contender == contenders[0]:
                reference = results
            times[contender] = {name: result[0] for name, result in results.items() if result}
            for name in times[contender]:
                np.testing.assert_allclose(results[name][1], reference[name][1], rtol=2e-3, err_msg=contender)
        rows = [[who, *(duration(row[n]) if n in row else "" for n in sizes)] for who, row in times.items()]
        print_table(f"Time of a step, at {title}", ["", *sizes], rows)
        rows = [
            [ours, peer, aim, *(f"{times[peer][n] / times[ours][n]:.2f}" if n in times[peer] else "" for n in sizes)]
            for ours, peer, aim in TARGETS
        ]
        print_table(f"Times faster, at {title}", ["ours", "peer", "target", *sizes], rows)
    ratios = [f"{peak_memory(traced, name) / peak_memory(plain, name):.2f}" for name in WORKLOADS]
    print_table("Peak memory", ["", *WORKLOADS], [["traced over plain", *ratios]])


if __name__ == "__main__":
    print(json.dumps({name: measure(sys.argv[1], name, sizes) for name, sizes in json.loads(sys.argv[2]).items()}))
