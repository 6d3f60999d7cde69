"""Tunes a damped suspension so that it settles at the right height under four loads. Early motion has no effect on
the end, which is the physics.
"""

import numpy as np

KIND = "healthy"

LOADS = np.array([1.0, 2.0, 3.0, 4.0])
HEIGHT = 1.0 - LOADS / 5.0
DT = 0.15


def params():
    return {"stiffness": np.array([4.0]), "rest": np.array([0.9])}


def loss(p, ops):
    x, v = np.zeros(4), np.zeros(4)
    for _ in range(120):
        force = p["stiffness"] * (p["rest"] - x) - 3.0 * v - LOADS
        v = v + DT * force
        x = x + DT * v
    return np.mean((x - HEIGHT) ** 2)
