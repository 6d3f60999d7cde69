"""A graph network averages each node's neighbours. The loss is NaN on any graph that has a node with no edges."""

import numpy as np

KIND = "nan_forward"

rng = np.random.default_rng(201)
EDGES = np.triu(rng.random((9, 9)) < 0.6, k=1)
ADJ = (EDGES | EDGES.T).astype(float)
ADJ[6, :] = ADJ[:, 6] = 0.0
DEGREE = ADJ.sum(axis=1, keepdims=True)
X = rng.normal(size=(9, 4))
Y = rng.normal(size=9)


def params():
    r = np.random.default_rng(1201)
    return {"W_self": r.normal(size=(4, 5)) * 0.4, "W_near": r.normal(size=(4, 5)) * 0.4, "v": r.normal(size=5)}


def loss(p, ops):
    messages = ADJ @ (X @ p["W_near"])
    average = messages / DEGREE  # <- cause
    hidden = np.tanh(X @ p["W_self"] + average)
    return np.mean((hidden @ p["v"] - Y) ** 2)
