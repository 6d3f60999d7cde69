"""A mixture of experts picks one expert per token by argmax and never uses the router's score. The routing stays
random.
"""

import numpy as np

KIND = "disconnected"

rng = np.random.default_rng(219)
X = rng.normal(size=(18, 4))
Y = rng.normal(size=(18, 2))
ROWS = np.arange(18)


def params():
    r = np.random.default_rng(1219)
    return {"router": r.normal(size=(4, 3)) * 0.5, "experts": r.normal(size=(3, 4, 2)) * 0.5}


def loss(p, ops):
    scores = X @ p["router"]
    choice = np.argmax(scores, axis=1)  # <- cause
    outputs = np.einsum("td,edo->teo", X, p["experts"])
    routed = outputs[ROWS, choice]
    return np.mean((routed - Y) ** 2)
