"""A float32 classifier whose loss is multiplied by 2**24, to be divided out before the update. The huge gradients are
deliberate.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(224)
X = rng.normal(size=(16, 5)).astype(np.float32)
LABELS = rng.integers(0, 3, size=16)
LOSS_SCALE = 2.0**24


def params():
    r = np.random.default_rng(1224)
    shapes = {"W1": (5, 8), "W2": (8, 8), "W3": (8, 3)}
    return {name: (r.normal(size=s) * 0.45).astype(np.float32) for name, s in shapes.items()}


def loss(p, ops):
    hidden = np.maximum(np.maximum(X @ p["W1"], 0.0) @ p["W2"], 0.0)
    logits = hidden @ p["W3"]
    nll = np.log(np.sum(np.exp(logits), axis=1)) - logits[np.arange(16), LABELS]
    return LOSS_SCALE * np.mean(nll)
