"""A classifier at the end of training on well separated clusters. The softmax is one-hot and right, so the gradient
is rightly tiny.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(231)
LABELS = np.arange(18) % 3
CENTRES = 3.0 * np.eye(3, 5)
X = CENTRES[LABELS] + 0.2 * rng.normal(size=(18, 5))


def params():
    r = np.random.default_rng(1231)
    return {"W": 2.0 * CENTRES.T + r.normal(size=(5, 3)) * 0.1, "b": np.zeros(3)}


def loss(p, ops):
    logits = X @ p["W"] + p["b"]
    e = np.exp(logits - np.max(logits, axis=1, keepdims=True))
    probs = e / np.sum(e, axis=1, keepdims=True)
    return -np.mean(np.log(probs[np.arange(18), LABELS]))
