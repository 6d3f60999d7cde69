"""Causal self-attention over a batch of prompts. The loss is NaN as soon as one prompt is padded on the left."""

import numpy as np

KIND = "nan_forward"

rng = np.random.default_rng(2)
X = rng.normal(size=(2, 5, 4))
Y = rng.normal(size=(2, 5, 4))
REAL = np.array([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]], dtype=bool)
VISIBLE = np.tril(np.ones((5, 5), dtype=bool))[None] & REAL[:, None, :]
WEIGHT = REAL / REAL.sum()


def params():
    r = np.random.default_rng(102)
    return {name: r.normal(size=(4, 4)) * 0.5 for name in ("Wq", "Wk", "Wv")}


def softmax(s):
    shifted = s - np.max(s, axis=-1, keepdims=True)  # <- cause
    e = np.exp(shifted)
    return e / np.sum(e, axis=-1, keepdims=True)


def loss(p, ops):
    q, k, v = X @ p["Wq"], X @ p["Wk"], X @ p["Wv"]
    scores = q @ np.swapaxes(k, 1, 2) / 2.0
    scores = np.where(VISIBLE, scores, -np.inf)  # <- cause
    out = X + softmax(scores) @ v
    per_token = np.mean((out - Y) ** 2, axis=-1)
    return np.sum(per_token * WEIGHT)
