"""Refines surface normals by minimising the mean angle to the ground truth. Batches that contain flat floor give NaN
gradients.
"""

import numpy as np

KIND = "nan_gradient"

rng = np.random.default_rng(3)
TRUE = rng.normal(size=(12, 3))
TRUE[4] = [0.0, 0.0, 1.0]
TRUE /= np.linalg.norm(TRUE, axis=1, keepdims=True)
COARSE = TRUE + 0.3 * rng.normal(size=(12, 3))
COARSE[4] = [0.0, 0.0, 1.0]
FEATURES = rng.normal(size=(12, 4))


def params():
    return {"W": np.zeros((4, 3)), "b": np.zeros(3)}


def loss(p, ops):
    correction = FEATURES @ p["W"] + p["b"]
    raw = COARSE + correction
    length = np.sqrt(np.sum(raw**2, axis=1, keepdims=True))
    normal = raw / length
    cos = np.sum(normal * TRUE, axis=1)
    angle = np.arccos(cos)  # <- cause
    degrees = angle * (180.0 / np.pi)
    return np.mean(degrees) + 0.01 * np.sum(p["W"] ** 2)
