"""Fits a beam's deflection with a second difference on a fine float64 grid. The cancellation loses a few of sixteen
digits and the division by h**2 is exact calculus.
"""

import numpy as np

KIND = "healthy"

X = np.linspace(0.0, 1.0, 400)
H = X[1] - X[0]
MODES = np.sin(np.pi * X[:, None] * np.arange(1, 4))
MOMENT = -4.0 * X[1:-1] * (1.0 - X[1:-1])


def params():
    return {"amplitude": np.array([0.08, 0.01, -0.005])}


def loss(p, ops):
    w = MODES @ p["amplitude"]
    curvature = (w[2:] - 2 * w[1:-1] + w[:-2]) / H**2
    residual = curvature - MOMENT
    return np.mean(residual**2)
