"""A 12-layer graph network divides by the degree although its adjacency is already normalised. The early layers never
move.
"""

import numpy as np

KIND = "vanishing"

rng = np.random.default_rng(213)
ADJ = np.maximum(rng.random((14, 14)) < 0.6, np.eye(14))
DEGREE = ADJ.sum(axis=1, keepdims=True)
MEAN_OF_NEIGHBOURS = ADJ / DEGREE
X = rng.normal(size=(14, 5))
Y = rng.normal(size=14) + 1.0


def params():
    r = np.random.default_rng(1213)
    p = {f"W{i}": np.linalg.qr(r.normal(size=(5, 5)))[0] for i in range(12)}
    return p | {f"b{i}": r.normal(size=5) * 0.1 for i in range(12)} | {"v": r.normal(size=5)}


def loss(p, ops):
    h = X
    for i in range(12):
        gathered = MEAN_OF_NEIGHBOURS @ h / DEGREE  # <- cause
        h = np.tanh(gathered @ p[f"W{i}"] + p[f"b{i}"])
    return np.mean((h @ p["v"] - Y) ** 2)
