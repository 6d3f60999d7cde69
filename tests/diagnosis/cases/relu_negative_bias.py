"""A click-rate model resumed from a checkpoint saved after a learning-rate spike. It predicts one constant and never
recovers.
"""

import numpy as np

KIND = "dead"

rng = np.random.default_rng(11)
X = rng.normal(size=(32, 5))
CLICKED = (X[:, 0] + X[:, 2] > 0.4).astype(float)


def params():
    r = np.random.default_rng(111)
    return {
        "W1": r.normal(size=(5, 8)) * 0.5,
        "b1": np.full(8, 0.1),
        "W2": r.normal(size=(8, 6)) * 0.3,
        "b2": r.uniform(-9, -6, size=6),
        "w3": r.normal(size=6) * 0.4,
        "b3": np.zeros(1),
    }


def loss(p, ops):
    z1 = X @ p["W1"] + p["b1"]
    h1 = np.maximum(z1, 0.0)
    z2 = h1 @ p["W2"] + p["b2"]  # <- cause
    h2 = np.maximum(z2, 0.0)  # <- cause
    logit = h2 @ p["w3"] + p["b3"]
    bce = np.logaddexp(0.0, logit) - CLICKED * logit
    return np.mean(bce)
