"""Fits a texture so that its lit, gamma-encoded rendering matches a photo. The loss is finite, but a few texels jump
to infinity.
"""

import numpy as np

KIND = "inf_gradient"

rng = np.random.default_rng(4)
PHOTO = rng.uniform(0.2, 0.9, size=(6, 6))
LIGHT = rng.uniform(0.6, 1.0, size=(6, 6))


def params():
    texture = np.random.default_rng(104).uniform(0.1, 0.8, size=(6, 6))
    texture[2, 1:4] = 0.0
    return {"texture": texture}


def loss(p, ops):
    tex = p["texture"]
    linear = tex * LIGHT
    encoded = linear ** (1 / 2.2)  # <- cause
    data_term = np.mean((encoded - PHOTO) ** 2)
    dy = tex[1:, :] - tex[:-1, :]
    dx = tex[:, 1:] - tex[:, :-1]
    smooth = np.mean(dy**2) + np.mean(dx**2)
    return data_term + 0.1 * smooth
