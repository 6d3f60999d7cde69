"""Quantile regression on counts with a hand-written pinball loss. Several residuals are exactly zero, where the rule
gives a valid subgradient.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(237)
X = rng.normal(size=(24, 3))
DEMAND = rng.poisson(3.0, size=24).astype(float)


def params():
    return {"w": np.zeros(3), "b": np.array([3.0])}


def pinball_forward(residual):
    return np.maximum(0.9 * residual, -0.1 * residual)


def pinball_backward(grad, out, residual):
    return (grad * np.where(residual > 0, 0.9, -0.1),)


def loss(p, ops):
    pinball = ops.custom(pinball_forward, pinball_backward)
    forecast = X @ p["w"] + p["b"]
    return np.mean(pinball(DEMAND - forecast))
