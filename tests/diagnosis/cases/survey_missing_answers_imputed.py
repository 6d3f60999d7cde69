"""A regression on survey data with NaN for unanswered questions. A learned value replaces each NaN before any
arithmetic touches it.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(241)
ANSWERS = rng.normal(size=(20, 4))
INCOME = ANSWERS @ np.array([0.5, -0.2, 0.8, 0.1])
ANSWERS[rng.random((20, 4)) < 0.2] = np.nan
MISSING = np.isnan(ANSWERS)


def params():
    r = np.random.default_rng(1241)
    return {"fill": np.zeros(4), "w": r.normal(size=4) * 0.5, "b": np.zeros(1)}


def loss(p, ops):
    complete = np.where(MISSING, p["fill"] * np.ones((20, 1)), ANSWERS)
    pred = complete @ p["w"] + p["b"]
    return np.mean((pred - INCOME) ** 2)
