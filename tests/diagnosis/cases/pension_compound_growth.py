"""Chooses yearly savings over 40 years of compound interest. An early deposit counts about fifteen times a late one,
which is the true sensitivity.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(243)
GROWTH = 1.07 + 0.03 * rng.normal(size=(40, 8))
GOAL = 1.5e6


def params():
    return {"deposit": np.full(40, 5000.0)}


def loss(p, ops):
    wealth = np.zeros(8)
    for year in range(40):
        wealth = wealth * GROWTH[year] + p["deposit"][year]
    shortfall = (wealth - GOAL) / GOAL
    strain = np.mean((p["deposit"] / 2e4) ** 2)
    return np.mean(shortfall**2) + strain
