"""Fits the starting levels of tanks that drain by Torricelli's law. The simulation is finite, but one level's
gradient is infinite.
"""

import numpy as np

KIND = "inf_gradient"

rng = np.random.default_rng(207)
INFLOW = rng.uniform(0.5, 1.0, size=(12, 4))
FINAL = np.array([1.4, 0.9, 1.1, 1.8])
DT = 0.1


def params():
    return {"level": np.array([1.0, 0.6, 0.0, 1.5]), "valve": np.full(4, 0.4)}


def loss(p, ops):
    level = p["level"]
    for inflow in INFLOW:
        outflow = p["valve"] * np.sqrt(level)  # <- cause
        level = level + DT * (inflow - outflow)
    return np.mean((level - FINAL) ** 2)
