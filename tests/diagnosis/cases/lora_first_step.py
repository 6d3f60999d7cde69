"""A low-rank adapter on a frozen layer, at its first step. The up projection starts at zero, so the down projection
rightly has no gradient yet.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(226)
X = rng.normal(size=(12, 8))
FROZEN = rng.normal(size=(8, 8)) * 0.35
HEAD = rng.normal(size=(8, 4)) * 0.5
NEXT = rng.integers(0, 4, size=12)


def params():
    r = np.random.default_rng(1226)
    return {"down": r.normal(size=(8, 2)) * 0.35, "up": np.zeros((2, 8))}


def loss(p, ops):
    update = X @ p["down"] @ p["up"]
    logits = np.tanh(X @ FROZEN + 2.0 * update) @ HEAD
    nll = np.log(np.sum(np.exp(logits), axis=1)) - logits[np.arange(12), NEXT]
    return np.mean(nll)
