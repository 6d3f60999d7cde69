"""A float32 gated MLP with a hand-written SiLU gate. The backward rule is correct and nothing is wrong."""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(21)
X = rng.normal(size=(12, 4)).astype(np.float32)
Y = rng.normal(size=(12, 2)).astype(np.float32)


def params():
    r = np.random.default_rng(121)
    shapes = {"W_gate": (4, 6), "W_up": (4, 6), "W_down": (6, 2)}
    return {name: (r.normal(size=s) * 0.5).astype(np.float32) for name, s in shapes.items()}


def gate_forward(a, b):
    return a / (1 + np.exp(-a)) * b


def gate_backward(grad, out, a, b):
    s = 1 / (1 + np.exp(-a))
    return grad * b * s * (1 + a * (1 - s)), grad * a * s


def loss(p, ops):
    gate = ops.custom(gate_forward, gate_backward)
    hidden = gate(X @ p["W_gate"], X @ p["W_up"])
    pred = hidden @ p["W_down"]
    return np.mean((pred - Y) ** 2)
