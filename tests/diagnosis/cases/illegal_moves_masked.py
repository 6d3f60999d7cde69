"""A board-game policy gives illegal moves a logit of -inf. Their log-probabilities are -inf too, but only legal ones
are ever read.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(235)
BOARDS = rng.normal(size=(10, 6))
PLAYED = rng.integers(0, 9, size=10)
LEGAL = rng.random((10, 9)) < 0.25
LEGAL[np.arange(10), PLAYED] = True


def params():
    r = np.random.default_rng(1235)
    return {"W1": r.normal(size=(6, 8)) * 0.4, "W2": r.normal(size=(8, 9)) * 0.4}


def loss(p, ops):
    logits = np.where(LEGAL, np.tanh(BOARDS @ p["W1"]) @ p["W2"], -np.inf)
    shifted = logits - np.max(logits, axis=1, keepdims=True)
    logp = shifted - np.log(np.sum(np.exp(shifted), axis=1, keepdims=True))
    return -np.mean(logp[np.arange(10), PLAYED])
