"""Integrates a vehicle's speed in float16. Each step is under half the spacing of the running total, so the vehicle
never moves.
"""

import numpy as np

KIND = "precision"

rng = np.random.default_rng(223)
THROTTLE = rng.uniform(0.5, 1.0, size=(80, 4)).astype(np.float16)
START = np.array([600.0, 720.0, 810.0, 950.0], dtype=np.float16)
TRAVELLED = np.array([9.0, 10.0, 8.5, 9.5], dtype=np.float16)


def params():
    return {"gain": np.full(4, 1.5, dtype=np.float16), "creep": np.full(4, 0.1, dtype=np.float16)}


def loss(p, ops):
    origin = START
    position = origin
    for throttle in THROTTLE:
        speed = p["gain"] * throttle + p["creep"]
        position = position + 0.1 * speed  # <- cause
    return np.mean((position - origin - TRAVELLED) ** 2)
