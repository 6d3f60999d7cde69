"""Learns a covariance from the identity and whitens returns with its eigenvectors. The loss is finite, but the first
gradient is NaN.
"""

import numpy as np

KIND = "nan_gradient"

rng = np.random.default_rng(205)
RETURNS = rng.normal(size=(30, 3)) @ np.array([[1.0, 0.4, 0.0], [0.0, 0.8, 0.3], [0.0, 0.0, 1.3]])


def params():
    return {"factor": np.eye(3), "mean": np.zeros(3)}


def loss(p, ops):
    cov = p["factor"] @ p["factor"].T
    values, vectors = np.linalg.eigh(cov)  # <- cause
    rotated = (RETURNS - p["mean"]) @ vectors
    white = rotated / np.sqrt(values)
    misfit = np.mean(np.sum(np.abs(white), axis=1))
    return 0.5 * (misfit + np.sum(np.log(values)))
