"""Forward and backward through each family of ops, small and large, beside HIPS autograd and MyGrad."""

import numpy as np

from benchmarks.peers import hips_autograd, mygrad_eager
from benchmarks.steps import plain
from benchmarks.timing import duration, mean_seconds, print_table

SIDES = {"small": 8, "large": 400}
# Functions of a NumPy-like namespace and two positive square matrices, the first of them well conditioned.
FAMILIES = {
    "arithmetic": lambda np, x, y: (x + y) * x - y / x,
    "broadcasting": lambda np, x, y: x * y[0] + y[:, :1],
    "powers": lambda np, x, y: x**2 + x**0.5 + x**y,
    "exp and log": lambda np, x, y: np.log(x) * np.exp(-y),
    "trigonometric": lambda np, x, y: np.sin(x) * np.tanh(y) + np.arctan2(x, y),
    "logaddexp": lambda np, x, y: np.logaddexp(x, y),
    "sinc": lambda np, x, y: np.sinc(x),
    "relu and abs": lambda np, x, y: np.maximum(x - 1, 0) + np.abs(y - 1),
    "where": lambda np, x, y: np.where(x > 1, x, y),
    "clip": lambda np, x, y: np.clip(x, 0.8, 1.2),
    "sum and mean": lambda np, x, y: np.sum(x, axis=0) + np.mean(y, axis=1),
    "max": lambda np, x, y: np.max(x, axis=1),
    "var and std": lambda np, x, y: np.var(x, axis=0) + np.std(y, axis=1),
    "prod": lambda np, x, y: np.prod(y, axis=1),
    "cumsum": lambda np, x, y: np.cumsum(x, axis=1),
    "cumprod": lambda np, x, y: np.cumprod(y, axis=1),
    "sort": lambda np, x, y: np.sort(np.ravel(y)),
    "reshape and transpose": lambda np, x, y: np.reshape(np.transpose(x), (2, -1)),
    "slicing": lambda np, x, y: x[1:, ::2] * y[:-1, 1::2],
    "array indexing": lambda np, x, y: x[np.arange(len(x)) // 2],
    "joining": lambda np, x, y: np.concatenate([np.stack([x, y]), x[None]]),
    "repeat and roll": lambda np, x, y: np.roll(np.repeat(x, 2, axis=0), 3, axis=1),
    "tile and pad": lambda np, x, y: np.pad(np.tile(x, (2, 1)), 2, "constant"),
    "diagonals": lambda np, x, y: np.tril(x) + np.diag(y),
    "diff": lambda np, x, y: np.diff(x, axis=0),
    "matmul": lambda np, x, y: x @ y,
    "einsum": lambda np, x, y: np.einsum("ij,kj->ik", x, y),
    "tensordot and outer": lambda np, x, y: np.tensordot(x, y, 1) + np.outer(x[0], y[0]),
    "norm": lambda np, x, y: np.linalg.norm(x, axis=1),
    "solve and inv": lambda np, x, y: np.linalg.solve(x, y) + np.linalg.inv(x),
    "slogdet": lambda np, x, y: np.linalg.slogdet(x)[1],
    "eigh": lambda np, x, y: np.linalg.eigh(x + x.T)[0],
    "svd": lambda np, x, y: np.linalg.svd(x, compute_uv=False),
    "fft": lambda np, x, y: np.abs(np.fft.rfft(x)),
}


def build(side):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0.5, 1.5, (2, side, side))
    return {"x": x + np.eye(side) * side**0.5, "y": y}


def seconds(contender, family, arrays, expected=None):
    """The time of a step, or None for a peer that cannot compute the `expected` gradients. Also the gradients."""
    step = contender(lambda np, p, data: np.sum(family(np, p["x"], p["y"]) ** 2), arrays, None)
    if expected is None:
        return mean_seconds(step, budget=0.15), step()[1]
    try:
        grads = step()[1]
    except (AttributeError, NotImplementedError, TypeError, ValueError):
        return None, None
    agrees = all(grads[k] is not None and np.allclose(grads[k], g) for k, g in expected.items() if g is not None)
    return mean_seconds(step, budget=0.15) if agrees else None, grads


def row(name, arrays):
    ours, expected = seconds(plain, FAMILIES[name], arrays)
    peers = [seconds(peer, FAMILIES[name], arrays, expected)[0] for peer in (hips_autograd, mygrad_eager)]
    fastest = min(filter(None, peers), default=None)
    cells = [duration(time) if time else "cannot" for time in (ours, *peers)]
    return [name, *cells, f"{fastest / ours:.2f}" if fastest else ""]


def main():
    # One large freed block stops glibc from returning memory at every step, which would time page faults at random.
    np.empty(31 << 20, np.uint8)
    for size, side in SIDES.items():
        header = ["family", "gradscope", "autograd", "MyGrad", "times faster than the faster"]
        print_table(f"Families of ops, {size} ({side} × {side})", header, (row(n, build(side)) for n in FAMILIES))
