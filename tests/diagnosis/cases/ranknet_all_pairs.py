"""Learns to rank documents from every pair of them. A column of scores less a row of scores is intended."""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(240)
DOCS = rng.normal(size=(12, 5))
GRADE = rng.integers(0, 4, size=12)
BETTER = (GRADE[:, None] > GRADE).astype(float)


def params():
    r = np.random.default_rng(1240)
    return {"W1": r.normal(size=(5, 6)) * 0.4, "W2": r.normal(size=(6, 1)) * 0.5}


def loss(p, ops):
    score = np.tanh(DOCS @ p["W1"]) @ p["W2"]
    lead = score - score[:, 0]
    wrong_order = np.logaddexp(0.0, -lead)
    return np.sum(BETTER * wrong_order) / BETTER.sum()
