"""A support vector machine on a batch that lies wholly outside the margin. The hinge passes nothing and only the
ridge term acts.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(232)
SIDE = np.where(np.arange(20) % 2, 1.0, -1.0)
X = SIDE[:, None] * np.array([2.0, -1.5, 0.0]) + 0.3 * rng.normal(size=(20, 3))


def params():
    return {"w": np.array([0.8, -0.6, 0.05]), "b": np.array([0.1])}


def loss(p, ops):
    score = X @ p["w"] + p["b"]
    margin = SIDE * score
    hinge = np.maximum(0.0, 1.0 - margin)
    ridge = 0.5 * np.sum(p["w"] ** 2)
    return np.mean(hinge) + 0.01 * ridge
