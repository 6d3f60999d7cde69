"""Attention multiplies its scores by the head size, where it should divide by the root. Every row is one-hot and the
queries and keys hardly learn.
"""

import numpy as np

KIND = "saturated"

rng = np.random.default_rng(216)
X = rng.normal(size=(8, 32))
Y = rng.normal(size=(8, 4))


def params():
    r = np.random.default_rng(1216)
    p = {name: r.normal(size=(32, 32)) * 0.3 for name in ("Wq", "Wk")}
    return p | {"Wv": r.normal(size=(32, 4)) * 0.2}


def loss(p, ops):
    q, k, v = X @ p["Wq"], X @ p["Wk"], X @ p["Wv"]
    scores = q @ k.T * 32  # <- cause
    e = np.exp(scores - np.max(scores, axis=1, keepdims=True))  # <- cause
    attention = e / np.sum(e, axis=1, keepdims=True)  # <- cause
    return np.mean((attention @ v - Y) ** 2)
