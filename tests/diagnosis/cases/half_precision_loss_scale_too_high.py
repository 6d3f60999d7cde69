"""A float16 regressor with a fixed loss scale. The scaled loss is finite, yet the weight gradients overflow on every
step.
"""

import numpy as np

KIND = "inf_gradient"

rng = np.random.default_rng(206)
X = (rng.normal(size=(16, 4)) * 40).astype(np.float16)
Y = rng.normal(size=16).astype(np.float16)
LOSS_SCALE = 16384.0


def params():
    r = np.random.default_rng(1206)
    shapes = {"W1": (4, 6), "w2": (6,)}
    scales = {"W1": 0.008, "w2": 0.5}
    return {name: (r.normal(size=s) * scales[name]).astype(np.float16) for name, s in shapes.items()}


def loss(p, ops):
    z = X @ p["W1"]  # <- cause
    pred = np.tanh(z) @ p["w2"]
    mse = np.mean((pred - Y) ** 2)
    return mse * LOSS_SCALE  # <- cause
