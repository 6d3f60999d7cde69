"""A depth estimator keeps a channel axis that the ground truth lacks. It learns the batch's average depth map for
every image.
"""

import numpy as np

KIND = "broadcast"

rng = np.random.default_rng(220)
IMAGES = rng.normal(size=(5, 3, 6, 7))
DEPTH = 2.0 + 0.5 * IMAGES[:, 0] - 0.3 * IMAGES[:, 2]


def params():
    r = np.random.default_rng(1220)
    return {"W1": r.normal(size=(3, 4)) * 0.5, "W2": r.normal(size=(4, 1)) * 0.5, "offset": np.ones(1)}


def loss(p, ops):
    features = np.tanh(np.einsum("bchw,cf->bfhw", IMAGES, p["W1"]))
    estimate = np.einsum("bfhw,fo->bohw", features, p["W2"]) + p["offset"]
    error = np.abs(estimate - DEPTH)  # <- cause
    edges = np.abs(estimate[..., 1:] - estimate[..., :-1])
    return np.mean(error) + 0.01 * np.mean(edges)
