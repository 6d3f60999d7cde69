"""A one-hidden-layer regressor. The loss falls to the variance of the targets and the model predicts their mean for
every input.
"""

import numpy as np

KIND = "broadcast"

rng = np.random.default_rng(18)
X = rng.normal(size=(20, 3))
Y = np.sin(X[:, 0]) + 0.5 * X[:, 1]


def params():
    r = np.random.default_rng(118)
    return {"W1": r.normal(size=(3, 7)) * 0.5, "b1": np.zeros(7), "W2": r.normal(size=(7, 1)) * 0.4, "b2": np.zeros(1)}


def loss(p, ops):
    hidden = np.tanh(X @ p["W1"] + p["b1"])
    pred = hidden @ p["W2"] + p["b2"]
    residual = pred - Y  # <- cause
    mse = np.mean(residual**2)
    decay = np.sum(p["W1"] ** 2) + np.sum(p["W2"] ** 2)
    return mse + 1e-3 * decay
