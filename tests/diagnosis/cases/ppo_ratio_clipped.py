"""A late PPO epoch. Most probability ratios have left the trust region, and the clip stops their gradient as it is
meant to.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(246)
STATES = rng.normal(size=(24, 3))
ACTIONS = rng.normal(size=24)
ADVANTAGE = rng.normal(size=24)
POLICY = np.array([0.3, -0.2, 0.1])
OLD_LOGP = -0.5 * (ACTIONS - STATES @ POLICY) ** 2 - np.sign(ADVANTAGE) * rng.uniform(0.1, 0.6, size=24)


def params():
    return {"w": POLICY.copy(), "log_std": np.zeros(1)}


def loss(p, ops):
    z = (ACTIONS - STATES @ p["w"]) / np.exp(p["log_std"])
    ratio = np.exp(-0.5 * z**2 - p["log_std"] - OLD_LOGP)
    clipped = np.clip(ratio, 0.8, 1.2)
    return -np.mean(np.minimum(ratio * ADVANTAGE, clipped * ADVANTAGE))
