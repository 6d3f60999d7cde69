"""Eight residual blocks, each behind a gate that starts at zero. Only the gates and the head get a gradient on the
first step, by design.
"""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(227)
X = rng.normal(size=(14, 5))
Y = np.sin(X[:, 0]) * X[:, 1]


def params():
    r = np.random.default_rng(1227)
    p = {f"W{i}": r.normal(size=(5, 5)) * 0.45 for i in range(8)}
    return p | {"gates": np.zeros(8), "head": r.normal(size=5) * 0.4}


def loss(p, ops):
    h = X
    for i in range(8):
        branch = np.tanh(h @ p[f"W{i}"])
        h = h + p["gates"][i] * branch
    return np.mean((h @ p["head"] - Y) ** 2)
