"""Learns a colour correction, clipping the result to [0, 1]. The photos are still in bytes, so every output is white
and nothing trains.
"""

import numpy as np

KIND = "dead"

rng = np.random.default_rng(214)
PHOTO = rng.integers(30, 256, size=(6, 6, 3)).astype(float)
GRADED = (PHOTO / 255) ** 0.8


def params():
    r = np.random.default_rng(1214)
    return {"mix": 0.9 * np.eye(3) + r.normal(size=(3, 3)) * 0.02, "lift": np.zeros(3)}


def loss(p, ops):
    corrected = PHOTO @ p["mix"] + p["lift"]  # <- cause
    shown = np.clip(corrected, 0.0, 1.0)  # <- cause
    pixel = np.mean((shown - GRADED) ** 2)
    cast = np.mean(shown, axis=(0, 1)) - GRADED.mean(axis=(0, 1))
    return pixel + 0.1 * np.sum(cast**2)
