"""Recovers a rod's starting temperature through an explicit heat solver. The time step is past the stability limit
and the gradient is astronomical.
"""

import numpy as np

KIND = "exploding"

GRID = np.linspace(0.0, 2 * np.pi, 24, endpoint=False)
MEASURED = 0.3 * np.sin(GRID)
COURANT = 0.7


def params():
    r = np.random.default_rng(1210)
    return {"start": np.sin(GRID) + 0.01 * r.normal(size=24)}


def loss(p, ops):
    u = p["start"]
    for _ in range(40):
        curvature = np.roll(u, 1) - 2 * u + np.roll(u, -1)  # <- cause
        u = u + COURANT * curvature  # <- cause
    misfit = u - MEASURED
    return np.mean(misfit**2)
