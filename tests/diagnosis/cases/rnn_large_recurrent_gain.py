"""A plain RNN reads 100 steps and predicts one number. The loss is about 1, but the gradient is so large that one
step destroys the weights.
"""

import numpy as np

KIND = "exploding"

rng = np.random.default_rng(8)
SEQ = rng.normal(size=(100, 4, 2)) * 0.1
Y = rng.normal(size=4)


def params():
    r = np.random.default_rng(108)
    return {
        "Wxh": r.normal(size=(2, 24)) * 0.3,
        "Whh": r.normal(size=(24, 24)) * 0.9,
        "w_out": r.normal(size=24) * 0.2,
    }


def loss(p, ops):
    h = np.zeros((4, 24))
    for t in range(100):
        drive = SEQ[t] @ p["Wxh"]
        feedback = h @ p["Whh"]  # <- cause
        h = np.tanh(drive + feedback)  # <- cause
    pred = h @ p["w_out"]
    return np.mean((pred - Y) ** 2)
