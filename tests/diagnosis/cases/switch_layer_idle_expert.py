"""A top-1 mixture of experts on a small batch. Some experts get no token this time; the router still learns through
the chosen gate.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(238)
X = rng.normal(size=(4, 4))
Y = rng.normal(size=(4, 2))


def params():
    r = np.random.default_rng(1238)
    return {"router": r.normal(size=(4, 5)) * 0.5} | {f"expert{i}": r.normal(size=(4, 2)) * 0.5 for i in range(5)}


def loss(p, ops):
    e = np.exp(X @ p["router"])
    gates = e / np.sum(e, axis=1, keepdims=True)
    choice = np.argmax(gates, axis=1)
    out = 0.0
    for i in range(5):
        weight = gates[:, i] * (choice == i)
        out = out + weight[:, None] * (X @ p[f"expert{i}"])
    balance = np.sum(np.mean(gates, axis=0) ** 2)
    return np.mean((out - Y) ** 2) + 0.01 * balance
