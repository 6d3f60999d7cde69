"""A classifier built from two hand-written ops and trained on the Brier score. It learns, but stalls at a worse loss
than the autodiff version.
"""

import numpy as np

KIND = "wrong_gradient"

rng = np.random.default_rng(15)
X = rng.normal(size=(12, 4))
ONEHOT = np.eye(3)[rng.integers(0, 3, size=12)]


def params():
    r = np.random.default_rng(115)
    return {"W1": r.normal(size=(4, 5)) * 0.5, "W2": r.normal(size=(5, 3)) * 0.5}


def softmax_forward(z):
    e = np.exp(z - z.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def softmax_backward(grad, out, z):
    return (grad * out * (1 - out),)


def loss(p, ops):
    squash = ops.custom(lambda z: np.tanh(z), lambda grad, out, z: (grad * (1 - out**2),))
    softmax = ops.custom(softmax_forward, softmax_backward)
    hidden = squash(X @ p["W1"])
    logits = hidden @ p["W2"]
    probs = softmax(logits)  # <- cause
    brier = np.sum((probs - ONEHOT) ** 2, axis=1)
    return np.mean(brier)
