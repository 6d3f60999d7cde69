import numpy as np

from tests.oracle import sample

MASK = np.array([[True, False, True, False], [False, False, True, True], [True, True, False, False]])
INDICES = {
    "int": 1,
    "element": (2, -1),
    "slices": np.s_[::-1, 1:3],
    "newaxis": np.s_[None, ..., 0],
    "repeated rows": np.array([0, 2, 0, -1]),
    "matrix of rows": np.array([[0, 1], [1, 1]]),
    "list": [2, 2],
    "empty list": [],
    "pairs": ([0, 0, 1], [3, 3, 2]),
    "mixed": np.s_[:, [1, 1, 0]],
    "open mesh": np.ix_([0, 2], [1, 1, 3]),
    "mask": MASK,
    "row mask": MASK[:, 0],
    "true": True,
    "numpy ints": np.s_[np.int64(1), np.int32(1) :],
}


def assigning(index):
    def fn(x, v):
        y = x * x
        y[index] = v * np.arange(y[index].size).reshape(y[index].shape)
        return y * y

    return fn


def adding_at(index):
    def fn(x, v):
        y = x * x
        np.add.at(y, index, v)
        return y * y

    return fn


SAMPLES = [
    *(sample(f"getitem {name}", lambda x, i=index: x[i], (3, 4)) for name, index in INDICES.items()),
    *(sample(f"setitem {name}", assigning(index), (3, 4), ()) for name, index in INDICES.items()),
    *(sample(f"add.at {name}", adding_at(index), (3, 4), ()) for name, index in INDICES.items()),
]
