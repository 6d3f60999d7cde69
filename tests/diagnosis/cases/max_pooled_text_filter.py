"""A text classifier takes the maximum of each filter over 80 positions. Almost every position gets no gradient, as
with any max pooling.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(242)
WORDS = rng.normal(size=(6, 81, 4))
TOXIC = np.array([1.0, 0.0, 0.0, 1.0, 1.0, 0.0])


def params():
    r = np.random.default_rng(1242)
    return {"left": r.normal(size=(4, 5)) * 0.3, "right": r.normal(size=(4, 5)) * 0.3, "v": r.normal(size=5) * 0.3}


def loss(p, ops):
    response = WORDS[:, :-1] @ p["left"] + WORDS[:, 1:] @ p["right"]
    fired = np.maximum(response - 1.0, 0.0)
    logit = np.max(fired, axis=1) @ p["v"]
    return np.mean(np.logaddexp(0.0, logit) - TOXIC * logit)
