"""A two-head causal attention block with an additive -inf mask, trained on next-token prediction. Nothing is wrong."""

import numpy as np

KIND = "healthy"

rng = np.random.default_rng(19)
X = rng.normal(size=(6, 4))
NEXT = rng.integers(0, 5, size=6)
MASK = np.triu(np.full((6, 6), -np.inf), k=1)


def params():
    r = np.random.default_rng(119)
    p = {name: r.normal(size=(4, 2, 2)) * 0.5 for name in ("Wq", "Wk", "Wv")}
    p["Wout"] = r.normal(size=(4, 5)) * 0.5
    return p


def loss(p, ops):
    q, k, v = (np.einsum("td,dhe->hte", X, p[name]) for name in ("Wq", "Wk", "Wv"))
    scores = np.einsum("hte,hse->hts", q, k) / 2**0.5 + MASK
    e = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
    attn = e / np.sum(e, axis=-1, keepdims=True)
    mixed = np.einsum("hts,hse->the", attn, v).reshape(6, 4)
    logits = (X + mixed) @ p["Wout"]
    logp = logits - np.log(np.sum(np.exp(logits), axis=1, keepdims=True))
    return -np.mean(logp[np.arange(6), NEXT])
