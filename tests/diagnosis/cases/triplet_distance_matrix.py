"""Trains a small embedding with a batch-hard triplet loss. The loss looks fine, but the weights are NaN after one
step.
"""

import numpy as np

KIND = "nan_gradient"

rng = np.random.default_rng(1)
X = rng.normal(size=(9, 5))
LABELS = np.repeat(np.arange(3), 3)
SAME = LABELS[:, None] == LABELS[None, :]


def params():
    r = np.random.default_rng(101)
    return {"W1": r.normal(size=(5, 6)) * 0.4, "W2": r.normal(size=(6, 3)) * 0.4}


def loss(p, ops):
    hidden = np.tanh(X @ p["W1"])
    emb = hidden @ p["W2"]
    diff = emb[:, None, :] - emb[None, :, :]
    sq = np.sum(diff * diff, axis=-1)
    dist = np.sqrt(sq)  # <- cause
    hardest_pos = np.max(np.where(SAME, dist, 0.0), axis=1)
    hardest_neg = np.min(np.where(SAME, 100.0, dist), axis=1)
    violation = np.maximum(hardest_pos - hardest_neg + 0.3, 0.0)
    return np.mean(violation)
