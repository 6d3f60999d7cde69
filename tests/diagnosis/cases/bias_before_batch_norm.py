"""A linear layer with a bias, followed by batch normalisation. The bias has no effect, so its gradient is rounding
noise; nothing is wrong.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(22)
X = rng.normal(size=(16, 4))
Y = rng.normal(size=16)


def params():
    r = np.random.default_rng(122)
    return {
        "W": r.normal(size=(4, 5)) * 0.5,
        "b": r.normal(size=5) * 0.1,
        "gamma": np.ones(5),
        "beta": np.zeros(5),
        "w_out": r.normal(size=5) * 0.5,
    }


def loss(p, ops):
    z = X @ p["W"] + p["b"]
    centred = z - z.mean(axis=0)
    var = np.var(z, axis=0)
    normed = centred / np.sqrt(var + 1e-5)
    hidden = np.tanh(p["gamma"] * normed + p["beta"])
    return np.mean((hidden @ p["w_out"] - Y) ** 2)
