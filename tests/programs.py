"""Small traced programs, for the tests of folding, plots and widgets."""

import numpy as np

import gradscope as gs
from benchmarks.workloads import WORKLOADS

# Markup, the end of a script element, and matplotlib's mathematics, all in a name.
AWKWARD = "</script><img src=x onerror=alert(1)>$\\nope{$"


def traced(loss_of, **arrays):
    params = {name: gs.tensor(array, requires_grad=True) for name, array in arrays.items()}
    with gs.trace(params) as t, np.errstate(all="ignore"):
        loss = loss_of(*params.values())
        loss.backward()
    return t


def workload(name, **sizes):
    loss_of, build = WORKLOADS[name]
    arrays, data = build(**sizes)
    return traced(lambda *tensors: loss_of(np, dict(zip(arrays, tensors, strict=True)), data), **arrays)


def transformer(layers=12):
    return workload("transformer", layers=layers, d=8, seq=4, batch=2, vocab=8)


def rnn(steps=1000):
    def loss_of(W, U):
        h = np.zeros((2, 4))
        for x in np.random.default_rng(0).normal(size=(steps, 2, 4)):
            h = np.tanh(x @ U + h @ W)
        return np.sum(h)

    return traced(loss_of, W=np.eye(4), U=0.01 * np.eye(4))


def mlp(activation=np.tanh, layers=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6, 5))

    def loss_of(*weights):
        h = X
        for W in weights:
            z = h @ W
            h = activation(z)
        return np.sum(h * h)

    return traced(loss_of, **{f"W{i}": rng.normal(size=(5, 5)) / 2 for i in range(layers)})


def wrong_tanh():
    return gs.custom_op(np.tanh, lambda grad, out, z: grad * (1 - out), name="squash")


def nan_gradient():
    def loss_of(w):
        centred = w - 1.0
        square = centred * centred
        distance = np.sqrt(square)
        return np.sum(distance)

    return traced(loss_of, w=[1.0, 2.0, 3.0])


def awkward_names():
    def loss_of(w):
        with gs.scope(AWKWARD):
            root = np.sqrt(gs.watch(w * w, AWKWARD + "!"))  # </script><img src=x onerror=alert(1)>
        return np.sum(root)

    return traced(loss_of, **{AWKWARD: [0.0, 2.0]})


def forward_only():
    w = gs.tensor([1.0, 2.0], requires_grad=True)
    with gs.trace({"w": w}) as t:
        np.sum(np.tanh(w))
    return t
