"""Minimises the variance of a hedged book in float32, as the mean square less the squared mean. The variance comes
out as rounding noise, whatever the hedge.
"""

import numpy as np

KIND = "precision"

rng = np.random.default_rng(222)
PRICES = (np.array([9000.0, 4000.0, 2500.0]) + rng.normal(size=(40, 3))).astype(np.float32)


def params():
    return {"holding": np.array([1.0, 0.5, -0.3], dtype=np.float32)}


def loss(p, ops):
    value = PRICES @ p["holding"]
    mean = np.mean(value)
    mean_square = np.mean(value * value)
    variance = mean_square - mean * mean  # <- cause
    budget = (np.sum(p["holding"]) - 1.0) ** 2
    return variance + budget
