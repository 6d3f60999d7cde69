"""A float32 bigram model multiplies its token probabilities before taking the log. Long sentences give an infinite
loss.
"""

import numpy as np

KIND = "inf_forward"

rng = np.random.default_rng(202)
VOCAB = 40
TOKENS = rng.integers(0, VOCAB, size=(3, 61))


def params():
    r = np.random.default_rng(1202)
    shapes = {"embed": (VOCAB, 6), "unembed": (6, VOCAB)}
    return {name: (r.normal(size=s) * 0.4).astype(np.float32) for name, s in shapes.items()}


def loss(p, ops):
    logits = p["embed"][TOKENS[:, :-1]] @ p["unembed"]
    e = np.exp(logits - np.max(logits, axis=-1, keepdims=True))
    probs = e / np.sum(e, axis=-1, keepdims=True)
    chosen = probs[np.arange(3)[:, None], np.arange(60), TOKENS[:, 1:]]
    log_likelihood = np.log(np.prod(chosen, axis=1))  # <- cause
    return -np.mean(log_likelihood) / 60
