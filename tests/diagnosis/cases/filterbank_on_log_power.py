"""A keyword spotter applies positive filters to log power, which is always negative, then a rectifier written as a
mask. Only the output bias learns.
"""

import numpy as np

KIND = "dead"

rng = np.random.default_rng(215)
LOG_POWER = rng.normal(-6.0, 1.0, size=(20, 8))
KEYWORD = (LOG_POWER[:, 2] > -6.3).astype(float)


def params():
    r = np.random.default_rng(1215)
    return {"filters": r.uniform(0.05, 0.3, size=(8, 5)), "v": r.normal(size=5) * 0.5, "bias": np.zeros(1)}


def loss(p, ops):
    bands = LOG_POWER @ p["filters"]  # <- cause
    active = bands > 0  # <- cause
    hidden = bands * active  # <- cause
    logit = hidden @ p["v"] + p["bias"]
    return np.mean(np.logaddexp(0.0, logit) - KEYWORD * logit)
