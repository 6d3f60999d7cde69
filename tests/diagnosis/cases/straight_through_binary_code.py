"""An autoencoder with a binary code, trained with the straight-through estimator. The sign and the detach are
deliberate; nothing is wrong.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(24)
X = rng.normal(size=(14, 5))


def params():
    r = np.random.default_rng(124)
    return {"enc": r.normal(size=(5, 4)) * 0.4, "dec": r.normal(size=(4, 5)) * 0.4, "bias": np.zeros(5)}


def loss(p, ops):
    soft = np.tanh(X @ p["enc"])
    hard = np.sign(soft)
    code = soft + ops.detach(hard - soft)
    recon = code @ p["dec"] + p["bias"]
    balance = np.mean(np.mean(soft, axis=0) ** 2)
    return np.mean((recon - X) ** 2) + 0.1 * balance
