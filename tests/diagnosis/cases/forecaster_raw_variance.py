"""A causal-attention forecaster predicts a mean and a variance per step. The Gaussian loss is NaN and the author
suspects the -inf mask.
"""

import numpy as np

KIND = "nan_forward"

rng = np.random.default_rng(6)
X = rng.normal(size=(8, 4))
NEXT = rng.normal(size=8)
PAST = np.tril(np.ones((8, 8), dtype=bool))


def params():
    r = np.random.default_rng(106)
    p = {name: r.normal(size=(4, 4)) * 0.5 for name in ("Wq", "Wk", "Wv")}
    p["Wout"] = r.normal(size=(4, 2)) * 0.5
    return p


def loss(p, ops):
    scores = (X @ p["Wq"]) @ (X @ p["Wk"]).T / 2.0
    scores = np.where(PAST, scores, -np.inf)
    e = np.exp(scores - np.max(scores, axis=1, keepdims=True))
    attn = e / np.sum(e, axis=1, keepdims=True)
    state = X + attn @ (X @ p["Wv"])
    head = state @ p["Wout"]
    mean = head[:, 0]
    var = head[:, 1] + 0.5  # <- cause
    log_var = np.log(var)  # <- cause
    misfit = (NEXT - mean) ** 2 / var
    return 0.5 * np.mean(log_var + misfit)
