"""A generator trained on the original minimax loss against a critic that rejects every sample with certainty. The
samples never improve.
"""

import numpy as np

KIND = "saturated"

rng = np.random.default_rng(217)
NOISE = rng.normal(size=(16, 3))
CRITIC_W = np.array([3.0, 2.0])
CRITIC_B = -24.0


def params():
    r = np.random.default_rng(1217)
    return {"G1": r.normal(size=(3, 6)) * 0.5, "G2": r.normal(size=(6, 2)) * 0.2, "shift": np.zeros(2)}


def loss(p, ops):
    fake = np.tanh(NOISE @ p["G1"]) @ p["G2"] + p["shift"]
    logit = fake @ CRITIC_W + CRITIC_B  # <- cause
    believed = 1 / (1 + np.exp(-logit))  # <- cause
    spread = np.mean(p["G2"] ** 2)
    return np.mean(np.log(1 - believed)) + 1e-3 * spread  # <- cause
