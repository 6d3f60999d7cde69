import numpy as np

import gradscope as gs

FAST = gs.GradCheckConfig.fast()
DEFAULT = gs.GradCheckConfig()


def normal(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def traced(fn, *inputs):
    """A trace of the forward pass of `fn` on new leaves."""
    with gs.trace() as t:
        fn(*(gs.tensor(x, requires_grad=True) for x in inputs))
    return t


def scaled_rule(backward, factor):
    return lambda *args: factor * backward(*args)


class Counted:
    """A function that counts its calls."""

    def __init__(self, fn):
        self.fn, self.calls = fn, 0

    def __call__(self, *args, **kwargs):
        self.calls += 1
        return self.fn(*args, **kwargs)
