import numpy as np

from tests.ops.samples import NUMPY
from tests.oracle import complex_normal, sample

JOINS = (np.vstack, np.hstack, np.dstack, np.column_stack)

SAMPLES = [
    sample("concatenate", lambda a, b: np.concatenate([a, b, a, np.ones((1, 3), int)]), (2, 3), (0, 3)),
    sample("concatenate last axis", lambda a, b: np.concatenate((a, b), -1), (2, 3), (2, 1)),
    sample("concatenate flat", lambda a, b: np.concatenate([a.T, b, 2.0], axis=None), (2, 3), ()),
    sample("concatenate lists", lambda a, b: np.concatenate([[b, 1.0], a, [0]]), (2,), ()),
    sample("concatenate rows", np.concatenate, (2, 3, 2)),
    sample("concatenate dtype", lambda a: np.concatenate([a, a], dtype=complex), (2,)),
    sample("concatenate out", lambda a: np.concatenate([a, a], 0, np.zeros(4, like=a)), (2,)),
    sample("concatenate complex", lambda a, z: np.concatenate([a, z]), (2,), complex_normal(2)),
    sample("stack", lambda a, b: [np.stack([a, b, a], axis) for axis in (0, 1, -1, -3)], (2, 3), (2, 3)),
    sample("stack scalars", lambda a: np.stack([a, 1.0, np.float32(2), a * a]), ()),
    sample("stack nested", lambda a: np.stack([np.stack([a, 0]), [-a, 1]], axis=1), ()),
    *(sample(f"{f.__name__} 0-d", lambda a, f=f: f([a, 1.0, a]), ()) for f in JOINS),
    *(sample(f"{f.__name__} 1-d", lambda a, b, f=f: f((a, [1, 2, 3], b)), (3,), (3,)) for f in JOINS),
    *(sample(f"{f.__name__} 2-d", lambda a, b, f=f: f([a, b]), (2, 3), (2, 3)) for f in JOINS),
    *(sample(f"{f.__name__} 4-d", lambda a, b, f=f: f([a, b]), (2, 1, 2, 2), (2, 1, 2, 2)) for f in JOINS),
    sample("vstack mixed", lambda a, b: np.vstack([a, b], dtype=complex), (2, 3), (3,)),
    sample("column_stack mixed", lambda a, b: np.column_stack([a, b]), (3, 2), (3,)),
    sample("dstack mixed", lambda a, b: np.dstack([a, b]), (2, 3, 2), (2, 3)),
    sample("append", lambda a, b: (np.append(a, b), np.append(a, b, axis=0), np.append([], b)), (2, 3), (1, 3)),
    sample("append scalar", lambda a, b: (np.append(a, 1), np.append(1, b), np.append(a, [b, b])), (2,), ()),
    sample("split", lambda a: (np.split(a, 2, -1), np.split(a, [1, 9]), np.split(a, np.array([3, -3]), 1)), (3, 4)),
    sample("array_split", lambda a: (np.array_split(a, 3, axis=1), np.array_split(a, 10 / 2)), (3, 4)),
    sample("named splits", lambda a: (np.vsplit(a, 2), np.hsplit(a, [1]), np.dsplit(a, 2)), (2, 3, 2)),
    sample("hsplit 1-d", lambda a: np.hsplit(a, 2), (4,)),
]
if NUMPY >= "2.1.0":
    SAMPLES.append(sample("unstack", lambda a: (np.unstack(a), np.unstack(a, axis=-1), np.unstack(a[0])), (2, 3)))
