"""Poisson regression in float32 with a softplus link that is guarded against large inputs. The loss is right, yet the
gradient is NaN.
"""

import numpy as np

KIND = "inf_forward"

rng = np.random.default_rng(7)
X = rng.uniform(0, 4, size=(14, 3)).astype(np.float32)
X[5] = [60, 75, 40]
COUNTS = rng.poisson(X.sum(axis=1) * 0.7).astype(np.float32)


def params():
    return {"w": np.array([0.8, 0.6, 0.7], dtype=np.float32), "b": np.array([0.1], dtype=np.float32)}


def softplus(z):
    curved = np.log1p(np.exp(z))  # <- cause
    return np.where(z > 20.0, z, curved)  # <- cause


def loss(p, ops):
    z = X @ p["w"] + p["b"]
    rate = softplus(z)
    nll = rate - COUNTS * np.log(rate)
    ridge = np.sum(p["w"] ** 2)
    return np.mean(nll) + 0.01 * ridge
