"""Clones a driving policy from sensor readings in their raw units. Every hidden unit outputs +1 or -1 and the first
layer does not learn.
"""

import numpy as np

KIND = "saturated"

rng = np.random.default_rng(12)
OBS = np.array([90.0, 30.0, 12.0, 60.0]) + rng.normal(size=(24, 4)) * [5.0, 2.0, 1.0, 4.0]
ACTIONS = rng.uniform(-0.5, 0.5, size=(24, 2))


def params():
    r = np.random.default_rng(112)
    w1 = r.uniform(0.03, 0.12, size=(4, 8)) * r.choice([-1.0, 1.0], size=8)
    return {"W1": w1, "b1": np.zeros(8), "W2": r.normal(size=(8, 2)) * 0.2, "b2": np.zeros(2)}


def loss(p, ops):
    z = OBS @ p["W1"] + p["b1"]  # <- cause
    hidden = np.tanh(z)  # <- cause
    action = hidden @ p["W2"] + p["b2"]
    imitation = np.mean((action - ACTIONS) ** 2)
    effort = np.mean(action**2)
    return imitation + 0.05 * effort
