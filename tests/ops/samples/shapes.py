import numpy as np

from tests.ops.samples import NUMPY
from tests.oracle import complex_normal, sample

CUBE = (2, 3, 4)
LAYOUTS = {
    "C": lambda x: x,
    "F": lambda x: x.T,
    "permuted": lambda x: x.transpose(1, 2, 0),
    "strided": lambda x: x.transpose(2, 0, 1)[::-2],
    "broadcast": lambda x: np.broadcast_to(x[0].T[:, None], (4, 2, 3)),
}
CALLS = {
    "reshape": lambda x: np.reshape(x, (4, -1)),
    "reshape to a list": lambda x: x.reshape([np.int64(6), 4]),
    "reshape F": lambda x: x.reshape(3, 8, order="F"),
    "reshape A": lambda x: x.T.reshape(3, 8, order="A"),
    "squeeze": lambda x: np.squeeze(x[:1, :, None]),
    "squeeze axes": lambda x: x[:1, :1, :1].squeeze((0, -1)),
    "expand_dims": lambda x: np.expand_dims(x, (0, -1)),
    "transpose": np.transpose,
    "transpose negative": lambda x: x.transpose(-1, 0, 1),
    "transpose range": lambda x: np.transpose(x, range(2, -1, -1)),
    "transpose array": lambda x: x.transpose(np.argsort([1, 2, 0])),
    "swapaxes": lambda x: x.swapaxes(0, -1),
    "matrix_transpose": lambda x: (x.mT, np.linalg.matrix_transpose(x)),
    "moveaxis": lambda x: (np.moveaxis(x, 0, -1), np.moveaxis(x, [0, 1], [-1, 0])),
    "rollaxis": lambda x: [np.rollaxis(x, axis, start) for axis in (0, 1, -1) for start in range(-3, 4)],
    "flip": lambda x: (np.flip(x), np.flip(x, -1), np.flip(x, (0, 2)), np.fliplr(x), np.flipud(x)),
    "rot90": lambda x: [np.rot90(x, k, axes=(2, 0)) for k in range(-1, 5)],
    "atleast": lambda x: [
        f(x[0, 0, 0], x[0, 0], x[0], x, [1.0]) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)
    ],
    "broadcast_to": lambda x: (np.broadcast_to(x[:, :1], (2, 2, 3, 4)), np.broadcast_to(x[0, 0, 0], 3)),
    "broadcast_arrays": lambda x: np.broadcast_arrays(x[0], x[:, :1], 2.0, [x[0, 0, 0]]),
}

if NUMPY >= "2.1.0":
    CALLS["reshape copy"] = lambda x: x.reshape(-1, copy=True)

SAMPLES = [
    *(sample(name, fn, CUBE) for name, fn in CALLS.items()),
    *(
        sample(f"ravel and flatten {name}", lambda x, f=f: [(f(x).ravel(o), f(x).flatten(o)) for o in "CFAK"], CUBE)
        for name, f in LAYOUTS.items()
    ),
    sample("views of 0-d", lambda x: (x.ravel(), x.T, np.squeeze(x), np.flip(x), x.reshape(1, 1), x.flatten("K")), ()),
    sample("views of empty", lambda x: (x.ravel("K"), x.T, np.flip(x), x.reshape(0, 7), np.rot90(x)), (0, 3)),
    sample("views of complex", lambda x: np.rot90(x.T).ravel("F"), complex_normal((2, 3))),
    *(
        sample(f"meshgrid {options}", lambda x, y, o=options: np.meshgrid(x, [1.0, 2.0], y, **o), (3,), (2, 2))
        for options in ({}, {"indexing": "ij"}, {"sparse": True}, {"copy": False}, {"sparse": True, "copy": False})
    ),
    sample("meshgrid of one", np.meshgrid, (3,)),
]
