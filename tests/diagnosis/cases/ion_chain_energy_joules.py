"""The energy, in joules, of ions in a linear trap. The pairwise differences are intended and the tiny scale is just
the unit; nothing is wrong.
"""

import numpy as np

KIND = "healthy"

N = 7
OFF_DIAGONAL = 1.0 - np.eye(N)
COULOMB = 2.307e-22  # joule micrometres
TRAP = 1.5e-24  # joules per square micrometre


def params():
    r = np.random.default_rng(123)
    return {"position": np.linspace(-12.0, 12.0, N) + r.normal(size=N) * 0.5}


def loss(p, ops):
    x = p["position"]
    gap = x[:, None] - x[None, :]
    distance = np.sqrt(gap**2 + np.eye(N))
    total = 0.0
    total += 0.5 * COULOMB * np.sum(OFF_DIAGONAL / distance)
    total += 0.5 * TRAP * np.sum(x**2)
    return total
