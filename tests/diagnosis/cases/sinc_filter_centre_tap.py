"""Learns the cutoff of a windowed-sinc audio filter. The centre tap is special-cased and the loss is right, but the
cutoff turns NaN.
"""

import numpy as np

KIND = "nan_gradient"

rng = np.random.default_rng(204)
TAPS = np.arange(-8.0, 9.0)
WINDOW = np.hamming(17)
FRAMES = rng.normal(size=(20, 17))
WANTED = FRAMES @ (0.4 * np.sinc(0.4 * TAPS) * WINDOW)


def params():
    return {"cutoff": np.array([0.25]), "gain": np.array([0.9])}


def loss(p, ops):
    phase = np.pi * p["cutoff"] * TAPS
    ratio = np.sin(phase) / phase  # <- cause
    sinc = np.where(TAPS == 0, 1.0, ratio)  # <- cause
    kernel = p["gain"] * p["cutoff"] * sinc * WINDOW
    return np.mean((FRAMES @ kernel - WANTED) ** 2)
