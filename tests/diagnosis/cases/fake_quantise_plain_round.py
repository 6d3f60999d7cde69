"""Quantisation-aware training rounds the first layer's weights with no straight-through estimator. That layer never
changes.
"""

import numpy as np

KIND = "dead"

rng = np.random.default_rng(218)
X = rng.normal(size=(16, 5))
Y = rng.normal(size=16)
STEP = 1 / 16


def params():
    r = np.random.default_rng(1218)
    return {"W1": r.normal(size=(5, 6)) * 0.4, "b1": np.zeros(6), "w2": r.normal(size=6) * 0.5}


def loss(p, ops):
    scaled = p["W1"] / STEP
    levels = np.round(scaled)  # <- cause
    hidden = np.tanh(X @ (levels * STEP) + p["b1"])
    return np.mean((hidden @ p["w2"] - Y) ** 2)
