"""Predicts rainfall from radar features. Gauges that were offline get zero weight, yet the loss is NaN."""

import numpy as np

KIND = "nan_forward"

rng = np.random.default_rng(200)
RADAR = rng.normal(size=(18, 4))
RAIN = rng.gamma(2.0, 1.5, size=18)
RAIN[[4, 13]] = np.nan  # <- cause
ONLINE = np.isfinite(RAIN).astype(float)


def params():
    r = np.random.default_rng(1200)
    return {"W": r.normal(size=(4, 6)) * 0.5, "v": r.normal(size=6) * 0.5, "base": np.ones(1)}


def loss(p, ops):
    hidden = np.tanh(RADAR @ p["W"])
    forecast = np.logaddexp(0.0, hidden @ p["v"] + p["base"])
    error = forecast - RAIN  # <- cause
    weighted = ONLINE * error**2
    return np.sum(weighted) / ONLINE.sum()
