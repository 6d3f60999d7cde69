"""A float16 autoencoder for normalised image patches. Every value stays well inside the type's range and the rounding
is harmless.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(236)
PATCHES = rng.normal(size=(12, 9)).astype(np.float16)


def params():
    r = np.random.default_rng(1236)
    shapes = {"enc": (9, 4), "enc_bias": (4,), "dec": (4, 9), "dec_bias": (9,)}
    return {name: (r.normal(size=s) * 0.3).astype(np.float16) for name, s in shapes.items()}


def loss(p, ops):
    code = np.tanh(PATCHES @ p["enc"] + p["enc_bias"])
    rebuilt = code @ p["dec"] + p["dec_bias"]
    error = rebuilt - PATCHES
    return np.mean(error * error)
