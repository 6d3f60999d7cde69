"""A Gaussian mixture with well separated clusters. Far components underflow to exactly zero inside the log-sum-exp,
which does no harm.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(244)
CENTRES = np.array([-60.0, 0.0, 70.0])
DATA = np.repeat(CENTRES, 8) + rng.normal(size=24)


def params():
    r = np.random.default_rng(1244)
    return {"mean": CENTRES + r.normal(size=3) * 0.5, "log_std": np.zeros(3)}


def loss(p, ops):
    z = (DATA[:, None] - p["mean"]) / np.exp(p["log_std"])
    log_density = -0.5 * z**2 - p["log_std"]
    top = np.max(log_density, axis=1, keepdims=True)
    total = np.sum(np.exp(log_density - top), axis=1)
    return -np.mean(top[:, 0] + np.log(total))
