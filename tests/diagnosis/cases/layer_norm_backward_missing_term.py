"""A hand-written layer norm whose backward rule treats the variance as a constant. The weights before it grow without
bound.
"""

import numpy as np

KIND = "wrong_gradient"

rng = np.random.default_rng(209)
X = rng.normal(size=(10, 4))
Y = rng.normal(size=(10, 2))


def params():
    r = np.random.default_rng(1209)
    return {"W1": r.normal(size=(4, 6)) * 0.5, "W2": r.normal(size=(6, 2)) * 0.5}


def norm_forward(z):
    return (z - z.mean(axis=1, keepdims=True)) / np.sqrt(z.var(axis=1, keepdims=True) + 1e-5)


def norm_backward(grad, out, z):
    centred = grad - grad.mean(axis=1, keepdims=True)
    return (centred / np.sqrt(z.var(axis=1, keepdims=True) + 1e-5),)


def loss(p, ops):
    layer_norm = ops.custom(norm_forward, norm_backward)
    z = X @ p["W1"]
    normed = layer_norm(z)  # <- cause
    return np.mean((normed @ p["W2"] - Y) ** 2)
