"""Double Q-learning. The next action comes from an argmax and the bootstrapped target is detached, both on purpose."""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(228)
STATE, AFTER = rng.normal(size=(2, 16, 4))
ACTION = rng.integers(0, 3, size=16)
REWARD = rng.normal(size=16)
ALIVE = rng.random(16) > 0.2
ROWS = np.arange(16)


def params():
    r = np.random.default_rng(1228)
    return {"W1": r.normal(size=(4, 8)) * 0.5, "W2": r.normal(size=(8, 3)) * 0.4}


def q_values(p, states):
    return np.maximum(states @ p["W1"], 0.0) @ p["W2"]


def loss(p, ops):
    best = np.argmax(q_values(p, AFTER), axis=1)
    target_network = {name: ops.detach(w) * 0.98 for name, w in p.items()}
    target = REWARD + 0.99 * ALIVE * q_values(target_network, AFTER)[ROWS, best]
    return np.mean((q_values(p, STATE)[ROWS, ACTION] - target) ** 2)
