"""Random programs of views, copies and writes, which run alike on arrays and on tensors.

A program is a list of `(step name, seed)`. Each step picks its operands from the variables so far, by its seed.
"""

import contextlib
import math
import operator
import random

import numpy as np
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view


class Machine:
    def __init__(self, inputs):
        self.variables = [x.copy(order=order) for x, order in zip(inputs, "CF", strict=True)]
        # Plain arrays that the program keeps refilling, as users do with batches, masks and indices.
        self.buffers = {}
        self.random = random.Random()

    def pick(self):
        return self.variables[-1] if self.random.random() < 0.4 else self.random.choice(self.variables)

    def axis(self, x):
        return self.random.randrange(-x.ndim, x.ndim)

    def order(self, letters="CFAK"):
        return self.random.choice(letters)

    def refilled(self, shape, dtype, draw):
        buffer = self.buffers.setdefault((shape, dtype), np.empty(shape, dtype))
        buffer.flat = [draw() for _ in range(buffer.size)]
        return buffer

    def mask(self, shape):
        return self.refilled(shape, bool, lambda: self.random.random() < 0.6)

    def integers(self, shape, length):
        return self.refilled(shape, int, lambda: self.random.randrange(-length, length))

    def shape_like(self, x):
        first = self.random.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
        return self.random.choice([(x.size,), (first, -1), (-1, 1, first), x.shape[::-1]])

    def basic_part(self, length):
        start = self.random.randrange(length)
        slices = [slice(None), slice(None, None, -1), slice(start, None), slice(start + 1), slice(None, None, 2)]
        return self.random.choice([start, *slices])

    def basic_index(self, x):
        parts = [self.basic_part(n) for n in x.shape[: self.random.randint(0, x.ndim)]]
        if len(parts) == 1 and self.random.random() < 0.5:
            return parts[0]
        return (*parts, *self.random.choice([(), (), (...,), (None,)]))

    def index(self, x):
        kind = self.random.choice(["basic", "basic", "mask", "rows", "mixed"]) if x.ndim else "basic"
        if kind == "basic":
            return self.basic_index(x)
        if kind == "mask":
            return self.mask(x.shape[: self.random.randint(1, x.ndim)])
        if kind == "rows":
            return self.integers(self.random.choice([(3,), (2, 2)]), len(x))
        return tuple(
            self.integers((3,) + (1,) * i, n) if self.random.random() < 0.6 else self.basic_part(n)
            for i, n in enumerate(x.shape)
        )

    def fresh(self, shape):
        """A value of this shape that depends on a variable, and shares no memory with it."""
        return np.sin(np.resize(self.pick(), shape) + 0.5)

    def value(self, shape):
        """Something that broadcasts to `shape`: a number, a plain array, a variable itself or a new value."""
        kind = self.random.random()
        if kind < 0.1:
            return self.random.random()
        if kind < 0.25:
            return self.refilled(shape, float, self.random.random)
        fitting = [x for x in self.variables if x.ndim <= len(shape) and x.shape == shape[len(shape) - x.ndim :]]
        if fitting and kind < 0.6:
            return self.random.choice(fitting)
        return self.fresh(shape[self.random.randint(0, len(shape)) :] if kind < 0.75 else shape)

    def run(self, name, seed):
        self.random.seed(seed)
        result = STEPS[name](self, self.pick())
        if result is not None and 0 < result.size <= 48 and result.ndim <= 5:
            self.variables.append(result)
        return result


def assign(m, x):
    index = m.index(x)
    shape = np.empty(x.shape)[index].shape
    # In one dimension NumPy reads an overlapping value while it writes, as in x[::2] = x[:5]. Tensors read it first.
    x[index] = m.value(shape) * 1 if len(shape) == 1 else m.value(shape)


def update_part(m, x):
    index = m.index(x)
    x[index] *= m.value(np.empty(x.shape)[index].shape)


def add_at(m, x):
    index = m.index(x)
    m.random.choice([np.add, np.subtract]).at(x, index, m.fresh(np.empty(x.shape)[index].shape))


def update(m, x):
    return m.random.choice([operator.iadd, operator.isub, operator.imul])(x, m.value(x.shape))


def put_along_axis(m, x):
    np.put_along_axis(x, m.integers(x.shape, min(x.shape)), m.fresh(x.shape), m.axis(x))


def set_shape(m, x):
    x.shape = m.shape_like(x)


VIEWS = {
    "slice": lambda m, x: x[m.basic_index(x)],
    "index": lambda m, x: x[m.index(x)],
    "transpose": lambda m, x: x.transpose(m.random.sample(range(x.ndim), x.ndim)),
    "reshape": lambda m, x: x.reshape(m.shape_like(x), order=m.order("CCFA")),
    "ravel": lambda m, x: x.ravel(m.order()),
    "moveaxis": lambda m, x: np.moveaxis(x, m.axis(x), m.axis(x)),
    "flip": lambda m, x: np.flip(x, m.axis(x)),
    "rot90": lambda m, x: np.rot90(x, m.random.randrange(4)),
    "squeeze": lambda m, x: np.squeeze(x[None]),
    "add axes": lambda m, x: m.random.choice([np.atleast_2d, np.atleast_3d, lambda x: np.expand_dims(x, -1)])(x),
    "split": lambda m, x: m.random.choice(np.array_split(x, 2, m.axis(x))),
    "real": lambda m, x: x.real,
    "imag": lambda m, x: x.imag if x.dtype.kind == "c" else None,
    "broadcast": lambda m, x: np.broadcast_to(x, (2, *x.shape)),
    "diagonal": lambda m, x: x.diagonal(m.random.randint(-1, 1)),
    "windows": lambda m, x: sliding_window_view(x, 2, m.axis(x)),
}
COPIES = {
    "multiply": lambda m, x: x * m.value(x.shape),
    "tanh": lambda m, x: np.tanh(x),
    "sum": lambda m, x: x.sum(m.axis(x)),
    "copy": lambda m, x: x.copy(m.order()),
    "flatten": lambda m, x: x.flatten(m.order()),
    "take": lambda m, x: np.take(x, m.integers((2,), min(x.shape)), m.axis(x)),
    "concatenate": lambda m, x: np.concatenate([x, x], m.axis(x)),
    "roll": lambda m, x: np.roll(x, 1, m.axis(x)),
    "pad": lambda m, x: np.pad(x, (0, 1), m.random.choice(["constant", "wrap"])),
    "zeros_like": lambda m, x: np.zeros_like(x, order=m.order()),
    "full_like": lambda m, x: np.full_like(x, m.value(()), order=m.order()),
}
WRITES = {
    "assign": assign,
    "update": update,
    "update part": update_part,
    "add.at": add_at,
    "out": lambda m, x: np.multiply(m.value(x.shape), m.fresh(x.shape), out=x),
    "out where": lambda m, x: np.add(x, m.value(x.shape), out=x, where=m.mask(x.shape)),
    "copyto": lambda m, x: np.copyto(x, m.value(x.shape), where=m.mask(x.shape)),
    "put": lambda m, x: np.put(x, m.integers((3,), x.size), m.fresh((2,))),
    "putmask": lambda m, x: np.putmask(x, m.mask(x.shape), m.fresh((3,))),
    "put_along_axis": put_along_axis,
    "fill_diagonal": lambda m, x: np.fill_diagonal(x, m.fresh((2,))),
    "flat": lambda m, x: x.flat.__setitem__(m.basic_part(x.size), m.fresh(())),
    "shape": set_shape,
}
STEPS = VIEWS | COPIES | WRITES


def valid_steps(program, inputs):
    """The steps that NumPy itself accepts. It refuses, for one, a write to a read-only view."""
    kept, machine = [], Machine(inputs)
    for name, seed in program:
        machine.random.seed(seed)
        # NumPy lets `at` write to read-only arrays, and `flat` to a scalar's temporary copy.
        if name not in WRITES or machine.pick().flags.writeable:
            with contextlib.suppress(ValueError, TypeError, IndexError, AttributeError):
                machine.run(name, seed)
                kept.append((name, seed))
    return kept


def as_function(program, after_step=lambda machine: None):
    """The program as a function of two arrays, which returns every variable."""

    def function(*inputs):
        machine = Machine(inputs)
        for step in program:
            machine.run(*step)
            after_step(machine)
        for buffer in machine.buffers.values():
            buffer[...] = 0
        return machine.variables

    return function


INPUTS = tuple(np.cos(np.arange(math.prod(shape)) * 1.7).reshape(shape) for shape in ((2, 3, 2), (3, 3)))
names = st.sampled_from([*VIEWS, "slice", "reshape", "transpose", *COPIES, *WRITES, "assign", "assign", "update"])
programs = st.lists(st.tuples(names, st.integers(0, 2**16)), min_size=4, max_size=20).map(
    lambda program: valid_steps(program, INPUTS)
)
