"""An LSTM predicts the next value of a short-memory series from 60 steps. It forgets the distant past, as it should,
and every weight learns.
"""

import numpy as np
from scipy.special import expit

KIND = "healthy"

rng = np.random.default_rng(233)
SERIES = rng.normal(size=(60, 6, 1))
NEXT = 0.7 * SERIES[-1, :, 0] - 0.2 * SERIES[-2, :, 0]


def params():
    r = np.random.default_rng(1233)
    return {"W": r.normal(size=(5, 16)) * 0.4, "b": np.zeros(16), "v": r.normal(size=4) * 0.5}


def loss(p, ops):
    h, cell = np.zeros((6, 4)), np.zeros((6, 4))
    for x in SERIES:
        z = np.concatenate([x, h], axis=1) @ p["W"] + p["b"]
        forget, write, read = expit(z[:, :4]), expit(z[:, 4:8]), expit(z[:, 8:12])
        cell = forget * cell + write * np.tanh(z[:, 12:])
        h = read * np.tanh(cell)
    return np.mean((h @ p["v"] - NEXT) ** 2)
