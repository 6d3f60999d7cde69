"""A vector-quantised autoencoder. The argmin, the three detaches and the unused codes are all part of the method."""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(239)
X = rng.normal(size=(10, 5))


def params():
    r = np.random.default_rng(1239)
    shapes = {"enc": (5, 3), "codebook": (24, 3), "dec": (3, 5)}
    return {name: r.normal(size=s) * 0.5 for name, s in shapes.items()}


def loss(p, ops):
    z = X @ p["enc"]
    distance = np.sum((z[:, None, :] - p["codebook"][None, :, :]) ** 2, axis=-1)
    code = p["codebook"][np.argmin(distance, axis=1)]
    passed = z + ops.detach(code - z)
    codebook = np.mean((code - ops.detach(z)) ** 2)
    commitment = np.mean((z - ops.detach(code)) ** 2)
    return np.mean((passed @ p["dec"] - X) ** 2) + codebook + 0.25 * commitment
