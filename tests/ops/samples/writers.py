import numpy as np

from tests.oracle import sample

MASK = np.array([[True, False, True], [False, True, True]])
COLUMNS = np.array([[2, 2], [0, 1]])


def writing(name, write, target, values):
    def fn(x, v):
        y = (x * x).T
        write(y, v)
        return y * y

    return sample(name, fn, target[::-1], values)


SAMPLES = [
    writing("put", lambda y, v: np.put(y, [[0, -1], [4, 0]], v), (2, 3), (3,)),
    writing("put wrap", lambda y, v: y.put([7, -8], v, mode="wrap"), (2, 3), (2, 2)),
    writing("put clip", lambda y, v: y.put(9, [v, 1], mode="clip"), (2, 3), ()),
    writing("put nothing", lambda y, v: (y.put([], v), y.put([0], [])), (2, 3), (2,)),
    writing("putmask", lambda y, v: np.putmask(y, MASK, v), (2, 3), (4,)),
    writing("putmask whole", lambda y, v: np.putmask(y, y > 0.1, y * v), (2, 3), ()),
    writing("place", lambda y, v: np.place(y, MASK, v), (2, 3), (3,)),
    writing("put_along_axis", lambda y, v: np.put_along_axis(y, COLUMNS, v, axis=-1), (2, 3), (2, 2)),
    writing("fill_diagonal", np.fill_diagonal, (4, 3), (2,)),
    writing("fill_diagonal wrap", lambda y, v: np.fill_diagonal(y, v, wrap=True), (7, 2), ()),
    writing("fill_diagonal wide", np.fill_diagonal, (2, 5), (1, 1)),
    writing("fill_diagonal cube", np.fill_diagonal, (3, 3, 3), (3,)),
    writing("copyto", np.copyto, (2, 3), (1, 1, 3)),
    writing("copyto where", lambda y, v: np.copyto(y, v, where=MASK), (2, 3), (2, 1)),
    writing("copyto scalar", lambda y, v: np.copyto(y, 2, where=[True, False, True]), (2, 3), ()),
]
