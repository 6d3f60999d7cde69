import numpy as np

from tests.oracle import sample

OFFSETS = (-5, -1, 0, 2)

SAMPLES = [
    sample("diag of a vector", lambda x: [np.diag(x, k) for k in OFFSETS], (3,)),
    sample("diag of a matrix", lambda x: [np.diag(x, k=k) for k in OFFSETS], (3, 4)),
    sample("diagflat", lambda x: [np.diagflat(x.T, k) for k in OFFSETS], (2, 2)),
    sample("diagonal", lambda x: [x.diagonal(k, *axes) for k in OFFSETS for axes in ((), (2, 0), (-1, -2))], (2, 3, 4)),
    sample("linalg.diagonal", lambda x: np.linalg.diagonal(x, offset=1), (2, 3, 3)),
    sample("triangles", lambda x: [f(x, k) for k in OFFSETS for f in (np.tril, np.triu)], (2, 3, 4)),
    sample("triangles of a vector", lambda x: (np.tril(x), np.triu(x, 1)), (3,)),
]
