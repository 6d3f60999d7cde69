"""A bag-of-words scorer with a hand-written embedding lookup. Its unit test passes, but frequent words learn too
slowly.
"""

import numpy as np

KIND = "wrong_gradient"

TOKENS = np.array([[0, 3, 5], [1, 7, 2], [4, 3, 9], [8, 6, 10]])
SCORE = np.array([1.0, -0.5, 0.3, -1.2])


def params():
    r = np.random.default_rng(116)
    return {"table": r.normal(size=(11, 3)) * 0.6, "w": r.normal(size=3)}


def lookup_forward(table):
    return table[TOKENS]


def lookup_backward(grad, out, table):
    d_table = np.zeros_like(table)
    d_table[TOKENS] += grad
    return (d_table,)


def loss(p, ops):
    lookup = ops.custom(lookup_forward, lookup_backward)
    vectors = lookup(p["table"])  # <- cause
    sentence = np.tanh(np.mean(vectors, axis=1))
    pred = sentence @ p["w"]
    return np.mean((pred - SCORE) ** 2)
