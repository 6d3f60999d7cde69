"""Regresses distances in centimetres with a float16 network. The loss is inf from the first batch, though the float32
version trains.
"""

import numpy as np

KIND = "inf_forward"

rng = np.random.default_rng(5)
X = rng.normal(size=(16, 4)).astype(np.float16)
RANGE_CM = rng.uniform(20, 90, size=16).astype(np.float16)
RANGE_CM[[3, 11]] = [410, 385]


def params():
    r = np.random.default_rng(105)
    return {
        "W1": (r.normal(size=(4, 6)) * 0.5).astype(np.float16),
        "w2": (r.normal(size=6) * 0.5).astype(np.float16),
        "offset": np.array([50.0], dtype=np.float16),
    }


def loss(p, ops):
    hidden = np.tanh(X @ p["W1"])
    pred = 10 * (hidden @ p["w2"]) + p["offset"]
    err = pred - RANGE_CM
    sq = err * err  # <- cause
    mse = np.mean(sq)
    decay = np.sum(p["w2"] * p["w2"])
    return mse + 0.01 * decay
