"""Fits an exponential decay to a photocurrent measured in amperes, with a hand-written op. The gradient check passes,
yet the decay rate runs the wrong way.
"""

import numpy as np

KIND = "wrong_gradient"

rng = np.random.default_rng(17)
TIME = np.linspace(0.0, 3.0, 20)
AMPS = 1e-9 * (2.0 * np.exp(-1.3 * TIME) + 0.2 + 0.02 * rng.normal(size=20))


def params():
    return {"peak": np.array([1.5]), "log_rate": np.array([-0.4]), "dark": np.array([0.1])}


def decay_forward(peak, rate):
    return 1e-9 * peak * np.exp(-rate * TIME)


def decay_backward(grad, out, peak, rate):
    d_peak = np.sum(grad * out / peak, keepdims=True)
    d_rate = np.sum(grad * out * TIME, keepdims=True)
    return d_peak, d_rate


def loss(p, ops):
    decay = ops.custom(decay_forward, decay_backward)
    rate = np.exp(p["log_rate"])
    signal = decay(p["peak"], rate)  # <- cause
    model = signal + 1e-9 * p["dark"]
    return np.mean((model - AMPS) ** 2)
