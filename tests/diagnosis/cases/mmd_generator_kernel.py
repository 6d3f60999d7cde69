"""Trains a one-dimensional generator by maximum mean discrepancy. A column of samples less a row of data is the
intended kernel matrix.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(229)
NOISE = rng.normal(size=(16, 3))
REAL = rng.normal(1.0, 0.6, size=16)


def params():
    r = np.random.default_rng(1229)
    return {"W1": r.normal(size=(3, 6)) * 0.5, "W2": r.normal(size=(6, 1)) * 0.5}


def loss(p, ops):
    fake = np.tanh(NOISE @ p["W1"]) @ p["W2"]
    across = np.exp(-0.5 * (fake - REAL) ** 2)
    within = np.exp(-0.5 * (fake - fake.T) ** 2)
    return np.mean(within) - 2 * np.mean(across)
