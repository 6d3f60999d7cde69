"""Fits the conductances of a resistor ladder, in siemens, through a hand-written linear solve. The implicit rule is
right, though the matrix entries are about 1e-9.
"""

import numpy as np

KIND = "healthy"

LINKS = np.eye(5) - np.eye(5, k=-1)
CURRENT = 1e-9 * np.array([0.0, 0.2, 0.0, 0.3, 0.5])
VOLTS = np.array([0.8, 1.9, 2.5, 3.4, 3.7])


def params():
    r = np.random.default_rng(1245)
    return {"log_conductance": r.normal(size=5) * 0.2}


def solve_forward(matrix):
    return np.linalg.solve(matrix, CURRENT)


def solve_backward(grad, out, matrix):
    return (-np.outer(np.linalg.solve(matrix.T, grad), out),)


def loss(p, ops):
    solve = ops.custom(solve_forward, solve_backward)
    siemens = 1e-9 * np.exp(p["log_conductance"])
    volts = solve((LINKS.T * siemens) @ LINKS)
    return np.mean((volts - VOLTS) ** 2)
