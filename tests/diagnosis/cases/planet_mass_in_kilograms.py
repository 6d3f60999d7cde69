"""Fits a planet's mass and oblateness to its moons' periods in SI units. Values run from 1e-11 to 1e27, which is only
the units.
"""

import numpy as np

KIND = "healthy"

G = 6.674e-11
RADIUS = np.array([4.22e8, 6.71e8, 1.07e9, 1.88e9])
PERIOD = np.array([1.53e5, 3.07e5, 6.18e5, 1.44e6])


def params():
    return {"log_mass": np.array([0.4]), "oblateness": np.array([0.01])}


def loss(p, ops):
    kilograms = 1e27 * np.exp(p["log_mass"])
    bulge = 1.0 + 1.5 * p["oblateness"] * (7.1e7 / RADIUS) ** 2
    pull = G * kilograms * bulge
    period = 2 * np.pi * np.sqrt(RADIUS**3 / pull)
    return np.mean((period - PERIOD) ** 2)
