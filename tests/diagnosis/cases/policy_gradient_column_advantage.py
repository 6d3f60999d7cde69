"""REINFORCE with the advantages stored as a column. Every action is weighted by every advantage, and the policy
learns nothing useful.
"""

import numpy as np

KIND = "broadcast"

rng = np.random.default_rng(221)
STATES = rng.normal(size=(14, 4))
ACTIONS = rng.integers(0, 3, size=14)
ADVANTAGE = rng.normal(0.4, 1.0, size=(14, 1))


def params():
    r = np.random.default_rng(1221)
    return {"W1": r.normal(size=(4, 6)) * 0.5, "W2": r.normal(size=(6, 3)) * 0.5}


def loss(p, ops):
    logits = np.tanh(STATES @ p["W1"]) @ p["W2"]
    logp = logits - np.log(np.sum(np.exp(logits), axis=1, keepdims=True))
    taken = logp[np.arange(14), ACTIONS]
    objective = taken * ADVANTAGE  # <- cause
    entropy = -np.sum(np.exp(logp) * logp, axis=1)
    return -np.mean(objective) - 0.01 * np.mean(entropy)
