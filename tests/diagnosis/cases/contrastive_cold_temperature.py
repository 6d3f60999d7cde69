"""A float32 contrastive loss over two views of each image. It became infinite when the temperature was lowered to
0.01.
"""

import numpy as np

KIND = "inf_forward"

rng = np.random.default_rng(203)
VIEW_A = rng.normal(size=(10, 6)).astype(np.float32)
VIEW_B = (VIEW_A + 0.5 * rng.normal(size=(10, 6))).astype(np.float32)


def params():
    r = np.random.default_rng(1203)
    return {"W": (r.normal(size=(6, 3)) * 0.5).astype(np.float32)}


def embed(p, view):
    z = view @ p["W"]
    return z / np.sqrt(np.sum(z * z, axis=1, keepdims=True))


def loss(p, ops):
    a, b = embed(p, VIEW_A), embed(p, VIEW_B)
    logits = a @ b.T / 0.01  # <- cause
    partition = np.sum(np.exp(logits), axis=1)  # <- cause
    matched = logits[np.arange(10), np.arange(10)]
    return np.mean(np.log(partition) - matched)
