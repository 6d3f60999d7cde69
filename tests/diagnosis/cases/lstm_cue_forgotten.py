"""An LSTM must recall a cue given before 30 distractors. Its forget bias has the wrong sign and the cue encoder never
learns.
"""

import numpy as np
from scipy.special import expit

KIND = "vanishing"

rng = np.random.default_rng(212)
CUE = rng.choice([-1.0, 1.0], size=(8, 2))
DISTRACTORS = rng.normal(size=(30, 8, 2))


def params():
    r = np.random.default_rng(1212)
    p = {name: r.normal(size=(2, 4)) * 0.4 for name in ("W_cue", "W_forget", "W_input", "W_cell")}
    return p | {"b_forget": np.full(4, -3.0), "W_out": r.normal(size=(4, 2)) * 0.5}


def loss(p, ops):
    cell = CUE @ p["W_cue"]
    for x in DISTRACTORS:
        forget = expit(x @ p["W_forget"] + p["b_forget"])  # <- cause
        write = expit(x @ p["W_input"]) * np.tanh(x @ p["W_cell"])
        cell = forget * cell + 0.2 * write  # <- cause
    return np.mean((np.tanh(cell) @ p["W_out"] - CUE) ** 2)
