"""Matrix factorisation on a batch of eight ratings. Nearly every row of both tables has a zero gradient because it
was not looked up.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(230)
USERS = rng.integers(0, 500, size=8)
ITEMS = rng.integers(0, 900, size=8)
STARS = rng.integers(1, 6, size=8).astype(float)


def params():
    r = np.random.default_rng(1230)
    return {"user": r.normal(size=(500, 4)) * 0.3, "item": r.normal(size=(900, 4)) * 0.3, "bias": np.zeros(900)}


def loss(p, ops):
    taste, traits = p["user"][USERS], p["item"][ITEMS]
    rating = 3.0 + p["bias"][ITEMS] + np.sum(taste * traits, axis=1)
    decay = np.mean(taste**2) + np.mean(traits**2)
    return np.mean((rating - STARS) ** 2) + 0.01 * decay
