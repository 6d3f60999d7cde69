"""The generator step of a small GAN, adapted from the critic step. The generator's samples never change."""

import numpy as np

KIND = "disconnected"

rng = np.random.default_rng(13)
NOISE = rng.normal(size=(16, 3))


def params():
    r = np.random.default_rng(113)
    return {
        "G1": r.normal(size=(3, 6)) * 0.5,
        "G2": r.normal(size=(6, 2)) * 0.5,
        "D1": r.normal(size=(2, 6)) * 0.5,
        "d2": r.normal(size=6) * 0.5,
    }


def critic(p, samples):
    return np.tanh(samples @ p["D1"]) @ p["d2"]


def loss(p, ops):
    hidden = np.tanh(NOISE @ p["G1"])
    fake = hidden @ p["G2"]
    samples = ops.detach(fake)  # <- cause
    score = critic(p, samples)
    fooled = np.logaddexp(0.0, -score)
    return np.mean(fooled)
