"""A 10-layer tanh autoencoder whose weights start at 0.01 * randn. It only ever learns the mean of the data."""

from itertools import pairwise

import numpy as np

KIND = "vanishing"

SIZES = [6, 6, 5, 5, 4, 3, 4, 5, 5, 6, 6]
rng = np.random.default_rng(10)
X = 0.3 + 0.4 * rng.normal(size=(16, 6))


def params():
    r = np.random.default_rng(110)
    p = {}
    for i, (n_in, n_out) in enumerate(pairwise(SIZES)):
        p[f"W{i}"] = 0.01 * r.normal(size=(n_in, n_out))
        p[f"b{i}"] = np.zeros(n_out)
    return p


def loss(p, ops):
    h = X
    for i in range(len(SIZES) - 1):
        z = h @ p[f"W{i}"] + p[f"b{i}"]  # <- cause
        h = np.tanh(z)
    residual = h - X
    per_example = np.sum(residual**2, axis=1)
    return np.mean(per_example)
