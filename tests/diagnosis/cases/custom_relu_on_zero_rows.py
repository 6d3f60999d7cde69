"""A network with a hand-written ReLU. Blank input rows and zero biases put some units exactly at 0; the rule is a
valid subgradient and nothing is wrong.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(20)
X = rng.normal(size=(16, 4))
X[[2, 9]] = 0.0
Y = rng.normal(size=16)


def params():
    r = np.random.default_rng(120)
    return {"W1": r.normal(size=(4, 6)) * 0.6, "b1": np.zeros(6), "w2": r.normal(size=6) * 0.5}


def relu_forward(z):
    return np.maximum(z, 0.0)


def relu_backward(grad, out, z):
    return (grad * (z > 0),)


def loss(p, ops):
    relu = ops.custom(relu_forward, relu_backward)
    z = X @ p["W1"] + p["b1"]
    hidden = relu(z)
    pred = hidden @ p["w2"]
    return np.mean((pred - Y) ** 2)
