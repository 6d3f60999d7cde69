"""Trains unit-length speaker embeddings. One nearly silent clip makes the bias gradient a billion times that of the
weights.
"""

import numpy as np

KIND = "exploding"

rng = np.random.default_rng(211)
CLIPS = rng.normal(size=(12, 5))
CLIPS[7] *= 1e-10
VOICES = rng.normal(size=(12, 4))
VOICES /= np.linalg.norm(VOICES, axis=1, keepdims=True)


def params():
    r = np.random.default_rng(1211)
    return {"W": r.normal(size=(5, 4)) * 0.5, "b": np.zeros(4)}


def loss(p, ops):
    raw = CLIPS @ p["W"] + p["b"]
    length = np.sqrt(np.sum(raw**2, axis=1, keepdims=True))  # <- cause
    unit = raw / length  # <- cause
    similarity = np.sum(unit * VOICES, axis=1)
    return np.mean(1.0 - similarity)
