"""A denoiser with a hand-written convolution. The filter's gradient is right, but the layer in front of it learns
badly.
"""

import numpy as np

KIND = "wrong_gradient"

rng = np.random.default_rng(208)
NOISY = rng.normal(size=(24, 3))
CLEAN = np.sin(np.arange(20) / 3.0)


def params():
    r = np.random.default_rng(1208)
    return {"mix": r.normal(size=3) * 0.6, "kernel": r.normal(size=5) * 0.5}


def filter_forward(signal, kernel):
    return np.correlate(signal, kernel, "valid")


def filter_backward(grad, out, signal, kernel):
    d_signal = np.convolve(grad, kernel[::-1])
    return d_signal, np.correlate(signal, grad, "valid")


def loss(p, ops):
    fir = ops.custom(filter_forward, filter_backward)
    mono = np.tanh(NOISY @ p["mix"])
    denoised = fir(mono, p["kernel"])  # <- cause
    return np.mean((denoised - CLEAN) ** 2)
