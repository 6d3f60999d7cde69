"""A hand-written GRU for sequence regression. It trains worse than the library version, and one weight matrix keeps
its initial value.
"""

import numpy as np
from scipy.special import expit

KIND = "disconnected"
PARAM = "W_reset"

rng = np.random.default_rng(14)
SEQ = rng.normal(size=(6, 5, 2))
Y = SEQ[:, :, 0].mean(axis=0)


def params():
    r = np.random.default_rng(114)
    p = {name: r.normal(size=(6, 4)) * 0.4 for name in ("W_update", "W_reset", "W_cand")}
    p["w_out"] = r.normal(size=4) * 0.5
    return p


def loss(p, ops):
    h = np.zeros((5, 4))
    for x in SEQ:
        xh = np.concatenate([x, h], axis=1)
        update = expit(xh @ p["W_update"])
        reset = expit(xh @ p["W_update"])
        cand = np.tanh(np.concatenate([x, reset * h], axis=1) @ p["W_cand"])
        h = (1 - update) * h + update * cand
    return np.mean((h @ p["w_out"] - Y) ** 2)
