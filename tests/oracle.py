"""Plain NumPy as the oracle: its values and dtypes, and its finite differences."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import gradscope as gs


class Sample(NamedTuple):
    """A call that runs alike on arrays and on tensors. Every input is differentiated."""

    name: str
    fn: Callable
    inputs: tuple


def sample(name, fn, *inputs):
    """Each input is an array, or a shape to fill with seeded normal numbers."""
    rng = np.random.default_rng(0)
    return Sample(name, fn, tuple(rng.normal(size=x) if isinstance(x, tuple) else np.asarray(x) for x in inputs))


def uniform(shape, low, high, seed=1):
    return np.random.default_rng(seed).uniform(low, high, shape)


def complex_normal(shape, seed=2):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def outputs(result):
    return [x for part in result for x in outputs(part)] if isinstance(result, tuple | list) else [result]


@functools.cache
def _weights(shape, seed):
    return complex_normal(shape, seed)


def scalarized(fn):
    """`fn` reduced to a real scalar with fixed random weights."""

    def loss(*inputs):
        total = 0.0
        for k, out in enumerate(outputs(fn(*inputs))):
            dtype = out.dtype if hasattr(out, "dtype") else np.result_type(out)
            weights = _weights(np.shape(out), k)
            total = total + (np.real(np.sum(out * weights)) if dtype.kind == "c" else np.sum(out * weights.real))
        return total

    return loss


def numeric_gradients(loss, inputs, step=1e-6):
    def slope(position, index, direction):
        ends = []
        for sign in (1, -1):
            moved = [np.array(x) for x in inputs]
            moved[position][index] += sign * step * direction
            ends.append(loss(*moved))
        return direction * (ends[0] - ends[1]) / (2 * step)

    grads = [np.zeros_like(x) for x in inputs]
    for position, grad in enumerate(grads):
        for index in np.ndindex(grad.shape):
            grad[index] = sum(slope(position, index, d) for d in ((1, 1j) if grad.dtype.kind == "c" else (1,)))
    return grads


def leaves(inputs):
    return [gs.tensor(x, requires_grad=True) for x in inputs]


def gradients(loss, inputs):
    tensors = leaves(inputs)
    loss(*tensors).backward()
    return [np.zeros(t.shape, t.dtype) if t.grad is None else gs.to_numpy(t.grad) for t in tensors]


def assert_same_values(fn, inputs, rtol=1e-10):
    expected, actual = outputs(fn(*map(np.array, inputs))), outputs(fn(*leaves(inputs)))
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(gs.to_numpy(got), np.asarray(wanted), rtol=rtol, atol=rtol, strict=True)


def assert_same_gradients(fn, inputs):
    loss = scalarized(fn)
    for got, wanted in zip(gradients(loss, inputs), numeric_gradients(loss, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, strict=True)


def assert_matches_numpy(fn, *inputs):
    inputs = sample("", fn, *inputs).inputs
    assert_same_values(fn, inputs)
    assert_same_gradients(fn, inputs)
