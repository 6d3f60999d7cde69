"""A 16-layer sigmoid classifier. Only the last few layers move, and the loss stays at chance."""

import numpy as np
from scipy.special import expit

KIND = "vanishing"

DEPTH = 16
rng = np.random.default_rng(9)
X = rng.normal(size=(20, 5))
Y = (X[:, 0] * X[:, 1] > 0).astype(float)


def params():
    r = np.random.default_rng(109)
    p = {f"W{i}": r.normal(size=(5, 5)) / np.sqrt(5) for i in range(DEPTH)}
    p["w_out"] = r.normal(size=5) / np.sqrt(5)
    return p


def loss(p, ops):
    h = X
    for i in range(DEPTH):
        z = h @ p[f"W{i}"]  # <- cause
        h = expit(z)  # <- cause
    logit = h @ p["w_out"]
    bce = np.logaddexp(0.0, logit) - Y * logit
    return np.mean(bce)
